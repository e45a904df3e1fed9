"""Table 1's structure: a block for each suite and input, a row for each dataset, and a cell for each method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tdjepa_ray.reporting.reading import grouped
from tdjepa_ray.reporting.results import SUITES, Result, Suite
from tdjepa_ray.reporting.statistics import paper
from tdjepa_ray.reporting.statistics.estimates import Estimate, cross_validated, leaders
from tdjepa_ray.reporting.statistics.points import Point, configs_of, points_of, self_collected, suite_among

INPUTS = {False: "states", True: "pixels"}


@dataclass(frozen=True, eq=False)
class Cell:
    points: list[Point]

    @property
    def results(self) -> list[Result]:
        return [result for point in self.points for result in point.results]

    @property
    def zero_shot(self) -> bool:
        return self.points[0].results[0].trial.task is None

    @property
    def tasks(self) -> tuple[str, ...]:
        return self.points[0].tasks

    @property
    def complete(self) -> bool:
        return all(len(point.seeds) == point.planned for point in self.points)

    @cached_property
    def contenders(self) -> list[Point]:
        """The points with the most finished seeds. One with fewer would too easily be the best by luck."""
        most = max(len(point.seeds) for point in self.points)
        return [point for point in self.points if point.seeds and len(point.seeds) == most]

    @cached_property
    def chosen(self) -> Point | None:
        """As in the paper: the best on the very seeds that then score it."""
        return max(self.contenders, key=_mean, default=None)

    @property
    def passed_over(self) -> list[Point]:
        """Those that score more than the chosen point, on fewer seeds."""
        return [point for point in self.points if self.chosen and _mean(point) > _mean(self.chosen)]

    @property
    def estimate(self) -> Estimate | None:
        return self.chosen.estimate if self.chosen else None

    @cached_property
    def cross_validated(self) -> Estimate | None:
        if len(self.contenders) < 2:
            return self.estimate
        seeds = [seed for seed in self.contenders[0].seeds if all(seed in point.seeds for point in self.contenders)]
        scores = np.array([[point.scores[seed] for seed in seeds] for point in self.contenders])
        return Estimate.of(cross_validated(scores)) if len(seeds) > 1 else None

    @cached_property
    def departure(self) -> str | None:
        """Why the paper's score may not stand beside this one. Every point that could have been chosen counts."""
        counted = [result for point in self.contenders for result in point.counted]
        reasons = (paper.departure(each.run.config, each.trial.steps, self.tasks) for each in counted if each.run)
        return next(filter(None, reasons), None) if counted else "no seed has finished"


Pick = Callable[[Cell], Estimate | None]


@dataclass(frozen=True, eq=False)
class Row:
    dataset: str
    pixels: bool
    cells: dict[str, Cell]

    @cached_property
    def results(self) -> list[Result]:
        return [result for cell in self.cells.values() for result in cell.results]

    @cached_property
    def suite(self) -> Suite:
        return suite_among(self.results)

    @cached_property
    def self_collected(self) -> bool:
        return self_collected(self.results)

    @cached_property
    def paper_name(self) -> str | None:
        return next(map(paper.dataset_of, configs_of(self.results)), None)

    @cached_property
    def tasks(self) -> tuple[str, ...]:
        return next((cell.tasks for cell in self.cells.values() if cell.chosen), ())

    @cached_property
    def comparable(self) -> dict[str, Point]:
        """The chosen point of each method that was scored on the row's tasks."""
        return {
            method: cell.chosen
            for method, cell in self.cells.items()
            if cell.chosen and set(cell.tasks) == set(self.tasks)
        }

    def estimates(self, pick: Pick) -> dict[str, Estimate]:
        return {method: estimate for method in self.comparable if (estimate := pick(self.cells[method]))}

    @cached_property
    def paper_scores(self) -> dict[str, Estimate]:
        return {
            method: paper.score(self.suite, self.pixels, self.paper_name, method)
            for method, cell in self.cells.items()
            if self.paper_name and not cell.departure
        }


@dataclass(frozen=True, eq=False)
class Block:
    suite: Suite
    pixels: bool
    rows: list[Row]
    first: str | None = None  # the method that leads the columns

    @property
    def title(self) -> str:
        return f"{self.suite.title} from {INPUTS[self.pixels]}"

    @property
    def methods(self) -> list[str]:
        methods = methods_of([result for row in self.rows for result in row.results])
        return sorted(methods, key=lambda method: method != self.first)

    @property
    def averages_rows(self) -> bool:
        """Scores without a common scale have no meaningful mean."""
        return len(self.rows) > 1 and self.suite.maximum is not None

    def averages(self, pick: Pick) -> dict[str, Estimate]:
        """Of the methods that have a score in every row."""
        rows = [row.estimates(pick) for row in self.rows]
        return {
            method: Estimate.average([row[method] for row in rows])
            for method in rows[0]
            if self.averages_rows and all(method in row for row in rows)
        }

    @property
    def paper_averages(self) -> dict[str, Estimate]:
        if [row.paper_name for row in self.rows] != paper.datasets(self.suite):
            return {}
        methods = [method for method in paper.METHODS if all(method in row.paper_scores for row in self.rows)]
        return {method: paper.score(self.suite, self.pixels, paper.AVERAGE, method) for method in methods}

    def leaders(self, estimates: Mapping[str, Estimate]) -> set[str]:
        """A method that trains on the task's rewards is a reference, and does not compete."""
        return leaders({method: each for method, each in estimates.items() if method in self.zero_shot})

    @cached_property
    def zero_shot(self) -> set[str]:
        return {method for row in self.rows for method, cell in row.cells.items() if cell.zero_shot}

    @property
    def inflation(self) -> float | None:
        """The mean of how far the cells with a choice of points lie above their cross-validated scores."""
        cells = [cell for row in self.rows for cell in row.cells.values() if len(cell.contenders) > 1]
        gaps = [cell.estimate.mean - fair.mean for cell in cells if cell.estimate and (fair := cell.cross_validated)]
        return float(np.mean(gaps)) if gaps else None


def blocks_of(results: Sequence[Result], first: str | None = None) -> list[Block]:
    """In an order that does not depend on that of the results."""
    rows = []
    for (dataset, pixels), members in grouped(results, lambda each: (each.trial.dataset, each.trial.pixels)).items():
        by_method = grouped(members, lambda each: each.trial.method)
        rows.append(Row(dataset, pixels, {name: Cell(points_of(by_method[name])) for name in methods_of(members)}))
    blocks = grouped(sorted(rows, key=_place), lambda row: (row.suite, row.pixels))
    return [Block(suite, pixels, members, first) for (suite, pixels), members in blocks.items()]


def methods_of(results: Sequence[Result]) -> list[str]:
    """Table 1's in its order, then the other zero-shot ones, then those that learn one task."""
    found = {(result.trial.task is not None, result.trial.method) for result in results}
    ordered = sorted(found, key=lambda each: (each[0], _index(paper.METHODS, each[1]), each[1]))
    return list(dict.fromkeys(method for _, method in ordered))


def _place(row: Row) -> tuple[int, bool, int, str]:
    return SUITES.index(row.suite), not row.pixels, _index(paper.datasets(row.suite), row.paper_name), row.dataset


def _index(names: Sequence[str], name: str | None) -> int:
    return names.index(name) if name in names else len(names)


def _mean(point: Point) -> float:
    return point.estimate.mean if point.estimate else -np.inf
