"""`tdjepa data collect`."""

from typing import Annotated

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Address, DatasetOut


def collect(
    domain: Annotated[str, Argument(help="One of docs/domains.md, or a Gymnasium id, as ID or MODULE:ID.")],
    episodes: Annotated[int, Option(help="How many.")],
    out: DatasetOut,
    explorer: Annotated[
        str, Option(help="noise or rnd; for the arm also scripted; for the ant also navigate, stitch or explore.")
    ] = "noise",
    preset: Annotated[str | None, Option(help="The size of rnd: small (default) or paper.")] = None,
    walking_steps: Annotated[int | None, Option(help="How long the ant learns to walk. Default: 400000.")] = None,
    pixels: Annotated[bool, Option("--pixels", help="Also store frames.")] = False,
    size: Annotated[int | None, Option(help="Their height and width. Default: 64.")] = None,
    seed: int = 0,
    address: Address = None,
) -> None:
    """Collect reward-free episodes in a simulator."""
    facts = tdj.data.collect(
        domain,
        episodes,
        out,
        explorer=explorer,
        preset=preset,
        walking_steps=walking_steps,
        pixels=pixels,
        size=size,
        seed=seed,
        address=address,
    )
    tables.show_dataset(facts)
