"""`tdjepa data import`."""

from typing import Annotated, Any

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Address, DatasetOut, pairs
from tdjepa_ray.errors import UserError


def import_(
    path: Annotated[str, Argument(help="Parquet, CSV, .npz, HDF5 or zarr files, or another library's dataset.")],
    out: DatasetOut,
    domain: Annotated[
        str | None, Option(help="A built-in domain or a Gymnasium id. ExoRL's and OGBench's are recognised.")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(
            metavar="ROLE=NAME", help="Such as observation=temperature,pressure or terminated=done. May be repeated."
        ),
    ] = None,
    on_arrival: Annotated[
        bool, Option("--on-arrival", help="A row's reward and flags are for arriving in it, not for its action.")
    ] = False,
    unsquash: Annotated[
        bool, Option("--unsquash", help="Map actions from [-1, 1] to the domain's bounds, as RLlib does.")
    ] = False,
    valid: Annotated[
        list[str] | None,
        Option(metavar="NAME=LOW:HIGH", help="The range of a column's real values. Others are bad readings."),
    ] = None,
    as_logged: Annotated[
        bool, Option("--as-logged", help="Take no finite value for a bad reading, and no jump for a reset.")
    ] = False,
    discrete: Annotated[
        list[str] | None, Option(metavar="NAME", help="An action that takes only its logged values. May be repeated.")
    ] = None,
    continuous: Annotated[
        list[str] | None, Option(metavar="NAME", help="An action that may lie between its few logged values.")
    ] = None,
    address: Address = None,
) -> None:
    """Convert your own logs, or published data, into a dataset."""
    columns: dict[str, list[str]] = {}
    for text in column or ():
        for role, names in pairs("--column", [text], "action=valve").items():
            columns.setdefault(role, []).append(names)
    ranges = {name: _range(name, text) for name, text in pairs("--valid", valid, "valve=0:100").items()}
    info = tdj.data.import_(
        path,
        out,
        domain=domain,
        columns=columns,
        on_arrival=on_arrival,
        unsquash=unsquash,
        valid=ranges,
        as_logged=as_logged,
        discrete=discrete or (),
        continuous=continuous or (),
        address=address,
    )
    tables.show_dataset(info, _findings(info["source"]))


def _range(name: str, text: str) -> tuple[float | None, float | None]:
    try:
        low, high = (float(limit) if limit.strip() else None for limit in text.split(":"))
    except ValueError:
        raise UserError(
            f"--valid {name}={text} is no range. Write it as {name}=0:100, or as {name}=0: for one limit."
        ) from None
    return low, high


def _findings(source: dict[str, Any]) -> dict[str, str | None]:
    if not (rows := source["rows"]):
        return {}
    left_out, splits = (
        ", ".join(f"{n:,} ({reason})" for reason, n in rows[key].items()) for key in ("left_out", "splits")
    )
    return {
        "Log rows": f"{rows['read']:,} read, {rows['kept']:,} kept",
        "Left out": left_out,
        "Splits": splits,
        "Period": source["period"] and f"{source['period']:g}",
        "Units": ", ".join(f"{name} in {unit}" for name, unit in source["units"].items()),
    }
