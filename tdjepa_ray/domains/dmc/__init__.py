"""The four ExoRL domains, on the models of the DeepMind Control Suite."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tdjepa_ray.domains.builtin import BuiltinDomain
from tdjepa_ray.domains.checks import checked_action, checked_physics

if TYPE_CHECKING:
    from tdjepa_ray.domains.dmc.bodies import Body
    from tdjepa_ray.domains.dmc.simulator import DmcSimulator
    from tdjepa_ray.domains.engine import Stage


@dataclass(frozen=True)
class DmcDomain(BuiltinDomain):
    """Physics is qpos ‖ qvel ‖ actuator activations. No episode ends early."""

    def rewards(self, physics: np.ndarray, action: np.ndarray) -> dict[str, np.ndarray]:
        physics = checked_physics(self, physics)
        action = checked_action(self, action, len(physics))
        body = self._body()
        return body.rewards(body.measure(physics), action)

    def simulator(self, seeds: Sequence[int], tasks: Sequence[str] | None = None) -> DmcSimulator:
        from tdjepa_ray.domains.dmc.simulator import DmcSimulator

        return DmcSimulator(self, self._body(), seeds, tasks)

    def stage(self, for_learning: bool = False) -> Stage:
        return self._body().stage()

    def _body(self) -> Body:
        from tdjepa_ray.domains.dmc.bodies import BODIES

        return BODIES[self.name]


def _dmc(name: str, tasks: Sequence[str], observation: int, action: int, physics: int, seconds: float) -> DmcDomain:
    return DmcDomain(name, "dmc", tuple(tasks), observation, action, physics, 1000, seconds)


_POINTMASS_TASKS = (
    "reach_top_left",
    "reach_top_right",
    "reach_bottom_left",
    "reach_bottom_right",
    "reach_bottom_left_long",
    "loop",
    "square",
    "fast_slow",
)

DMC_DOMAINS = (
    _dmc("walker", ("stand", "walk", "run", "spin"), observation=24, action=6, physics=18, seconds=0.025),
    _dmc(
        "cheetah", ("walk", "walk_backward", "run", "run_backward"), observation=17, action=6, physics=18, seconds=0.01
    ),
    _dmc("quadruped", ("stand", "walk", "run", "jump"), observation=78, action=12, physics=57, seconds=0.02),
    _dmc("pointmass", _POINTMASS_TASKS, observation=4, action=2, physics=4, seconds=0.02),
)
