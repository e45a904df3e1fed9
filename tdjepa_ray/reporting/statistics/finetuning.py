"""Fine-tuning trials, in a panel for each dataset, task and mode: the paper's Figure 4."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tdjepa_ray.reporting.reading import grouped
from tdjepa_ray.reporting.results import Result, Suite
from tdjepa_ray.reporting.statistics.points import (
    Curve,
    Point,
    configs_of,
    described,
    points_of,
    self_collected,
    suite_among,
)
from tdjepa_ray.reporting.statistics.zero_shot import INPUTS


@dataclass(frozen=True)
class Panel:
    dataset: str
    pixels: bool
    task: str
    mode: str  # empty until some trial has begun, if the grid does not name it
    points: list[Point]

    @property
    def results(self) -> list[Result]:
        return [result for point in self.points for result in point.results]

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [f"{self.dataset} from {INPUTS[self.pixels]}", self.task, self.mode]))

    @property
    def suite(self) -> Suite:
        return suite_among(self.results)

    @property
    def self_collected(self) -> bool:
        return self_collected(self.results)

    @property
    def axis(self) -> str:
        return "environment steps" if self.mode == "online" else "updates"

    def label(self, point: Point) -> str:
        values = described({key: value for key, value in point.values.items() if key != "mode"})
        return f"{point.method}: {values}" if values else point.method

    def curve(self, point: Point) -> Curve:
        if self.mode != "online" or not point.seeds:
            return point.curve()
        warmup, ratio = _setting(point, "warmup_steps"), _setting(point, "updates_per_step")
        return {warmup + step / ratio if step else 0: estimate for step, estimate in point.curve().items()}


def panels_of(results: Sequence[Result]) -> list[Panel]:
    panels = []
    places = grouped(results, lambda each: (each.trial.dataset, each.trial.pixels, each.trial.task or ""))
    for place in sorted(places):
        by_method = grouped(places[place], lambda each: each.trial.method)
        points = [point for method in sorted(by_method) for point in points_of(by_method[method])]
        modes = {point: _setting(point, "mode") for point in points}
        # A mode that is no part of the grid is the same for the points that have not begun.
        usual = next(filter(None, modes.values()), "")
        by_mode = grouped(points, {point: mode or usual for point, mode in modes.items()}.__getitem__)
        panels += [Panel(*place, mode, by_mode[mode]) for mode in sorted(by_mode)]
    return panels


def _setting(point: Point, key: str) -> Any:
    return next((config.settings.get(key) for config in configs_of(point.results)), point.values.get(key))
