"""`tdjepa data fetch`."""

from typing import Annotated

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Address, DatasetOut

_NAMES = (
    "walker, cheetah, quadruped, pointmass, antmaze-{medium,large}-{navigate,stitch}, antmaze-medium-explore, "
    "cube-single-play, cube-double-play, scene-play or puzzle-3x3-play."
)


def fetch(
    name: Annotated[str, Argument(help=_NAMES)],
    out: DatasetOut,
    pixels: Annotated[bool, Option("--pixels", help="With frames: OGBench's own, or ExoRL's rendered here.")] = False,
    from_: Annotated[
        str | None, Option("--from", metavar="URL", help="A mirror, or the archive itself: an address or a path.")
    ] = None,
    episodes: Annotated[int | None, Option(help="Keep only the first N. Default: all.")] = None,
    replay: Annotated[bool, Option(help="Simulate ExoRL's episodes again, as the paper did.")] = True,
    address: Address = None,
) -> None:
    """Download one of the paper's 13 datasets."""
    info = tdj.data.fetch(name, out, pixels=pixels, from_=from_, episodes=episodes, replay=replay, address=address)
    tables.show_dataset(info)
