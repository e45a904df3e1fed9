"""What a run's driver is given, and what it tells. This imports no Ray, so that input can be checked first."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from tdjepa_ray.config.settings import Settings
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.errors import check_count
from tdjepa_ray.methods import method_class
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runs.run import Run
from tdjepa_ray.storage import Location


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves it to the cluster."""

    cpus: int | None = None  # for each learner
    gpus: int | None = None
    learners: int = 1
    workers: int | None = None  # that collect, in an online run

    def __post_init__(self) -> None:
        for name, least in (("cpus", 1), ("gpus", 0), ("learners", 1), ("workers", 1)):
            if (value := getattr(self, name)) is not None:
                check_count(f"--{name}", value, least, 4096)


@dataclass(frozen=True)
class Labeller:
    """The rewards that an agent for one task learns from."""

    tasks: Tasks
    shifted: bool

    def __call__(self, arrivals: Rows) -> np.ndarray:
        [name] = self.tasks.names
        return self.tasks.raw_rewards(arrivals)[name] + self.tasks.shift(name) * self.shifted


@dataclass(frozen=True)
class Job:
    run: Run
    dataset: Dataset
    tasks: Tasks
    initial: bytes | None = None  # the weights that a new fine-tuning run starts with

    @property
    def settings(self) -> Settings:
        return self.run.config.typed_settings()

    @property
    def lengths(self) -> np.ndarray:
        """The transitions in each episode that the run trains on."""
        return self.dataset.lengths(self.settings.episodes)

    @property
    def labeller(self) -> Labeller | None:
        method = method_class(self.run.config.method)
        return Labeller(self.tasks, method.shifts_reward) if method.needs_reward else None

    @property
    def evaluates(self) -> bool:
        return bool(self.tasks.domain and self.tasks.names and self.settings.eval_every)

    @property
    def online(self) -> bool:
        return self.run.config.online


@dataclass
class RunStatus:
    """Between a driver and a thread that watches it."""

    stop: Event = field(default_factory=Event)
    step: int = 0
    metrics: Line = field(default_factory=dict)  # the latest
    evaluations: list[Line] = field(default_factory=list)  # all of the run's


@dataclass(frozen=True)
class Resources:
    """A sweep file's `resources`."""

    request: Request
    evaluators: int | None = None  # for each trial
    trials_per_learner: int = 1
    concurrent: int | None = None  # the most trials at once
    retries: int = 2


class Asha(NamedTuple):
    grace_steps: int | None = None  # before the first comparison. None: a ninth of the run, with the default reduction.
    reduction: int = 3  # one in so many goes on at each


class TrialSpec(NamedTuple):
    """A trial that is to be run."""

    name: str
    folder: Location
    plan: Callable[[], Job]  # called once its folder is held
    shown: dict[str, Any]  # to trackers
    step: int
    steps: int
    comparison_group: Hashable  # ASHA compares the trials that share this
    asha: Asha | None
