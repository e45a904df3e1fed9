"""Dead time: a belt dryer whose product is measured 14 steps after it leaves the burner. 15 s a step."""

from collections import deque

import numpy as np

from benchmarks.plants.plant import Logger, Plant

_DELAY = 14


class SlowPi(Logger):
    integral = 35.0

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        error = observation[:1] - self.set_point
        self.integral = float(np.clip(self.integral + 0.12 * error[0], 0, 80))
        return 1.2 * error + self.integral


class Dryer(Plant):
    """The feed's wetness drifts, and is not logged."""

    columns, actions = ("moisture_pct", "exhaust_C"), ("gas_m3h",)
    low, high = np.zeros(1), np.full(1, 80.0)
    set_points = ((7,), (9,), (11,), (13,), (15,))
    logger, dwell = SlowPi, (120, 300)

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.feed, self.air = 24 + self.random.normal(0, 0.4), self.random.uniform(75, 125)
        self.belt = deque([self._dried()] * _DELAY)
        self.moisture = self.belt[0]

    def _dried(self) -> float:
        return self.feed * np.exp(-(self.air - 20) / 105)

    def observe(self) -> np.ndarray:
        return np.array([self.moisture, 0.6 * self.air + 8]) + self.random.normal(0, [0.03, 0.3])

    def step(self, action: np.ndarray) -> np.ndarray:
        gas = action.clip(self.low, self.high)
        self.air += (20 + 2.3 * gas[0] - self.air) / 6
        self.feed += 0.003 * (24 - self.feed) + self.random.normal(0, 0.03)
        self.belt.append(self._dried())
        self.moisture += (self.belt.popleft() - self.moisture) / 3
        return gas

    @classmethod
    def logged_set_point(cls, random: np.random.Generator) -> np.ndarray:
        return random.uniform(6, 16, 1)
