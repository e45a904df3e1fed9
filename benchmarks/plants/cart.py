"""A 20 kg cart with momentum and drag in a hall, steered by a shaky hand. Metres and newtons, 0.1 s a step."""

import numpy as np

from benchmarks.plants.plant import Logger, Plant

_DT, _MASS, _HALL = 0.1, 20.0, np.array([10.0, 6.0])


class Operator(Logger):
    shake: np.ndarray | float = 0.0

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        self.shake = 0.7 * self.shake + self.random.normal(0, 8, 2)
        return 20 * (self.set_point - observation[:2]) - 25 * observation[2:] + self.shake


class Cart(Plant):
    """It has crashed once it has hit a wall."""

    columns, actions = ("x_m", "y_m", "vx_mps", "vy_mps"), ("Fx_N", "Fy_N")
    low, high = np.full(2, -40.0), np.full(2, 40.0)
    set_points = ((2, 2), (5, 3), (8, 4.5), (8.5, 1.5), (3, 5))
    logger, episodes, logged_steps, dwell = Operator, 100, 500, (30, 90)

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.position, self.velocity = self.logged_set_point(self.random), np.zeros(2)

    def observe(self) -> np.ndarray:
        return np.r_[self.position, self.velocity] + self.random.normal(0, 0.005, 4)

    def step(self, action: np.ndarray) -> np.ndarray:
        force = action.clip(self.low, self.high)
        drag = (6.0 + 2.0 * np.linalg.norm(self.velocity)) * self.velocity
        self.velocity = self.velocity + _DT * (force - drag) / _MASS
        moved = self.position + _DT * self.velocity
        self.position = moved.clip(0, _HALL)
        blocked = moved != self.position
        self.crashed |= bool((abs(self.velocity[blocked]) > 0.2).any())
        self.velocity[blocked] = 0
        return force

    @classmethod
    def logged_set_point(cls, random: np.random.Generator) -> np.ndarray:
        return random.uniform(0.5, _HALL - 0.5)
