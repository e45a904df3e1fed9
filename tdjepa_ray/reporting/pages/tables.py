"""The tables as text, which the page, Markdown, LaTeX and the terminal each set in their own way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from tdjepa_ray.reporting.findings import Findings
from tdjepa_ray.reporting.results import DMC, OGBENCH, WAYS, Suite
from tdjepa_ray.reporting.statistics.estimates import Estimate, Interval, leaders
from tdjepa_ray.reporting.statistics.fairness import caveats
from tdjepa_ray.reporting.statistics.finetuning import Panel
from tdjepa_ray.reporting.statistics.points import Point, order
from tdjepa_ray.reporting.statistics.zero_shot import Block, Pick, Row

BEST: Pick = attrgetter("estimate")
CROSS_VALIDATED: Pick = attrgetter("cross_validated")
_MARKS = {
    "†": "† Some of its trials do not count: only finished ones are averaged.",
    "‡": "‡ Scored on other tasks than the rest of its row, and so compared with nothing.",
}
_NO_SCORE = "–"


@dataclass(frozen=True)
class Entry:
    score: str = ""
    error: str = ""
    seeds: str = ""
    marks: str = ""
    bold: bool = False
    share: float | None = None  # of the highest possible score

    @property
    def text(self) -> str:
        parts = [self.score, self.error and f"± {self.error}", self.seeds and f"({self.seeds})"]
        return " ".join(filter(None, parts)) + self.marks


@dataclass(frozen=True)
class Line:
    label: str
    entries: list[Entry]
    kind: Literal["ours", "average", "paper"] = "ours"
    remark: str = ""

    @property
    def text(self) -> str:
        return f"{self.label} ({self.remark})" if self.remark else self.label


@dataclass(frozen=True)
class Table:
    title: str
    unit: str
    header: list[str]  # with that of the labels
    lines: list[Line]
    notes: tuple[str, ...] = ()  # beyond those that its signs need
    bold: str = "the best, and those whose mean ± standard error overlaps its own"


def zero_shot(findings: Findings, pick: Pick = BEST) -> list[Table]:
    return [_scores(block, pick) for block in findings.blocks]


def cross_validated(findings: Findings) -> list[Table]:
    return zero_shot(findings, CROSS_VALIDATED) if findings.has_grid else []


def improved(findings: Findings) -> list[Table]:
    """The chosen points that have been scored with the world model, beside their zero-shot scores."""
    found = []
    for block in findings.blocks:
        points = [(row, cell.chosen) for row in block.rows for cell in row.cells.values() if cell.chosen]
        ways = [way for way in WAYS if any(point.improved(way) for _, point in points)]
        lines = [
            Line(row.dataset, [entry(each, block.suite) for each in (point.estimate, *own)], remark=point.method)
            for row, point in points
            if any(own := [point.improved(way) for way in ways])
        ]
        found += [
            Table(block.title, unit_of(block), ["dataset", "zero-shot", *map(WAYS.__getitem__, ways)], lines)
        ] * bool(lines)
    return found


def grid_points(block: Block) -> Table:
    """A line for each method and point, and a column for each dataset. Chosen points are bold."""
    lines = []
    for method in block.methods:
        cells = [row.cells.get(method) for row in block.rows]
        columns = [{point.label: point for point in cell.points} if cell else {} for cell in cells]
        values = {label: point.values for column in columns for label, point in column.items()}
        for label in sorted(values, key=lambda label: order(values[label])):
            points = [column.get(label) for column in columns]
            entries = [
                _of_point(point, block.suite, len(cell.points) > 1 and point is cell.chosen)
                if cell and point
                else Entry()
                for cell, point in zip(cells, points, strict=True)
            ]
            if block.averages_rows:
                parts = [point.estimate for point in points if point and point.estimate]
                entries.append(entry(Estimate.average(parts), block.suite) if len(parts) == len(points) else Entry())
            lines.append(Line(method, entries, remark=label))
    header = ["grid point", *(row.dataset for row in block.rows), *["average"] * block.averages_rows]
    return Table(block.title, unit_of(block), header, lines, caveats(block.rows), "the chosen grid point")


def tasks(block: Block) -> Table:
    """Each task's score at the chosen points."""
    lines, methods = [], block.methods
    for row in block.rows:
        for task in row.tasks:
            estimates = {method: point.by_task[task] for method, point in row.comparable.items()}
            lines.append(Line(row.dataset, _entries(block, methods, estimates), remark=task))
    return Table(block.title, unit_of(block), ["task", *_headings(block)], lines, caveats(block.rows))


def finetuning(panel: Panel) -> Table:
    best = leaders({point: point.estimate for point in panel.points if point.estimate})
    lines = []
    for point in panel.points:
        start = entry(panel.curve(point).get(0), panel.suite)
        lines.append(Line(panel.label(point), [start, _of_point(point, panel.suite, point in best)]))
    unit = panel.suite.unit + ", self-collected data" * panel.self_collected
    return Table(panel.title, unit, ["start and settings", "before", "after"], lines)


def legend(tables: Sequence[Table]) -> list[str]:
    """What a reader needs to know of the signs that these tables use."""
    lines = [line for table in tables for line in table.lines]
    marks = "".join(each.marks for line in lines for each in line.entries)
    notes = ["Mean ± standard error of the last evaluation, and in brackets the seeds that count."]
    notes *= any(each.seeds for line in lines for each in line.entries)
    bolds = [table.bold for table in tables if any(each.bold for line in table.lines for each in line.entries)]
    notes += [f"Bold: {meaning}." for meaning in dict.fromkeys(bolds)]
    notes += [note for mark, note in _MARKS.items() if mark in marks]
    if any(line.kind == "paper" for line in lines):
        notes.append("Lines named “paper” are quoted from Table 1 of arXiv:2510.00739, and were not measured here.")
    if any("self-collected" in text for text in [*(line.remark for line in lines), *(each.unit for each in tables)]):
        notes.append("Scores on self-collected data do not compare with the paper's.")
    return [*notes, *dict.fromkeys(note for table in tables for note in table.notes)]


def entry(estimate: Estimate | None, suite: Suite, bold: bool = False, marks: str = "", planned: int = 0) -> Entry:
    count = estimate.seeds if estimate else 0
    seeds = f"{count}/{planned}" if planned > count else str(count or "")
    if estimate is None:
        return Entry(_NO_SCORE, seeds=seeds, marks=marks)
    error = "" if estimate.error is None else number(estimate.error, suite)
    share = estimate.mean / suite.maximum if suite.maximum else None
    return Entry(number(estimate.mean, suite), error, seeds, marks, bold, share)


def number(score: float, suite: Suite) -> str:
    return format(score, ".2f" if suite == OGBENCH else ".1f" if suite == DMC or abs(score) >= 10 else ".3g")


def bracketed(interval: Interval) -> str:
    return "" if interval.low is None else f"[{interval.low:.2f}, {interval.high:.2f}]"


def _scores(block: Block, pick: Pick) -> Table:
    lines = list(_lines(block, block.methods, pick))
    return Table(block.title, block.suite.unit, ["dataset", *_headings(block)], lines, caveats(block.rows))


def _headings(block: Block) -> list[str]:
    return [method if method in block.zero_shot else f"{method} (task-specific)" for method in block.methods]


def _lines(block: Block, methods: Sequence[str], pick: Pick) -> Iterator[Line]:
    def quoted(scores: Mapping[str, Estimate]) -> list[Line]:
        entries = [entry(scores[method], block.suite) if method in scores else Entry() for method in methods]
        return [Line("paper", entries, "paper")] if scores and pick is BEST else []  # it did not cross-validate

    if averages := block.averages(pick):
        unfinished = {method for row in block.rows for method, cell in row.cells.items() if not cell.complete}
        best = block.leaders(averages)
        entries = [entry(averages.get(name), block.suite, name in best, "†" * (name in unfinished)) for name in methods]
        yield Line("average", entries, "average", "self-collected" * any(row.self_collected for row in block.rows))
        yield from quoted(block.paper_averages)
    for row in block.rows:
        best = block.leaders(row.estimates(pick))
        entries = [_of_cell(row, name, pick, name in best) if name in row.cells else Entry() for name in methods]
        yield Line(row.dataset, entries, remark="self-collected" * row.self_collected)
        yield from quoted(row.paper_scores)


def _of_cell(row: Row, method: str, pick: Pick, bold: bool) -> Entry:
    cell = row.cells[method]
    marks = "†" * (not cell.complete) + "‡" * (cell.chosen is not None and method not in row.comparable)
    return entry(pick(cell), row.suite, bold, marks, (cell.chosen or cell.points[0]).planned)


def _of_point(point: Point, suite: Suite, bold: bool) -> Entry:
    return entry(point.estimate, suite, bold, "†" * (len(point.seeds) < point.planned), point.planned)


def _entries(block: Block, methods: Sequence[str], estimates: Mapping[str, Estimate]) -> list[Entry]:
    best = block.leaders(estimates)
    return [entry(estimates.get(method), block.suite, method in best) for method in methods]


def unit_of(block: Block) -> str:
    own = [row.dataset for row in block.rows if row.self_collected]
    which = "self-collected data" if len(own) == len(block.rows) else f"self-collected: {', '.join(own)}"
    return f"{block.suite.unit}, {which}" if own else block.suite.unit
