"""What every plant has, and how its log is written."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

Control = Callable[[np.ndarray], np.ndarray]  # from an observation to an action


class Logger:
    """The controller that writes a log. Its `set_point` may be changed as it runs."""

    def __init__(self, set_point: Sequence[float], seed: int = 0) -> None:
        self.set_point, self.random = np.array(set_point, float), np.random.default_rng(seed)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Plant:
    """The observation begins with the entries that are held."""

    columns: ClassVar[tuple[str, ...]]
    actions: ClassVar[tuple[str, ...]]
    low: ClassVar[np.ndarray]
    high: ClassVar[np.ndarray]
    set_points: ClassVar[tuple[tuple[float, ...], ...]]  # at which controllers are scored
    logger: ClassVar[type[Logger]]
    episodes, logged_steps, dwell = 50, 1000, (60, 150)
    crashed = False

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def observe(self) -> np.ndarray:
        raise NotImplementedError

    def step(self, action: np.ndarray) -> np.ndarray:
        """Returns what the actuators made of the action."""
        raise NotImplementedError

    @classmethod
    def held(cls) -> tuple[str, ...]:
        return cls.columns[: len(cls.set_points[0])]

    @classmethod
    def logged_set_point(cls, random: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    @classmethod
    def logged(cls, episode: int, random: np.random.Generator) -> Plant:
        return cls(episode)

    @classmethod
    def write_log(cls, file: Path, episodes: int | None = None) -> None:
        random = np.random.default_rng(0)
        with file.open("w", newline="") as stream:
            out = csv.writer(stream)
            out.writerow(["episode", "step", *cls.columns, *cls.actions])
            for episode in range(episodes or cls.episodes):
                plant, control, change = cls.logged(episode, random), cls.logger(cls.set_points[0], episode), 0
                for step in range(cls.logged_steps):
                    if step == change:
                        control.set_point = cls.logged_set_point(random)
                        change += random.integers(*cls.dwell)
                    observation = plant.observe()
                    row = *observation, *plant.step(control(observation))
                    out.writerow([episode, step, *(f"{value:.6g}" for value in row)])
