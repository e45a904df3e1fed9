"""What one trial has come to: its state, and its scores in the unit that tables show."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tdjepa_ray.domains import DOMAINS
from tdjepa_ray.errors import UserError
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.logs import JsonLines
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runs.sweep import Trial, TrialStatus

State = Literal["failed", "unreadable", "stopped", "unfinished", "repeated", "waiting", "unscored", "finished"]
WAYS = {"plan": "with planning", "refine": "refined"}  # to spend more after the prompt


class Suite(NamedTuple):
    """Datasets whose scores are on one scale."""

    name: str
    title: str
    unit: str
    factor: float = 1  # from a logged score to the unit
    maximum: float | None = None  # in the unit


DMC = Suite("dmc", "DMC", "return", maximum=1000)
OGBENCH = Suite("ogbench", "OGBench", "success in %", factor=100, maximum=100)
OTHER = Suite("other", "Other tasks", "return")
UNKNOWN = Suite("unknown", "Not begun", "score")
SUITES = (DMC, OGBENCH, OTHER, UNKNOWN)


def suite_of(config: RunConfig) -> Suite:
    domain = DOMAINS.get(config.env or config.data.source.domain or "")
    if domain is None or config.rewards:
        return OTHER
    return OGBENCH if domain.suite == "ogbench" else DMC


class Evaluation(NamedTuple):
    step: int
    tasks: dict[str, float]

    @property
    def mean(self) -> float:
        return sum(self.tasks.values()) / len(self.tasks)


@dataclass(frozen=True)
class Result:
    """Only a `finished` one is ever averaged, and its last evaluation is that of the trial's last step."""

    trial: Trial
    state: State
    message: str = ""
    run: Run | None = None
    evaluations: tuple[Evaluation, ...] = ()
    improved: Mapping[str, Evaluation] = field(default_factory=dict, hash=False)  # the last step's, by one of `WAYS`

    @classmethod
    def of(cls, trial: Trial, run: Run) -> Result:
        evaluations = tuple(each for each in _evaluations(run, run.evaluations) if each.step <= trial.steps)
        result = cls(trial, "finished", "", run, evaluations)
        if evaluations and evaluations[-1].step == trial.steps:
            if math.isfinite(evaluations[-1].mean):
                logs = {way: JsonLines(run.improved_file(way, trial.steps)) for way in WAYS}
                return replace(result, improved={way: each for way in WAYS for each in _evaluations(run, logs[way])})
            return replace(result, state="failed", message="Its last score is not a finite number.")
        if _ended_without_score(run, trial.steps, bool(evaluations)):
            return replace(result, state="unscored", message="Trained to the end, with evaluation off or no simulator.")
        return replace(result, state="unfinished")

    def ended(self, status: TrialStatus | None) -> Result:
        """A status may be that of an attempt before the one that succeeded."""
        if status is None or self.state in ("finished", "unscored"):
            return self
        return replace(self, state=status.state, message=status.message)


def _evaluations(run: Run, log: JsonLines) -> list[Evaluation]:
    factor, found = suite_of(run.config).factor, []
    for number, line in enumerate(log.read(), start=1):
        try:
            first, *others = ((task, float(score) * factor) for task, score in line["tasks"].items())
            found.append(Evaluation(int(line["step"]), dict([first, *others])))
        except AttributeError, KeyError, TypeError, ValueError:
            raise UserError(
                f"Line {number} of {log.file} lacks a step or its tasks' scores. Mend or delete that line."
            ) from None
    return found


def _ended_without_score(run: Run, steps: int, scored_before: bool) -> bool:
    if run.config.settings.get("eval_every") and (scored_before or (run.folder / "snapshots").children()):
        return False  # its last score is still to come
    return steps in run.checkpoints.steps()
