"""A batch of DMC episodes. Python only loops over MuJoCo's step; all else is done for the batch at once."""

import copy
from collections.abc import Sequence

import numpy as np

from tdjepa_ray.domains.base import Domain, Outcome, Simulator
from tdjepa_ray.domains.checks import checked_action, checked_physics, checked_seeds, task_indices
from tdjepa_ray.domains.dmc.bodies import PHYSICS_FIELDS, Body, advance, field_view, set_physics
from tdjepa_ray.domains.engine import legacy_generator, mujoco, raise_if_diverged


class DmcSimulator(Simulator):
    """Follows dm_control's sequence of MuJoCo calls, and so reaches the same states bit for bit."""

    def __init__(self, domain: Domain, body: Body, seeds: Sequence[int], tasks: Sequence[str] | None) -> None:
        seeds = checked_seeds(seeds)
        indices = task_indices(domain, tasks, len(seeds))
        self._scored = None if indices is None else (np.array(indices), np.arange(len(seeds)))
        self._domain, self._body = domain, body
        self._model = copy.copy(body.model)  # its own, because a reset changes an option for a moment
        self._physics_steps = round(domain.seconds_per_action / self._model.opt.timestep)
        self._advance = advance
        if not body.observes_derived and (tasks is None or not body.derived_fields):
            # Only the state will be read. One call then reaches it, and the sensors can rest.
            self._advance = mujoco.mj_step
            self._model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        low, high = self._model.actuator_ctrlrange.T
        self._control_centre, self._control_reach = (high + low) / 2, (high - low) / 2

        self._episodes = [mujoco.MjData(self._model) for _ in seeds]
        # Asking MjData for a field costs a good part of a physics step, so each view is made once.
        self._views: dict[str, list[memoryview]] = {}
        for data, seed in zip(self._episodes, seeds, strict=True):
            self._refresh(data)
            body.start(self._model, data, legacy_generator(seed))
            self._refresh(data)

    def restore(self, physics: np.ndarray) -> None:
        """Start the episodes again, from the stored states [n, physics_size]."""
        for data, state in zip(
            self._episodes, checked_physics(self._domain, physics, len(self._episodes)), strict=True
        ):
            mujoco.mj_resetData(self._model, data)
            self._refresh(data)
            set_physics(self._model, data, state)
            self._refresh(data)

    def observation(self) -> np.ndarray:
        return self._body.observation(self._read)

    def physics(self) -> np.ndarray:
        fields = PHYSICS_FIELDS if self._model.na else PHYSICS_FIELDS[:2]
        return np.concatenate([self._read(field) for field in fields], axis=1)

    def step(self, action: np.ndarray) -> Outcome:
        count = len(self._episodes)
        action = checked_action(self._domain, action, count)
        controls = (self._control_centre + self._control_reach * action).tobytes()
        width = len(controls) // count
        model, steps, step = self._model, self._physics_steps, self._advance
        for row, (data, control) in enumerate(zip(self._episodes, self._views_of("ctrl"), strict=True)):
            control[:] = controls[row * width : (row + 1) * width]
            step(model, data, steps)
        raise_if_diverged(self._domain.name, self._read("warning", np.intc)[:, ::2])

        done = np.zeros(count, dtype=bool)
        if self._scored is None:
            return Outcome(np.zeros(count), done)
        rewards = self._body.rewards(self._read, action)
        return Outcome(np.array([rewards[task] for task in self._domain.tasks])[self._scored], done)

    def close(self) -> None:
        self._views.clear()
        self._episodes.clear()

    def _refresh(self, data: mujoco.MjData) -> None:
        """Compute all that follows from the state. The actuators are off, as no action has been chosen yet."""
        options = self._model.opt
        flags = options.disableflags
        options.disableflags = flags | int(mujoco.mjtDisableBit.mjDSBL_ACTUATION)
        mujoco.mj_forward(self._model, data)
        options.disableflags = flags

    def _views_of(self, field: str) -> list[memoryview]:
        if field not in self._views:
            self._views[field] = [field_view(data, field).data.cast("B") for data in self._episodes]
        return self._views[field]

    def _read(self, field: str, dtype: type = np.float64) -> np.ndarray:
        # Joining bytes is several times faster than concatenating this many small arrays.
        return np.frombuffer(b"".join(self._views_of(field)), dtype).reshape(len(self._episodes), -1)
