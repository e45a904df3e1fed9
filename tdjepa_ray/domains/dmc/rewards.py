"""The rewards of the 20 DMC tasks, for whole batches. Arguments have one row per state arrived in."""

import numpy as np

Rewards = dict[str, np.ndarray]


def _unit(x: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(x, 0.0), 1.0)  # on small batches np.clip is several times slower


def _outside(x: np.ndarray, low: float | np.ndarray, high: float | np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(low - x, x - high), 0.0)


def _gaussian(x: np.ndarray, low: float, high: float, margin: float) -> np.ndarray:
    """1 on [low, high], and 0.1 at `margin` beyond it."""
    return np.exp(np.log(0.1) * (_outside(x, low, high) / margin) ** 2)


def _linear(x: np.ndarray, low: float | np.ndarray, high: float | np.ndarray, margin: float) -> np.ndarray:
    """1 on [low, high], and 0 from `margin` beyond it."""
    return np.maximum(1.0 - _outside(x, low, high) / margin, 0.0)


def walker(height: np.ndarray, upright: np.ndarray, speed: np.ndarray, angular_momentum: np.ndarray) -> Rewards:
    """Height and uprightness are the torso's. Speed and angular momentum are those of the whole body."""
    standing = (3 * _gaussian(height, 1.2, np.inf, margin=0.6) + (1 + upright) / 2) / 4
    return {
        "stand": standing,
        "walk": standing * (1 + 5 * _unit(speed)) / 6,
        "run": standing * (1 + 5 * _unit(speed / 8)) / 6,
        "spin": _unit(angular_momentum / 10),
    }


def cheetah(speed: np.ndarray) -> Rewards:
    """Speed is that of the centre of mass."""
    return {
        "walk": _unit(speed / 2),
        "walk_backward": _unit(speed / -2),
        "run": _unit(speed / 10),
        "run_backward": _unit(speed / -10),
    }


def quadruped(upright: np.ndarray, speed: np.ndarray, height: np.ndarray) -> Rewards:
    """Speed is along the torso's own x axis. Height is that of the centre of mass."""
    standing = (1 + upright) / 2
    return {
        "stand": standing,
        "walk": standing * _unit((1 + speed / 0.5) / 2),
        "run": standing * _unit((1 + speed / 5) / 2),
        "jump": standing * _unit((1 + height) / 2),
    }


_ROOMS = ("top_left", "top_right", "bottom_left", "bottom_right")
_ROOM_X, _ROOM_Y = 0.15 * np.array([[-1, 1, -1, 1], [1, 1, -1, -1]])[:, :, None]

# One row for each side of the maze: top, right, bottom, left.
_OUTWARD = np.array([[0.0, 1.0], [1.0, 0.0], [0.0, -1.0], [-1.0, 0.0]])
_CLOCKWISE = np.array([[1.0, 0.0], [0.0, -1.0], [-1.0, 0.0], [0.0, 1.0]])
_SLOWEST, _FASTEST = np.array([[0.04, 0.09, 0.04, 0.09], [0.05, 0.1, 0.05, 0.1]])[:, :, None]


def _side_term(active: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The value of the only active side, both being [4, n]. Corners, where two are active, earn nothing."""
    return np.where(active.sum(axis=0) == 1, (active * value).sum(axis=0), 0.0)


def _loop(position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """Follow the diamond |x| + |y| = 0.24 clockwise."""
    (x, y), (speed_x, speed_y) = position.T, velocity.T
    distance = np.abs(np.abs(x) + np.abs(y) - 0.24) / np.sqrt(2)
    onward = np.array([np.where(y >= 0, speed_x, -speed_x), np.where(x > 0, -speed_y, speed_y)])
    return (_linear(distance, 0.0, 0.02, margin=0.02) + _linear(onward, 0.06, 0.1, margin=0.01).sum(axis=0)) / 3


def pointmass(position: np.ndarray, velocity: np.ndarray, action: np.ndarray) -> Rewards:
    """All arguments are [n, 2]."""
    distance = np.hypot(position[:, 0] - _ROOM_X, position[:, 1] - _ROOM_Y)  # [4, n]
    reach = (1 - (action**2).sum(axis=1) / 10) * _gaussian(distance, 0.0, 0.015, margin=0.09)
    rewards = {f"reach_{room}": reward for room, reward in zip(_ROOMS, reach, strict=True)}

    outward, clockwise = _OUTWARD @ position.T, _CLOCKWISE @ velocity.T  # [4, n]
    arrival = rewards["reach_bottom_left"]
    detour = _side_term(outward > 0.15, np.where(clockwise >= 0, 5.0, 100.0) * clockwise.clip(-0.1, 0.1))
    in_lane = (outward > 0.2) & (outward < 0.28)
    return rewards | {
        "reach_bottom_left_long": np.where(arrival >= 0.01, arrival, detour),
        "loop": _loop(position, velocity),
        "square": _side_term(outward > 0.2, _unit(10 * clockwise)),
        "fast_slow": _side_term(in_lane, _linear(-clockwise, _SLOWEST, _FASTEST, margin=0.01)),
    }
