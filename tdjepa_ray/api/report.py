"""`tdjepa report`."""

import logging
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.reporting.findings import Findings
from tdjepa_ray.reporting.pages import analysis, documents, records, tables, tidy
from tdjepa_ray.reporting.pages.documents import SIGNATURE, one_line
from tdjepa_ray.reporting.pages.page import as_html
from tdjepa_ray.reporting.reading import read_results
from tdjepa_ray.reporting.statistics import aggregates
from tdjepa_ray.reporting.statistics.zero_shot import INPUTS, Block
from tdjepa_ray.storage import Location, Where
from tdjepa_ray.storage.regenerated import rewrite

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)
_SIGNATURES = dict.fromkeys(("html", "md", "tex"), SIGNATURE) | {"csv": ",".join(records.COLUMNS[:5])}
_SIGNED_WITHIN = 100  # bytes


class Report(dict[str, Any]):
    """What `tdjepa report --json` prints, with the results as data beside it."""

    findings: Findings

    @cached_property
    def table(self) -> pd.DataFrame:
        """report.parquet: a row for each run, task and evaluation, and a column for each setting."""
        return tidy.tidy_table(self.findings).to_pandas()

    def matrices(self, suite: str | None = None, input: str | None = None) -> dict[str, np.ndarray]:
        """For rliable: each method's last scores at its chosen grid point, [runs, tasks], normalised where possible.

        Where the report has several blocks, `suite` and `input` choose one.
        """
        found = {}
        for method, strata in aggregates.task_scores(self._block(suite, input)).items():
            seeds = [scores.shape[1] for scores in strata]
            if min(seeds) < max(seeds):
                logger.warning("%s has only %d seeds on some dataset, so its matrix has that many.", method, min(seeds))
            found[method] = np.concatenate([scores[:, : min(seeds)] for scores in strata]).T
        return found

    def tasks(self, suite: str | None = None, input: str | None = None) -> list[tuple[str, str]]:
        """The dataset and the task of each column of `matrices`."""
        return [(row.dataset, task) for row in self._block(suite, input).rows for task in row.tasks]

    def _block(self, suite: str | None, input: str | None) -> Block:
        blocks = {(each.suite.name, INPUTS[each.pixels]): each for each in self.findings.blocks}
        scored = [key for key, block in blocks.items() if any(row.comparable for row in block.rows)]
        found = [key for key in scored if suite in (None, key[0]) and input in (None, key[1])]
        if len(found) != 1:
            choices = "; ".join(f"suite={key[0]!r}, input={key[1]!r}" for key in scored)
            raise UserError(f"Name one of the report's blocks: {choices}." if scored else "No trial has finished yet.")
        return blocks[found[0]]


def report(folder: Where, *, against: str | type | None = None) -> Report:
    """Write report.html, .csv, .md, .tex and .parquet into the folder of a sweep, of a run or of several runs.

    `against` is the method to compare each other one with.

    Returns `title`, `files`, the counts of `trials`, the rows of the CSV as `scores`, the comparisons `normalised`,
    `improvement` and `differences`, and as text the main `tables`, their `notes` and any `warnings`.
    """
    place = Location.of(folder)
    findings = Findings(*read_results(place))
    findings = findings if against is None else replace(findings, against=_among(against, findings.methods))
    files = {kind: _ours(place / f"report.{kind}", signature) for kind, signature in _SIGNATURES.items()}
    texts = {
        "html": as_html(findings, place),
        "csv": documents.as_csv(findings),
        "md": documents.as_markdown(findings),
        "tex": documents.as_latex(findings),
    }
    contents = {files[kind].name: text.encode(errors="replace") for kind, text in texts.items()}
    files["parquet"] = place / "report.parquet"
    rewrite(contents | {files["parquet"].name: tidy.as_parquet(tidy.tidy_table(findings))}, place / ".report.json")
    main = [*tables.zero_shot(findings), *(analysis.against(findings) if against else ()), *tables.improved(findings)]
    main += map(tables.finetuning, findings.panels)
    found = Report(
        {
            "title": findings.title or place.name,
            "files": {kind: str(file) for kind, file in files.items()},
            "trials": findings.counts,
            "scores": records.scores(findings),
            **records.comparisons(findings),
            "tables": [_as_text(table) for table in main],
            "notes": tables.legend(main),
            "warnings": [one_line(warning) for warning in findings.warnings],
        }
    )
    found.findings = findings
    return found


def _among(method: str | type, methods: list[str]) -> str:
    """Of FILE.py:CLASS only the name counts, so no code runs."""
    name = method.rpartition(":")[2].strip() if isinstance(method, str) else method.__name__
    spellings = {each.lower().replace("_", "-"): each for each in methods}
    if found := name if name in methods else spellings.get(name.lower().replace("_", "-")):
        return found
    raise unknown("--against method", name, methods)


def _ours(file: Location, signature: str) -> Location:
    if file.exists():
        with file.open() as stream:
            if signature.encode() not in stream.read(_SIGNED_WITHIN):
                raise UserError(f"{file} exists, and `tdjepa report` did not write it. Move it or rename it.")
    return file


def _as_text(table: tables.Table) -> dict[str, Any]:
    return {
        "title": one_line(f"{table.title} ({table.unit})"),
        "header": [one_line(name) for name in table.header],
        "rows": [[one_line(line.text), *(each.text for each in line.entries)] for line in table.lines],
        "bold": [[False, *(each.bold for each in line.entries)] for line in table.lines],
    }
