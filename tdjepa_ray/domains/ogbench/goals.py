"""The goals of the 30 OGBench tasks. They are written out so that labelling data needs no simulator."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Near:
    """The condition that the qpos entries from `index` on lie within `radius` of `point`."""

    index: int
    point: tuple[float, ...]
    radius: float = 0.04

    def met(self, qpos: np.ndarray) -> np.ndarray:
        offset = qpos[:, self.index : self.index + len(self.point)] - self.point
        return np.linalg.norm(offset, axis=1) <= self.radius


@dataclass(frozen=True)
class Goal:
    """Places to reach, and the state that each button must have."""

    places: tuple[Near, ...] = ()
    buttons: tuple[int, ...] = ()

    def reward(self, qpos: np.ndarray, buttons: np.ndarray) -> np.ndarray:
        """Minus the number of unmet conditions, [n] float64."""
        met = np.column_stack([*(place.met(qpos) for place in self.places), buttons == self.buttons])
        return met.sum(axis=1, dtype=np.float64) - met.shape[1]


def _maze(x: float, y: float) -> Goal:
    return Goal((Near(0, (x, y), radius=0.5),))


def _cube(number: int, x: float, y: float, z: float = 0.02) -> Near:
    return Near(14 + 7 * number, (x, y, z))  # after the arm, each cube has a position and a quaternion


def _cubes(*points: tuple[float, ...]) -> Goal:
    return Goal(tuple(_cube(number, *point) for number, point in enumerate(points)))


def _scene(cube: tuple[float, ...], buttons: tuple[int, int], drawer: float, window: float) -> Goal:
    return Goal((_cube(0, *cube), Near(23, (drawer,)), Near(24, (window,))), buttons)


def _puzzle(rows: str) -> Goal:
    return Goal(buttons=tuple(int(state) for state in rows.replace(" ", "")))


_IN_DRAWER = (0.33, -0.356, 0.065986)

GOALS: dict[str, tuple[Goal, ...]] = {
    "antmaze-medium": (_maze(20, 20), _maze(20, 0), _maze(4, 12), _maze(0, 20), _maze(0, 0)),
    "antmaze-large": (_maze(36, 24), _maze(0, 24), _maze(36, 0), _maze(12, 16), _maze(12, 16)),
    "cube-single": (
        _cubes((0.425, -0.1)),
        _cubes((0.5, 0)),
        _cubes((0.35, 0)),
        _cubes((0.5, 0.2)),
        _cubes((0.5, -0.2)),
    ),
    "cube-double": (
        _cubes((0.425, 0), (0.425, 0.1)),
        _cubes((0.35, 0.1), (0.5, 0.1)),
        _cubes((0.425, -0.2), (0.425, 0.2)),
        _cubes((0.425, 0.1), (0.425, -0.1)),
        _cubes((0.425, 0), (0.425, 0, 0.06)),
    ),
    "scene": (
        _scene((0.35, 0.05), buttons=(1, 1), drawer=-0.16, window=0.2),
        _scene((0.35, -0.05), buttons=(0, 0), drawer=0, window=0),
        _scene((0.4, 0.15), buttons=(1, 1), drawer=-0.16, window=0),
        _scene(_IN_DRAWER, buttons=(1, 0), drawer=0, window=0),
        _scene(_IN_DRAWER, buttons=(0, 0), drawer=0, window=0.2),
    ),
    "puzzle-3x3": (
        _puzzle("110 101 011"),
        _puzzle("011 111 111"),
        _puzzle("101 010 101"),
        _puzzle("111 111 111"),
        _puzzle("101 101 101"),
    ),
}
