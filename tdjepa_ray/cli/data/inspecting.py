"""`tdjepa data info`."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Json

_LONGEST_TEXT = 30


def info(
    dataset: Annotated[str, Argument(metavar="DIR", help="The dataset.")],
    picture: Annotated[str | None, Option(metavar="FILE.png", help="Default: a file in the cache.")] = None,
    as_json: Json = False,
) -> None:
    """Check a dataset: sizes, ranges, saturated actions and each task's rewards, with a picture."""
    facts = tdj.data.info(dataset, picture=picture)
    tables.show_json(facts) if as_json else _show_checkup(facts)


def _show_checkup(facts: Mapping[str, Any]) -> None:
    sample, ends, saturated = facts["sample"], facts["terminations"], facts["saturated"]
    more = {
        "Sampled": sample and f"{sample['transitions']:,} transitions, from {sample['files']:,} of the files",
        "Terminated": f"{ends['terminated']:,} of {ends['episodes']:,} episodes{' read' * bool(sample)}",
        "Saturated": f"{sum(saturated) / len(saturated):.1%} of actions, and {max(saturated):.1%} in the worst entry",
        "Picture": facts["picture"],
    }
    tables.show_dataset(facts, more)
    columns = [
        [name, _limit(min, each["low"]), _limit(max, each["high"]), f"{len(each['constant'])} of {len(each['low'])}"]
        for name, each in facts["ranges"].items()
    ]
    _show_rows(["column", "lowest", "highest", "constant entries"], columns)
    if tasks := facts["tasks"]:
        rows = [
            [task, *(f"{each[key]:.3g}" for key in ("mean", "low", "high")), _share(each["coverage"])]
            for task, each in tasks.items()
        ]
        _show_rows(["task", "mean reward", "lowest", "highest", "coverage"], rows)
    if facts["warnings"]:
        print("", *(f"Warning: {warning}" for warning in facts["warnings"]), sep="\n")


def _show_rows(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for name, *values in (header, *rows):
        print(name.ljust(widths[0]), *map(str.rjust, values, widths[1:], strict=True), sep="   ")


def _limit(pick: Any, values: list[Any]) -> str:
    value = pick((each for each in values if each is not None), default="none")
    return f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())[:_LONGEST_TEXT]


def _share(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.3g}%"
