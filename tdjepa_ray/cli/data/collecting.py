"""`tdjepa data collect`."""

from typing import Annotated

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Address, DatasetOut


def collect(
    domain: Annotated[str, Argument(help="walker, cheetah, quadruped, pointmass, or one of OGBench's.")],
    episodes: Annotated[int, Option(help="How many.")],
    out: DatasetOut,
    explorer: Annotated[str, Option(help="noise: correlated random actions.")] = "noise",
    seed: int = 0,
    address: Address = None,
) -> None:
    """Collect reward-free episodes in a simulator."""
    tables.show_dataset(tdj.data.collect(domain, episodes, out, explorer=explorer, seed=seed, address=address))
