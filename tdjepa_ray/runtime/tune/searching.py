"""Tune's random draws and its ASHA, for trials that must come out the same when a sweep is continued."""

from collections.abc import Hashable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from tdjepa_ray.jobs import TrialSpec
from tdjepa_ray.seeding import derive_seed

SCORE, SCORED_STEP = "score", "scored_step"
Scores = Sequence[tuple[int, float]]  # each evaluation's step and mean


def sample(kind: str, arguments: Sequence[Any], purpose: tuple[Any, ...]) -> str:
    """One draw from a distribution of Tune's. Real numbers keep three digits, to be read and typed again."""
    domain = tune.choice(arguments) if kind == "choice" else getattr(tune, kind)(*arguments)
    value = domain.sample(random_state=np.random.default_rng(derive_seed(*purpose)))
    return f"{value:.3g}" if isinstance(value, float) else str(value)


class GroupedAsha(FIFOScheduler):
    """One ASHA for each dataset, input, method and task, since other scores do not compare."""

    def __init__(self, specs: Mapping[str, TrialSpec], past: Sequence[tuple[TrialSpec, Scores]]) -> None:
        """Trials of earlier commands set the bar with their `past` scores."""
        super().__init__()
        self._specs = specs
        self._ashas: dict[Hashable, ASHAScheduler] = {}
        self._entered: set[str] = set()
        for spec, scores in past:
            for step, score in scores:
                self._judge(spec, {SCORED_STEP: step, SCORE: score})

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self._judge(self._specs[trial.config["trial"]], result)

    def _judge(self, spec: TrialSpec, result: dict[str, Any]) -> str:
        if spec.asha is None or result.get(SCORED_STEP, spec.steps) >= spec.steps:
            return self.CONTINUE
        if (key := (spec.comparison_group, spec.asha, spec.steps)) not in self._ashas:
            grace = min(spec.steps, spec.asha.grace_steps or max(1, spec.steps // spec.asha.reduction**2))
            self._ashas[key] = ASHAScheduler(SCORED_STEP, SCORE, "max", spec.steps, grace, spec.asha.reduction)
        entry: Any = SimpleNamespace(trial_id=spec.name)  # all that ASHA reads of a trial
        if spec.name not in self._entered:
            self._entered.add(spec.name)
            self._ashas[key].on_trial_add(None, entry)  # type: ignore[arg-type]
        decision = self._ashas[key].on_trial_result(None, entry, result)  # type: ignore[arg-type]
        # A continued trial reports its old scores again, and has already passed those.
        return decision if result[SCORED_STEP] >= spec.step else self.CONTINUE
