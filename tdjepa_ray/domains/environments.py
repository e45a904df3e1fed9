"""A domain as a Gymnasium environment. The DMC ones are registered."""

from typing import Any

import gymnasium
import numpy as np

from tdjepa_ray import domains
from tdjepa_ray.domains.dmc import DMC_DOMAINS
from tdjepa_ray.errors import UserError, unknown


class DomainEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """One episode of a batched simulator. Without a task the reward is 0. `info["physics"]` is the state."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012 (Gymnasium reads it from the class)

    def __init__(
        self, domain: str | domains.Domain, task: str | None = None, render_mode: str | None = None, size: int = 240
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise unknown("render mode", str(render_mode), self.metadata["render_modes"])
        self.domain = domains.domain(domain) if isinstance(domain, str) else domain
        self.task = None if task is None else self.domain.task(task)
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": round(1 / self.domain.seconds_per_action)}
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (self.domain.observation_size,), np.float32)
        self.action_space = gymnasium.spaces.Box(*np.array(self.domain.action_bounds, np.float32))
        self._size = size
        self._simulator: domains.Simulator | None = None
        self._camera: domains.Camera | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**32))
        if self._simulator:
            self._simulator.close()
        self._simulator = self.domain.simulator([seed], None if self.task is None else [self.task])
        return self._look(self._simulator)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        simulator = self._running()
        score, done = simulator.step(np.asarray(action)[None])
        observation, info = self._look(simulator)
        return observation, float(score[0]), bool(done[0]), False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        physics = self._running().physics()[0]
        if self._camera is None:
            self._camera = self.domain.camera(self._size)
        return self._camera.frame(physics)

    def close(self) -> None:
        for resource in (self._simulator, self._camera):
            if resource is not None:
                resource.close()
        self._simulator = self._camera = None

    def _running(self) -> domains.Simulator:
        if self._simulator is None:
            raise UserError("No episode is running. Call reset() first.")
        return self._simulator

    def _look(self, simulator: domains.Simulator) -> tuple[np.ndarray, dict[str, Any]]:
        return simulator.observation()[0], {"physics": simulator.physics()[0]}


def register_environments() -> None:
    """Register `tdjepa/DOMAIN-TASK-v0`, and `tdjepa/DOMAIN-v0`, which takes `task=`. Calling it again does nothing."""
    for domain in DMC_DOMAINS:
        for task in (None, *domain.tasks):
            name = domain.name if task is None else f"{domain.name}-{task}"
            if f"tdjepa/{name}-v0" not in gymnasium.registry:
                gymnasium.register(
                    f"tdjepa/{name}-v0",
                    entry_point=f"{__name__}:{DomainEnv.__name__}",
                    max_episode_steps=domain.time_limit,
                    kwargs={"domain": domain.name, "task": task},
                )
