"""What every domain offers: rewards for stored states, a batched simulator and a camera."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tdjepa_ray.errors import unknown


class Outcome(NamedTuple):
    """What one action did in each episode."""

    score: np.ndarray  # [n] float64: what the step adds to its episode's score
    done: np.ndarray  # [n] bool: the episode has ended before its time limit, now or earlier


class Simulator(ABC):
    """A batch of n independent episodes, each at its start. An episode depends only on its own task, seed and actions.

    An episode that is done stands still and scores nothing more.
    """

    @abstractmethod
    def observation(self) -> np.ndarray:
        """[n, observation_size] float32, in a new array."""

    @abstractmethod
    def physics(self) -> np.ndarray:
        """[n, physics_size] float64, in a new array."""

    def columns(self) -> dict[str, np.ndarray]:
        """What a dataset stores of the present states."""
        return {"observation": self.observation(), "physics": self.physics()}

    @abstractmethod
    def step(self, action: np.ndarray) -> Outcome:
        """Apply [n, action_size] actions, within the domain's `action_bounds`."""

    @abstractmethod
    def close(self) -> None:
        """Release whatever the episodes hold."""


View = Callable[[Simulator, int], np.ndarray]  # the present frame of one episode, [height, width, 3] uint8


class Camera(ABC):
    """Renders stored states."""

    @abstractmethod
    def frame(self, physics: np.ndarray) -> np.ndarray:
        """[size, size, 3] uint8, for one state."""

    @abstractmethod
    def close(self) -> None:
        """Release the graphics context."""


@dataclass(frozen=True)
class Domain(ABC):
    """A simulated system and its named tasks. Making one loads no simulator."""

    name: str
    suite: Literal["dmc", "ogbench", "gymnasium"]
    tasks: tuple[str, ...]
    observation_size: int
    action_size: int
    physics_size: int
    time_limit: int  # actions in an evaluation episode
    seconds_per_action: float
    score_name: Literal["return", "success"] = "return"
    reward_shift: float = 0.0  # added to the raw reward for task inference

    @property
    def action_bounds(self) -> tuple[list[float], list[float]]:
        return [-1.0] * self.action_size, [1.0] * self.action_size

    @property
    def action_levels(self) -> list[list[float]]:
        """The values of each entry, none for a continuous one. Empty if all are."""
        return []

    @property
    def label_column(self) -> str:
        """The column that data needs for `label`."""
        return "physics" if self.physics_size else "reward"

    def label(self, arrivals: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each task's raw reward for a dataset's rows, in which `action` is the one that led there."""
        return self.rewards(arrivals["physics"], arrivals["action"])

    def task(self, name: str) -> str:
        """The task's own spelling: letter case, hyphens and spaces are forgiven."""
        task = name.strip().lower().replace("-", "_").replace(" ", "_")
        if task not in self.tasks:
            raise unknown(f"{self.name} task", name, self.tasks)
        return task

    @abstractmethod
    def rewards(self, physics: np.ndarray, action: np.ndarray) -> dict[str, np.ndarray]:
        """Each task's raw reward, [n] float64, for arriving in `physics` [n, physics_size] by `action`."""

    @abstractmethod
    def simulator(self, seeds: Sequence[int], tasks: Sequence[str] | None = None) -> Simulator:
        """One episode per seed, each scored by its entry of `tasks`. Without tasks nothing is scored or ends early."""

    @abstractmethod
    def camera(self, size: int, for_learning: bool = False) -> Camera:
        """A camera for clips, or the one that agents see by. Raises `RenderingUnavailable` where nothing can render."""

    @contextmanager
    def view(self, shape: tuple[int, int], for_learning: bool) -> Iterator[View]:
        """A way to watch running episodes, in frames of that height and width."""
        with closing(self.camera(shape[0], for_learning)) as camera:
            yield lambda simulator, episode: camera.frame(simulator.physics()[episode])
