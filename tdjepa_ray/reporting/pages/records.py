"""The findings as plain values, for report.csv and for JSON."""

from collections.abc import Iterator
from typing import Any

from tdjepa_ray.reporting.findings import Findings
from tdjepa_ray.reporting.pages.tables import BEST, CROSS_VALIDATED
from tdjepa_ray.reporting.results import WAYS, Suite
from tdjepa_ray.reporting.statistics.estimates import Estimate
from tdjepa_ray.reporting.statistics.fairness import chosen_settings, unequal_settings
from tdjepa_ray.reporting.statistics.points import Point, provenance, self_collected
from tdjepa_ray.reporting.statistics.zero_shot import INPUTS, Block

Record = dict[str, Any]
COLUMNS = (
    *("kind", "suite", "input", "dataset", "self_collected", "task", "mode", "method", "point", "chosen", "leader"),
    *("unit", "mean", "standard_error", "seeds", "planned_seeds"),
    *("cross_validated_mean", "cross_validated_standard_error", "paper_mean", "paper_standard_error"),
    *("preset", "steps", "content_hash", "versions"),
    *(f"{way}_{figure}" for way in WAYS for figure in ("mean", "standard_error")),
)


def scores(findings: Findings) -> list[Record]:
    """One for each average, grid point and fine-tuned point, with all of `COLUMNS`."""
    found = [record for block in findings.blocks for record in (*_averages(block), *_points(block))]
    for panel in findings.panels:
        facts = {"kind": "fine-tuning", "task": panel.task, "mode": panel.mode}
        found += [_of_point(point, panel.suite) | facts for point in panel.points]
    return [dict.fromkeys(COLUMNS) | record for record in found]


def comparisons(findings: Findings) -> dict[str, list[Record]]:
    return {
        "normalised": [
            _place(block.suite, block.pixels) | {"method": method, "mean": mean._asdict(), "iqm": iqm._asdict()}
            for block, found in findings.normalised.items()
            for method, mean, iqm in found
        ],
        "aggregates": [
            _place(block.suite, block.pixels)
            | {"method": method, **{name: each._asdict() for name, each in summary.aggregates.items()}}
            | {"profile": [{"threshold": above} | share._asdict() for above, share in summary.profile.items()]}
            for block, found in findings.summaries.items()
            for method, summary in found.items()
        ],
        "unequal_settings": [
            {"dataset": row.dataset, "input": INPUTS[row.pixels], "setting": key, "values": values[key]}
            for row in findings.rows
            for values in [chosen_settings(row)]
            for key in unequal_settings([row])
        ],
        "improvement": [
            {"input": kind, "method": method, "over": other, "datasets": datasets} | probability._asdict()
            for kind, pairs in findings.improvements.items()
            for (method, other), (probability, datasets) in pairs.items()
        ],
        "differences": [
            {"input": kind, "method": findings.reference, "over": other} | difference._asdict()
            for (kind, other), found in findings.differences.items()
            for difference in found
        ],
    }


def _averages(block: Block) -> Iterator[Record]:
    averages, validated, quoted = block.averages(BEST), block.averages(CROSS_VALIDATED), block.paper_averages
    for method, estimate in averages.items():
        yield (
            _place(block.suite, block.pixels)
            | {"kind": "average", "method": method, "unit": block.suite.unit, "seeds": estimate.seeds}
            | {"leader": method in block.leaders(averages)}
            | {"self_collected": any(row.self_collected for row in block.rows)}
            | _figures("", estimate)
            | _figures("cross_validated_", validated.get(method))
            | _figures("paper_", quoted.get(method))
        )


def _points(block: Block) -> Iterator[Record]:
    for row in block.rows:
        best = block.leaders(row.estimates(BEST))
        for method, cell in row.cells.items():
            kind = "zero-shot" if cell.zero_shot else "task-specific"
            of_choice = _figures("cross_validated_", cell.cross_validated) | {"leader": method in best}
            of_choice |= _figures("paper_", row.paper_scores.get(method))
            for point in cell.points:
                record = _of_point(point, block.suite) | {"kind": kind, "chosen": point is cell.chosen}
                yield record | of_choice if point is cell.chosen else record


def _of_point(point: Point, suite: Suite) -> Record:
    trial = point.results[0].trial
    return (
        _place(suite, trial.pixels)
        | {"dataset": trial.dataset, "self_collected": self_collected(point.results), "method": trial.method}
        | {"point": point.label, "unit": suite.unit, "seeds": len(point.seeds), "planned_seeds": point.planned}
        | _figures("", point.estimate)
        | {name: value for way in WAYS for name, value in _figures(f"{way}_", point.improved(way)).items()}
        | provenance(point.counted or point.results)
    )


def _place(suite: Suite, pixels: bool) -> Record:
    return {"suite": suite.name, "input": INPUTS[pixels]}


def _figures(prefix: str, estimate: Estimate | None) -> Record:
    return {f"{prefix}mean": estimate.mean, f"{prefix}standard_error": estimate.error} if estimate else {}
