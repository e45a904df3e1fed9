"""Two heaters after the TCLab, with lagging sensors and a drifting ambient. °C and percent of power, 10 s a step."""

import numpy as np

from benchmarks.plants.plant import Logger, Plant

_DT = 10.0


class Pi(Logger):
    integral: np.ndarray | float = 0.0

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        error = self.set_point - observation[:2]
        wanted = 5.0 * error + self.integral
        power = wanted.clip(0, 100)
        self.integral = self.integral + 5.0 / 150 * _DT * error * (wanted == power)
        return power


class Thermostat(Logger):
    power = np.zeros(2)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        error = self.set_point - observation[:2]
        self.power = np.where(error > 0.5, 100.0, np.where(error < -0.5, 0.0, self.power))
        return self.power


class Thermal(Plant):
    columns, actions = ("T1_C", "T2_C", "H1_C", "H2_C"), ("Q1_pct", "Q2_pct")
    low, high = np.zeros(2), np.full(2, 100.0)
    set_points = ((35, 32), (45, 40), (50, 50), (60, 50), (40, 45))
    logger: type[Logger] = Pi

    def __init__(self, seed: int, ambient: float = 22.0) -> None:
        super().__init__(seed)
        self.mean_ambient = self.ambient = ambient
        self.block, self.sensor = np.full(2, ambient), np.full(2, ambient)

    def observe(self) -> np.ndarray:
        return (np.r_[self.sensor, self.block] + self.random.normal(0, 0.05, 4))[: len(self.columns)]

    def step(self, action: np.ndarray) -> np.ndarray:
        power = action.clip(self.low, self.high)
        for _ in range(5):
            radiation = 5e-11 * ((self.block + 273.15) ** 4 - (self.ambient + 273.15) ** 4)
            loss = 0.010 * (self.block - self.ambient) + radiation + 0.004 * (self.block - self.block[::-1])
            self.block = self.block + _DT / 5 * (np.array([0.0100, 0.0075]) * power - loss) / 2.0
            self.sensor = self.sensor + _DT / 5 * (self.block - self.sensor) / 30.0
        self.ambient += 0.01 * (self.mean_ambient - self.ambient) + self.random.normal(0, 0.15)
        return power

    @classmethod
    def logged_set_point(cls, random: np.random.Generator) -> np.ndarray:
        first = random.uniform(30, 65)
        return np.array([first, np.clip(first + random.uniform(-14, 10), 28, 58)])

    @classmethod
    def logged(cls, episode: int, random: np.random.Generator) -> Plant:
        return cls(episode, random.uniform(19, 25))


class Partial(Thermal):
    """The heaters' own temperatures are not logged."""

    columns = Thermal.columns[:2]


class OnOff(Thermal):
    """With relays."""

    logger = Thermostat

    def step(self, action: np.ndarray) -> np.ndarray:
        return super().step(100.0 * (action >= 50))
