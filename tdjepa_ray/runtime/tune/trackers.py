"""Weights & Biases and MLflow, through Tune's own callbacks."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tdjepa_ray.errors import UserError
from tdjepa_ray.runtime.cluster.private_cluster import environment
from tdjepa_ray.storage import Location


@contextmanager
def tracker_callbacks(trackers: Mapping[str, Mapping[str, str]], title: str, out: Location) -> Iterator[list[Any]]:
    mode = trackers.get("wandb", {}).get("mode") or os.environ.get("WANDB_MODE")
    here = out.path if out.is_local else str(Path.cwd())
    callbacks: list[Any] = []
    with environment({"WANDB_MODE": mode, "MLFLOW_DISABLE_TELEMETRY": "true"}):
        if "wandb" in trackers:
            from ray.air.integrations.wandb import WandbLoggerCallback

            options: dict[str, Any] = {"project": "tdjepa", "group": title, "dir": here, "mode": mode}
            options.update(trackers["wandb"])
            callbacks.append(_tolerant(WandbLoggerCallback)(**options))
        if "mlflow" in trackers:
            from ray.air.integrations.mlflow import MLflowLoggerCallback

            uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{here}/mlflow.db"
            options = {"tracking_uri": uri, "experiment_name": title}
            options.update(trackers["mlflow"])
            callbacks.append(_tolerant(MLflowLoggerCallback)(**options))
        for name, callback in zip(sorted(trackers, reverse=True), callbacks, strict=True):
            try:
                callback.setup()  # which Tune repeats
            except Exception as error:  # each library has errors of its own
                raise UserError(f"{name} cannot start: {' '.join(str(error).split())}") from None
        yield callbacks


def _tolerant(callback: Any) -> Any:
    class Tolerant(callback):
        def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
            """Both raise a KeyError, and so end the sweep, if a trial fails before it has started."""
            self.log_trial_start(trial)  # which does no harm a second time
            super().on_trial_error(iteration, trials, trial, **info)

    return Tolerant
