"""Twelve observations, from 0.0001 to 100,000 in size: a stirred reactor with a cooling jacket. 6 s a step."""

import numpy as np

from benchmarks.plants.plant import Logger, Plant

_DT, _AREA = 6.0, 0.4
_NOISE = np.array([0.03, 0.002, 0.05, 2e-6, 40, 2e-6, 0.02, 0.05, 3, 0.02, 1e-4, 150])


class TwoPi(Logger):
    integral = np.array([45.0, 1400.0])

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        error = observation[:2] - self.set_point
        wanted = [4.0, 900.0] * error + self.integral
        action = wanted.clip(Reactor.low, Reactor.high)
        self.integral = self.integral + [0.06, 12.0] * error * (wanted == action)
        return action


class Reactor(Plant):
    """The feed's flow and temperature drift. Some columns repeat others, and some have nothing to do with the rest."""

    columns = ("temperature_K", "level_m", "jacket_K", "impurity", "pressure_Pa", "feed_m3s", "feed_K")
    columns += ("concentration_molm3", "stirrer_rpm", "pump_A", "vibration_m", "heat_W")
    actions = ("coolant_pct", "pump_rpm")
    low, high = np.array([0.0, 600.0]), np.array([100.0, 2400.0])
    set_points = ((318, 1.0), (322, 1.5), (326, 1.2), (330, 1.7), (324, 0.9))
    logger, dwell = TwoPi, (100, 250)

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.temperature, self.level = self.logged_set_point(self.random)
        self.jacket, self.concentration, self.impurity = self.temperature - 8, 400.0, 3e-4
        self.feed, self.feed_temperature, self.pump, self.stirrer = 2e-3, 320.0, 1400.0, 900.0

    def observe(self) -> np.ndarray:
        pressure = 101_325 + 9800 * self.level + 180 * (self.temperature - 300)
        own = [self.temperature, self.level, self.jacket, self.impurity, pressure, self.feed, self.feed_temperature]
        own += [self.concentration, self.stirrer, 2 + 4e-6 * self.pump**2, 1e-3, self._removed()]
        return own + self.random.normal(0, _NOISE)

    def _removed(self) -> float:
        return 9000 * (self.temperature - self.jacket)

    def step(self, action: np.ndarray) -> np.ndarray:
        coolant, pump = applied = action.clip(self.low, self.high)
        volume, rate = _AREA * self.level, 0.004 * np.exp(2500 * (1 / 325 - 1 / self.temperature))
        renewal, reacted = self.feed / volume, rate * self.concentration
        warming = renewal * (self.feed_temperature - self.temperature) + 0.03 * reacted
        self.jacket += _DT * (self._removed() / 6e5 - 4e-4 * coolant * (self.jacket - 285))
        self.temperature += _DT * (warming - self._removed() / (4e6 * volume))
        self.concentration += _DT * (renewal * (1000 - self.concentration) - reacted)
        self.impurity += _DT * (2e-4 * rate * reacted - renewal * self.impurity)
        self.pump += 0.6 * (pump - self.pump)
        drained = 2e-3 * self.pump / 1400 * (self.level / 1.3) ** 0.2
        self.level = max(0.2, self.level + _DT * (self.feed - drained) / _AREA)
        self.feed += 0.01 * (2e-3 - self.feed) + self.random.normal(0, 6e-6)
        self.feed_temperature += 0.005 * (320 - self.feed_temperature) + self.random.normal(0, 0.1)
        self.stirrer += 0.05 * (900 - self.stirrer) + self.random.normal(0, 4)
        return applied

    @classmethod
    def logged_set_point(cls, random: np.random.Generator) -> np.ndarray:
        return random.uniform([316, 0.8], [332, 1.8])
