"""Following a sweep's trials: the live table, and the record of those that fail or are stopped."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune
from ray.exceptions import RayActorError, RayTaskError
from ray.tune.experiment import Trial

from tdjepa_ray import progress
from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.jobs import TrialSpec
from tdjepa_ray.runs.sweep import SweepFolder, TrialStatus
from tdjepa_ray.runtime.cluster import placement
from tdjepa_ray.runtime.cluster.nodes import can_grow
from tdjepa_ray.runtime.tune.searching import SCORE, SCORED_STEP
from tdjepa_ray.runtime.tune.trial import FINISHED, NOTES

logger = logging.getLogger(__name__)
HEADER = ("trial", "updates", "a second", "score", "left")
_START_SECONDS = 120.0  # for a trial's first actor, once it has its place


@dataclass
class _Running:
    step: int
    rate: float | None = None
    score: float | None = None
    scored_step: int = 0


class TrialMonitor(tune.Callback):
    def __init__(self, specs: Mapping[str, TrialSpec], sweep: SweepFolder, cache: Any, show: progress.Table) -> None:
        self._specs, self._sweep, self._cache, self._show = specs, sweep, cache, show
        self._running: dict[str, _Running] = {}
        self._left = {name: spec.steps - spec.step for name, spec in specs.items()}
        self._ended: Counter[str] = Counter()
        self._trained, self._began = 0, 0.0
        self._busy_at, self._has_run = time.monotonic(), False

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        name = trial.config["trial"]
        self._running[name] = _Running(self._specs[name].steps - self._left[name])
        self._sweep.status_file(name).remove()
        self._has_run = True
        self._refresh()

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any) -> None:
        name = trial.config["trial"]
        state = self._running[name]
        for note in result.get(NOTES, "").splitlines():
            logger.warning("%s: %s", name, note)
        if result["step"] > state.step:
            self._began = self._began or time.monotonic() - result["time_this_iter_s"]
            self._trained += result["step"] - state.step
            state.step, self._left[name] = result["step"], self._specs[name].steps - result["step"]
        state.rate = result.get("updates_per_second")
        if SCORE in result:
            state.score, state.scored_step = result[SCORE], result[SCORED_STEP]
        self._refresh()

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        state = self._running[trial.config["trial"]]
        if trial.last_result.get(FINISHED):
            self._end(trial, "finished", "" if state.score is None else f"Score {state.score:.4g}.")
        else:
            self._end(trial, "stopped", f"Its score of {state.score:.4g} at step {state.scored_step:,} was too low.")

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._running.pop(trial.config["trial"], None)
        self._cache.clear.remote()
        logger.warning("%s failed, and is tried again. %s", trial.config["trial"], _cause(trial))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._end(trial, "failed", _cause(trial))

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """Tune would wait for ever for resources that other work holds."""
        idle = 0 if self._running else time.monotonic() - self._busy_at
        self._busy_at = time.monotonic() if self._running else self._busy_at
        if idle > placement.PATIENCE_SECONDS + _START_SECONDS and (
            idle > placement.NODE_PATIENCE_SECONDS or not (self._has_run or can_grow())
        ):
            raise UserError(f"No trial has found room on the cluster for {idle:.0f} s. Stop other work on it.")

    def _end(self, trial: Trial, state: Any, message: str) -> None:
        name = trial.config["trial"]
        if state != "finished":
            self._sweep.status_file(name).write_model(TrialStatus(state=state, message=message))
        self._running.pop(name, None)
        self._left[name] = 0
        self._ended[state] += 1
        logger.log(logging.WARNING if state == "failed" else logging.INFO, f"{name} {state}. {message}".strip())
        self._refresh()

    def _refresh(self) -> None:
        rows = [
            (
                name,
                f"{state.step:,}/{self._specs[name].steps:,}",
                f"{state.rate:,.1f}" if state.rate else "",
                "" if state.score is None else f"{state.score:.4g}",
                progress.duration(self._left[name] / state.rate) if state.rate else "",
            )
            for name, state in self._running.items()
        ]
        counts = {"running": len(rows), "waiting": len(self._specs) - len(rows) - self._ended.total(), **self._ended}
        summary = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
        if self._trained and (left := sum(self._left.values())):
            summary += f"; {progress.duration(left * (time.monotonic() - self._began) / self._trained)} left"
        self._show(f"Trials: {summary}", rows)


def _cause(trial: Trial) -> str:
    """Tune's own getter looks in its storage, where the file arrives only at the end."""
    file = trial.pickled_error_file
    error = cloudpickle.loads(Path(file).read_bytes()) if file else Path(trial.error_file).read_text()
    if isinstance(error, RayActorError):
        return "Its driver died, perhaps with its node or for lack of memory."
    error = error.cause if isinstance(error, RayTaskError) else error
    text = " ".join(str(error).split())[-600:]
    return text if isinstance(error, TdjepaError) else f"{type(error).__name__}: {text}"
