"""The `tdjepa` command: arguments in, tables and progress out. The logic lies in `tdjepa_ray.api`."""

import os
import sys

from tdjepa_ray.cli.commands import app
from tdjepa_ray.cli.display import showing_progress
from tdjepa_ray.errors import TdjepaError


def main(arguments: list[str] | None = None) -> None:
    sys.path.append(os.getcwd())  # noqa: PTH109 (so that MODULE:ID finds a module here, after all installed ones)
    try:
        with showing_progress():
            app(arguments, prog_name="tdjepa")
    except TdjepaError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
