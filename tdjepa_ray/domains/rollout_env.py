"""A domain's Gymnasium environment, as a rollout worker sees it."""

from typing import Any

import gymnasium
import numpy as np

from tdjepa_ray.domains.base import Domain, Simulator, View
from tdjepa_ray.domains.environments import DomainEnv


class RolloutEnv(DomainEnv):
    """It shows what the agent reads, and its info holds the state's row of a dataset. Rewards are labelled later.

    A task only decides how episodes start and end. One that ends by succeeding is cut short, as in offline data.
    """

    def __init__(
        self, domain: Domain, task: str | None, bounds: tuple[list[float], list[float]], frames: tuple[int, ...] | None
    ) -> None:
        """With `frames`, the height, width and channels of a stack, `view` must be set before the first reset."""
        super().__init__(domain, task)
        self.view: View | None = None
        self.action_space = gymnasium.spaces.Box(*np.array(bounds, np.float32))
        if frames:
            self.observation_space = gymnasium.spaces.Box(0, 255, frames, np.uint8)
        self._stack = frames[2] // 3 if frames else 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        gymnasium.Env.reset(self, seed=seed)  # every episode draws its seed, even the first
        self._steps = 0
        self._frames: list[np.ndarray] = []
        return super().reset()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        observation, _, done, _, row = super().step(action)
        terminated = bool(row["terminated"])
        return observation, 0.0, terminated, not terminated and (done or self._steps >= self.domain.time_limit), row

    def _look(self, simulator: Simulator) -> tuple[np.ndarray, dict[str, Any]]:
        row: dict[str, Any] = {"terminated": False, "step": self._steps}
        row |= {name: values[0] for name, values in simulator.columns().items()}
        if not self._stack:
            return row["observation"], row
        assert self.view
        row["pixels"] = self.view(simulator, 0)
        self._frames = [*(self._frames or [row["pixels"]] * self._stack)[1:], row["pixels"]]
        return np.concatenate(self._frames, axis=-1), row
