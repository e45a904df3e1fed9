"""Weights & Biases and MLflow, through Tune's own callbacks."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tdjepa_ray.errors import UserError
from tdjepa_ray.runtime.private_cluster import environment
from tdjepa_ray.storage import Location


@contextmanager
def tracker_callbacks(trackers: Mapping[str, Mapping[str, str]], title: str, out: Location) -> Iterator[list[Any]]:
    for name in trackers:
        if find_spec(name) is None:
            raise UserError(f"The sweep file asks for {name}, which is not installed. Run: pip install '.[{name}]'")
    mode = trackers.get("wandb", {}).get("mode") or os.environ.get("WANDB_MODE")
    here = out.path if out.is_local else str(Path.cwd())
    callbacks: list[Any] = []
    with environment({"WANDB_MODE": mode, "MLFLOW_DISABLE_TELEMETRY": "true"}):
        if "wandb" in trackers:
            from ray.air.integrations.wandb import WandbLoggerCallback

            options: dict[str, Any] = {"project": "tdjepa", "group": title, "dir": here, "mode": mode}
            options.update(trackers["wandb"])
            callbacks.append(WandbLoggerCallback(**options))
        if "mlflow" in trackers:
            from ray.air.integrations.mlflow import MLflowLoggerCallback

            uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{here}/mlflow.db"
            options = {"tracking_uri": uri, "experiment_name": title}
            options.update(trackers["mlflow"])
            callbacks.append(MLflowLoggerCallback(**options))
        yield callbacks
