"""`tdjepa report`."""

from typing import Any

from tdjepa_ray.errors import UserError
from tdjepa_ray.reporting import documents, records, tables
from tdjepa_ray.reporting.documents import SIGNATURE, one_line
from tdjepa_ray.reporting.findings import Findings
from tdjepa_ray.reporting.page import as_html
from tdjepa_ray.reporting.reading import read_results
from tdjepa_ray.storage import Location, Where
from tdjepa_ray.storage.regenerated import rewrite

_SIGNATURES = dict.fromkeys(("html", "md", "tex"), SIGNATURE) | {"csv": ",".join(records.COLUMNS[:5])}
_SIGNED_WITHIN = 100  # bytes


def report(folder: Where) -> dict[str, Any]:
    """Write report.html, .csv, .md and .tex into the folder of a sweep, of a run or of several runs.

    Returns `title`, `files`, the counts of `trials`, the rows of the CSV as `scores`, the comparisons `normalised`,
    `improvement` and `differences`, and as text the main `tables`, their `notes` and any `warnings`.
    """
    place = Location.of(folder)
    findings = Findings(*read_results(place))
    files = {kind: _ours(place / f"report.{kind}", signature) for kind, signature in _SIGNATURES.items()}
    texts = {
        "html": as_html(findings, place),
        "csv": documents.as_csv(findings),
        "md": documents.as_markdown(findings),
        "tex": documents.as_latex(findings),
    }
    rewrite({files[kind].name: text.encode(errors="replace") for kind, text in texts.items()}, place / ".report.json")
    main = [*tables.zero_shot(findings), *tables.improved(findings), *map(tables.finetuning, findings.panels)]
    return {
        "title": findings.title or place.name,
        "files": {kind: str(file) for kind, file in files.items()},
        "trials": findings.counts,
        "scores": records.scores(findings),
        **records.comparisons(findings),
        "tables": [_as_text(table) for table in main],
        "notes": tables.legend(main),
        "warnings": [one_line(warning) for warning in findings.warnings],
    }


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
