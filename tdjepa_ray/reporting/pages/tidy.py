"""Results as data: a row for each run, task and evaluation, and a column for each setting."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tdjepa_ray.reporting.findings import Findings
from tdjepa_ray.reporting.results import suite_of
from tdjepa_ray.reporting.statistics.points import described
from tdjepa_ray.reporting.statistics.zero_shot import INPUTS

_OF_SCORES = {"task": pa.string(), "step": pa.int64(), "score": pa.float64(), "final": pa.bool_()}


def tidy_table(findings: Findings) -> pa.Table:
    """It also has the trials that do not count, with their `state`. A setting that a run lacks is null."""
    points = [cell.chosen for row in findings.rows for cell in row.cells.values() if cell.chosen]
    chosen = {id(result) for point in points for result in point.counted}
    runs: list[dict[str, Any]] = []
    scores: list[tuple[int, str, int, float, bool]] = []
    for result in sorted(findings.results, key=lambda each: each.trial.name):
        if not (result.run and result.evaluations):
            continue
        trial, config, suite = result.trial, result.run.config, suite_of(result.run.config)
        scores += [
            (len(runs), task, step, score, step == trial.steps)
            for step, tasks in result.evaluations
            for task, score in tasks.items()
        ]
        run: dict[str, Any] = {"run": trial.name, "state": result.state}
        run |= {"suite": suite.name, "input": INPUTS[trial.pixels]}
        run |= {"dataset": trial.dataset, "method": trial.method, "finetunes": trial.finetunes, "unit": suite.unit}
        run |= {"point": described(trial.point), "chosen": id(result) in chosen, "preset": config.preset}
        run |= {"self_collected": config.data.source.self_collected, "content_hash": config.data.content_hash}
        taken = run.keys() | _OF_SCORES.keys()
        runs.append(run | {f"setting_{key}" if key in taken else key: value for key, value in config.settings.items()})
    owners, *values = zip(*scores, strict=True) if scores else [()] * 5
    rows = np.array(owners, np.int64)
    names = dict.fromkeys(name for run in runs for name in run)
    columns = {name: _column([run.get(name) for run in runs]).take(rows) for name in names}
    own = {name: pa.array(each, kind) for (name, kind), each in zip(_OF_SCORES.items(), values, strict=True)}
    return pa.table({name: columns[name] for name in ("run", "dataset", "method", "seed") if runs} | own | columns)


def as_parquet(table: pa.Table) -> bytes:
    pq.write_table(table, content := pa.BufferOutputStream(), compression="zstd")
    return content.getvalue().to_pybytes()


def _column(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except pa.ArrowException, OverflowError, UnicodeError:  # as when two methods give one name to unlike settings
        return pa.array([None if value is None else json.dumps(value) for value in values])
