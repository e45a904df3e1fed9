"""`tdjepa report`."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Json

_MOST_WARNINGS = 5


def report(
    folder: Annotated[str, Argument(metavar="DIR", help="A sweep, a run or a folder of runs.")],
    against: Annotated[str | None, Option(metavar="METHOD", help="Compare each other method with this one.")] = None,
    as_json: Json = False,
) -> None:
    """Write DIR/report.html, with its tables also as CSV, Markdown and LaTeX, and every score as Parquet."""
    found = tdj.report(folder, against=against)
    tables.show_json(found) if as_json else show_report(found)


def show_report(found: Mapping[str, Any]) -> None:
    for table in found["tables"]:
        _show_table(table)
    notes = [note.replace("Bold:", "*:") for note in found["notes"]]
    warnings = [f"Warning: {warning}" for warning in found["warnings"][:_MOST_WARNINGS]]
    if (more := len(found["warnings"]) - len(warnings)) > 0:
        warnings.append(f"Further warnings are in the page: {more}.")
    print(*notes, *warnings, "", sep="\n")
    trials = ", ".join(f"{count:,} {state}" for state, count in found["trials"].items())
    tables.show_facts({"Trials": trials, "Report": found["files"]["html"]})


def _show_table(table: Mapping[str, Any]) -> None:
    rows = [
        ["*" * bold + text for text, bold in zip(row, bolds, strict=True)]
        for row, bolds in zip(table["rows"], table["bold"], strict=True)
    ]
    print(table["title"])
    tables.show_table(table["header"], rows, marks=True)
