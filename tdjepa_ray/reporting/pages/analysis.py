"""The tables behind the main one: aggregates, one method against the others, and the chosen settings."""

from statistics import fmean

from tdjepa_ray.reporting.findings import Findings
from tdjepa_ray.reporting.pages.tables import Entry, Line, Table, bracketed, unit_of
from tdjepa_ray.reporting.statistics import comparisons, fairness
from tdjepa_ray.reporting.statistics.estimates import AGGREGATES, Interval
from tdjepa_ray.reporting.statistics.zero_shot import Block

_INTERVALS = "Brackets hold 95% bootstrap intervals over seeds."


def aggregates(findings: Findings) -> list[Table]:
    return [
        Table(
            block.title,
            f"normalised {unit_of(block)}",
            ["method", *(name.replace("_", " ").replace("iqm", "IQM") for name in AGGREGATES)],
            [Line(method, list(map(_interval, each.aggregates.values()))) for method, each in found.items()],
            ("Over all runs and tasks. A lower optimality gap is better.", _INTERVALS, *fairness.caveats(block.rows)),
        )
        for block, found in findings.summaries.items()
    ]


def against(findings: Findings) -> list[Table]:
    """The reference against each other method."""
    ours, found = findings.reference, []
    for block in findings.blocks:
        lines = []
        for other in block.methods:
            if other != ours and (pair := comparisons.improvements(block.rows, [ours, other])):
                gaps = [each.difference for each in comparisons.differences(block.rows, ours, other)]
                leads = [f"{fmean(gaps):+.3f}", f"{sum(gap > 0 for gap in gaps)} of {len(gaps)}"] if gaps else ["", ""]
                lines.append(Line(other, [_interval(pair[ours, other].probability), *map(Entry, leads)]))
        header = ["method", "probability of improvement", "normalised lead", "tasks ahead"]
        notes = (_INTERVALS, *fairness.caveats(block.rows))
        if lines:
            title = f"{ours} against each other method, {block.title}"
            found.append(Table(title, unit_of(block), header, lines, notes))
    return found


def settings(block: Block) -> Table:
    """Those that were swept, and the shared ones in which the methods differ."""
    methods, lines = [method for method in block.methods if method in block.zero_shot], []
    for row in block.rows:
        values = fairness.chosen_settings(row)
        swept = {key for point in row.comparable.values() for key in point.values if key in values}
        for key in sorted(swept.union(fairness.unequal_settings([row]))):
            lines.append(Line(row.dataset, [Entry(values[key].get(method, "")) for method in methods], remark=key))
    return Table(block.title, "at each chosen grid point", ["setting", *methods], lines, fairness.caveats(block.rows))


def _interval(interval: Interval) -> Entry:
    return Entry(f"{interval.value:.2f} {bracketed(interval)}".strip())
