"""`tdjepa data import`."""

from typing import Annotated

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Address, DatasetOut


def import_(
    path: Annotated[str, Argument(help="ExoRL's folder or zip, or an OGBench .npz file.")],
    out: DatasetOut,
    domain: Annotated[str | None, Option(help="Default: the one whose shapes the data has.")] = None,
    address: Address = None,
) -> None:
    """Convert published data into a dataset."""
    tables.show_dataset(tdj.data.import_(path, out, domain=domain, address=address))
