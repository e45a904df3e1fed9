"""A batch of OGBench episodes, each stepped by the package's own code."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import numpy as np

from tdjepa_ray.domains.base import Outcome, Simulator
from tdjepa_ray.domains.checks import checked_action, checked_physics, checked_seeds, task_indices
from tdjepa_ray.domains.engine import mujoco, raise_if_diverged
from tdjepa_ray.domains.ogbench.package import physics_of, set_physics, start_episode
from tdjepa_ray.domains.ogbench.system import OgbenchSystem


class _Episode:
    def __init__(self, domain: OgbenchSystem, seed: int, task_index: int | None) -> None:
        self.env, self.observation = start_episode(domain, seed, None if task_index is None else task_index + 1)
        # The scene locks its drawer and window through the damping, which lies in the model that episodes share.
        self._damping = self.env.model.dof_damping.copy()

    def restore(self, domain: OgbenchSystem, physics: np.ndarray) -> None:
        env, (qpos, qvel, _) = self.env, domain.split(physics)
        env.data.qacc_warmstart[:] = env.data.warning.number[:] = 0
        set_physics(domain, env, physics)
        self._damping[:] = env.model.dof_damping
        if domain.name.startswith("cube"):
            # There a step leaves the effector's pose one physics step behind, and the next action moves from that pose.
            mujoco.mj_integratePos(env.model, env.data.qpos, qvel, -env.model.opt.timestep)
            mujoco.mj_kinematics(env.model, env.data)
            env.data.qpos[:] = qpos
        self.observation = env.get_ob() if domain.name.startswith("antmaze") else env.compute_observation()

    def step(self, action: np.ndarray) -> bool:
        """Whether the state before the action was a success: that is the package's timing for single tasks."""
        self.env.model.dof_damping[:] = self._damping
        self.observation, _, _, _, info = self.env.step(action)
        self._damping[:] = self.env.model.dof_damping
        return bool(info["success"])


class OgbenchSimulator(Simulator):
    """An episode scores 1 at its first success, and is then done. Without tasks, the seed picks whose start is used."""

    def __init__(self, domain: OgbenchSystem, seeds: Sequence[int], tasks: Sequence[str] | None) -> None:
        seeds = checked_seeds(seeds)
        indices = task_indices(domain, tasks, len(seeds))
        self._domain = domain
        self._scored = indices is not None
        self._episodes = [
            _Episode(domain, seed, None if indices is None else indices[row]) for row, seed in enumerate(seeds)
        ]
        self._done = np.zeros(len(seeds), dtype=bool)

    def restore(self, physics: np.ndarray) -> None:
        """Start the episodes again, from the stored states [n, physics_size]. These lack the gripper's contact."""
        states = checked_physics(self._domain, physics, len(self._episodes))
        for episode, state in zip(self._episodes, states, strict=True):
            episode.restore(self._domain, state)
        self._done[:] = False

    def observation(self) -> np.ndarray:
        return np.array([episode.observation for episode in self._episodes], dtype=np.float32)

    def physics(self) -> np.ndarray:
        return np.array([physics_of(self._domain, episode.env) for episode in self._episodes])

    def step(self, action: np.ndarray) -> Outcome:
        action = checked_action(self._domain, action, len(self._episodes))
        succeeded = np.zeros_like(self._done)
        with redirect_stdout(sys.stderr):  # the scene prints a notice when it puts a stray cube back
            for row in np.flatnonzero(~self._done):
                succeeded[row] = self._episodes[row].step(action[row]) and self._scored
        raise_if_diverged(self._domain.name, np.array([episode.env.data.warning.number for episode in self._episodes]))
        self._done |= succeeded
        return Outcome(succeeded.astype(np.float64), self._done.copy())

    def close(self) -> None:
        self._episodes.clear()
