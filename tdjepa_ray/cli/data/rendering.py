"""`tdjepa data render`."""

from typing import Annotated

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Address, DatasetOut


def render(
    dataset: Annotated[str, Argument(metavar="DIR", help="A dataset of a built-in domain, with physics states.")],
    out: DatasetOut,
    size: Annotated[int, Option(help="The height and width of a frame.")] = 64,
    episodes: Annotated[int | None, Option(help="Only the first N. Default: all.")] = None,
    address: Address = None,
) -> None:
    """Copy a dataset, and add a frame to each row."""
    tables.show_dataset(tdj.data.render(dataset, out, size=size, episodes=episodes, address=address))
