"""Unstable: a self-balancing scooter that is sent to places on a floor of unknown slope. 0.04 s a step."""

import numpy as np

from benchmarks.plants.plant import Logger, Plant

_DT, _BASE, _BODY, _LENGTH, _G = 0.04, 6.0, 3.0, 0.6, 9.81


class Balancer(Logger):
    def __call__(self, observation: np.ndarray) -> np.ndarray:
        position, speed, lean, rate = observation
        error = np.clip(position - self.set_point, -1, 1)
        return 9 * error + 16 * speed + 190 * lean + 45 * rate + self.random.normal(0, 1.5)


class Scooter(Plant):
    """It has crashed once it has fallen over, which takes about a second without control."""

    columns, actions = ("position_m", "speed_mps", "lean_rad", "lean_rate_radps"), ("force_N",)
    low, high = np.full(1, -60.0), np.full(1, 60.0)
    set_points = ((-1.5,), (-0.6,), (0.2,), (0.9,), (1.6,))
    logger, episodes, logged_steps, dwell = Balancer, 100, 500, (80, 200)

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.state = np.array([self.random.uniform(-1.5, 1.5), 0, self.random.normal(0, 0.02), 0])
        self.slope = self.random.normal(0, 0.6)  # as a force

    def observe(self) -> np.ndarray:
        return self.state + self.random.normal(0, [0.001, 0.004, 0.0005, 0.004])

    def step(self, action: np.ndarray) -> np.ndarray:
        force = action.clip(self.low, self.high)
        for _ in range(0 if self.crashed else 4):
            _, speed, lean, rate = self.state
            push = force[0] + self.slope - 1.5 * speed + _BODY * np.sin(lean) * (_LENGTH * rate**2 - _G * np.cos(lean))
            forwards = push / (_BASE + _BODY * np.sin(lean) ** 2)
            self.state[[1, 3]] += (
                _DT / 4 * np.array([forwards, (_G * np.sin(lean) - forwards * np.cos(lean)) / _LENGTH])
            )
            self.state[[0, 2]] += _DT / 4 * self.state[[1, 3]]
        self.crashed |= bool(abs(self.state[2]) > 1)
        return force

    @classmethod
    def logged_set_point(cls, random: np.random.Generator) -> np.ndarray:
        return random.uniform(-2, 2, 1)
