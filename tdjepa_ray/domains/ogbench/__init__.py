"""The six OGBench environments, with five tasks each."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tdjepa_ray.domains.base import Simulator
from tdjepa_ray.domains.ogbench.system import OgbenchSystem

if TYPE_CHECKING:
    from tdjepa_ray.domains.engine import Stage


class OgbenchDomain(OgbenchSystem):
    """It loads MuJoCo and the `ogbench` package when they are first needed."""

    def simulator(self, seeds: Sequence[int], tasks: Sequence[str] | None = None) -> Simulator:
        from tdjepa_ray.domains.ogbench.simulator import OgbenchSimulator

        return OgbenchSimulator(self, seeds, tasks)

    def stage(self, for_learning: bool = False) -> Stage:
        from tdjepa_ray.domains.ogbench.package import stage

        return stage(self, for_learning)


def _ogbench(name: str, observation: int, qpos: int, qvel: int, buttons: int, time_limit: int) -> OgbenchDomain:
    is_ant = name.startswith("antmaze")
    return OgbenchDomain(
        name=name,
        suite="ogbench",
        tasks=("task1", "task2", "task3", "task4", "task5"),
        observation_size=observation,
        action_size=8 if is_ant else 5,
        physics_size=qpos + qvel + buttons,
        time_limit=time_limit,
        seconds_per_action=0.1 if is_ant else 0.05,
        score_name="success",
        reward_shift=1.0,
        qpos_size=qpos,
        qvel_size=qvel,
        button_count=buttons,
    )


OGBENCH_DOMAINS = (
    _ogbench("antmaze-medium", observation=29, qpos=15, qvel=14, buttons=0, time_limit=1000),
    _ogbench("antmaze-large", observation=29, qpos=15, qvel=14, buttons=0, time_limit=1000),
    _ogbench("cube-single", observation=28, qpos=21, qvel=20, buttons=0, time_limit=200),
    _ogbench("cube-double", observation=37, qpos=28, qvel=26, buttons=0, time_limit=500),
    _ogbench("scene", observation=40, qpos=25, qvel=24, buttons=2, time_limit=750),
    _ogbench("puzzle-3x3", observation=55, qpos=23, qvel=23, buttons=9, time_limit=500),
)
