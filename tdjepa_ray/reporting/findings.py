"""All that a report says, before it takes the form of a page or a table."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from tdjepa_ray.reporting.reading import grouped
from tdjepa_ray.reporting.results import Result, State
from tdjepa_ray.reporting.statistics import aggregates, comparisons
from tdjepa_ray.reporting.statistics.aggregates import Summary
from tdjepa_ray.reporting.statistics.comparisons import Difference, Improvement, Normalised
from tdjepa_ray.reporting.statistics.finetuning import Panel, panels_of
from tdjepa_ray.reporting.statistics.points import configs_of
from tdjepa_ray.reporting.statistics.zero_shot import INPUTS, Block, Row, blocks_of, methods_of


@dataclass(frozen=True)
class Findings:
    title: str | None
    results: list[Result]
    against: str | None = None  # the method that the user puts at the centre

    @cached_property
    def blocks(self) -> list[Block]:
        return blocks_of([result for result in self.results if not result.trial.finetunes], self.against)

    @cached_property
    def panels(self) -> list[Panel]:
        return panels_of([result for result in self.results if result.trial.finetunes])

    @property
    def rows(self) -> list[Row]:
        return [row for block in self.blocks for row in block.rows]

    @cached_property
    def methods(self) -> list[str]:
        return methods_of([result for row in self.rows for result in row.results])

    @cached_property
    def reference(self) -> str:
        """The method that the others are measured against."""
        scored = [method for method in self.methods if any(method in row.comparable for row in self.rows)]
        return self.against or ("td-jepa" if "td-jepa" in scored or not scored else scored[0])

    @property
    def counts(self) -> dict[str, int]:
        """Of the trials in each state, from the finished to the failed."""
        counts = Counter(result.state for result in self.results)
        return {state: counts[state] for state in reversed(get_args(State)) if counts[state]}

    @property
    def has_grid(self) -> bool:
        return any(len(cell.points) > 1 for row in self.rows for cell in row.cells.values())

    @cached_property
    def normalised(self) -> dict[Block, list[Normalised]]:
        return {block: found for block in self.blocks if (found := comparisons.normalised(block))}

    @cached_property
    def summaries(self) -> dict[Block, dict[str, Summary]]:
        return {block: found for block in self.blocks if (found := aggregates.summaries(block))}

    @cached_property
    def improvements(self) -> dict[str, dict[tuple[str, str], Improvement]]:
        """For each kind of input."""
        found = {kind: comparisons.improvements(rows, self.methods) for kind, rows in self._by_input.items()}
        return {kind: pairs for kind, pairs in found.items() if pairs}

    @cached_property
    def differences(self) -> dict[tuple[str, str], list[Difference]]:
        """For each kind of input, and each method but the reference."""
        return {
            (kind, other): found
            for kind, rows in self._by_input.items()
            for other in self.methods
            if other != self.reference and (found := comparisons.differences(rows, self.reference, other))
        }

    @cached_property
    def warnings(self) -> list[str]:
        return [warning for row in self.rows for warning in _warnings(row)]

    @property
    def _by_input(self) -> dict[str, list[Row]]:
        return grouped(self.rows, lambda row: INPUTS[row.pixels])


def _warnings(row: Row) -> Iterator[str]:
    place = f"{row.dataset} from {INPUTS[row.pixels]}"
    if len({config.data.content_hash for config in configs_of(row.results)}) > 1:
        yield f"The runs on {place} did not all train on the same data: their content hashes differ."
    for method, cell in row.cells.items():
        if passed := "; ".join(point.label for point in cell.passed_over):
            yield f"For {method} on {place}, a higher mean on fewer seeds was not chosen: {passed}."
        finished = sum(result.state == "finished" for result in cell.results)
        if idle := finished - sum(len(point.counted) for point in cell.points):
            yield f"For {method} on {place}, finished trials are left out because their seed lacks a task: {idle}."
