"""`tdjepa data info`."""

from typing import Annotated

from typer import Argument

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Json


def info(dataset: Annotated[str, Argument(metavar="DIR", help="The dataset.")], as_json: Json = False) -> None:
    """Show what a dataset holds."""
    facts = tdj.data.info(dataset)
    tables.show_json(facts) if as_json else tables.show_dataset(facts)
