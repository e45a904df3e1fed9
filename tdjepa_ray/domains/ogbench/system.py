"""What is known of an OGBench domain without its simulator: the layout of its physics, and its rewards."""

from dataclasses import dataclass

import numpy as np

from tdjepa_ray.domains.builtin import BuiltinDomain
from tdjepa_ray.domains.checks import checked_action, checked_physics
from tdjepa_ray.domains.ogbench.goals import GOALS


@dataclass(frozen=True, kw_only=True)
class OgbenchSystem(BuiltinDomain):
    """Physics is qpos ‖ qvel ‖ button states. The raw reward is minus the number of a task's unmet conditions."""

    qpos_size: int
    qvel_size: int
    button_count: int

    def split(self, physics: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """qpos, qvel and button states, cut from the last axis."""
        qpos, qvel, buttons = np.split(physics, [self.qpos_size, self.qpos_size + self.qvel_size], axis=-1)
        return qpos, qvel, buttons

    def rewards(self, physics: np.ndarray, action: np.ndarray) -> dict[str, np.ndarray]:
        qpos, _, buttons = self.split(checked_physics(self, physics))
        checked_action(self, action, len(qpos))
        return {task: goal.reward(qpos, buttons) for task, goal in zip(self.tasks, GOALS[self.name], strict=True)}
