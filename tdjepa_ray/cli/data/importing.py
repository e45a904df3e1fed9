"""`tdjepa data import`."""

from typing import Annotated

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Address, DatasetOut, pairs


def import_(
    path: Annotated[str, Argument(help="Parquet, CSV, .npz or HDF5 files; or Minari, RLlib, ExoRL or OGBench data.")],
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
    address: Address = None,
) -> None:
    """Convert your own logs, or published data, into a dataset."""
    columns: dict[str, list[str]] = {}
    for text in column or ():
        for role, names in pairs("--column", [text], "action=valve").items():
            columns.setdefault(role, []).append(names)
    tables.show_dataset(
        tdj.data.import_(
            path, out, domain=domain, columns=columns, on_arrival=on_arrival, unsquash=unsquash, address=address
        )
    )
