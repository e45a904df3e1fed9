"""The `tdjepa data` commands."""

import typer

from tdjepa_ray.cli.data.collecting import collect
from tdjepa_ray.cli.data.fetching import fetch
from tdjepa_ray.cli.data.importing import import_
from tdjepa_ray.cli.data.inspecting import info
from tdjepa_ray.cli.data.rendering import render

data = typer.Typer(help="Make and inspect datasets.", no_args_is_help=True)
data.command()(collect)
data.command()(fetch)
data.command("import")(import_)
data.command()(render)
data.command()(info)
