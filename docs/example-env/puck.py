"""An environment of your own that draws its frames: a puck that slides on a table. And rewards for it."""

import gymnasium
import numpy as np

SIZE = 32
_CELLS = np.linspace(-1.15, 1.15, SIZE)


def near(position, spot):
    return np.exp(-np.square(position - np.array(spot)).sum(-1) / 0.1)


def left(batch):
    return near(batch["observation"][:, :2], (-0.6, 0.0))


def top(batch):
    return near(batch["observation"][:, :2], (0.0, 0.6))


def corner(batch):
    return near(batch["observation"][:, :2], (0.6, -0.6))


class Puck(gymnasium.Env):
    """The observation is position and velocity, and the action a push. Its own reward is for the centre."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(-1, 1, (4,))
        self.action_space = gymnasium.spaces.Box(-5, 5, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(-1, 1, 2), np.zeros(2)
        return self._observation(), {}

    def step(self, action):
        moved = np.clip(self.position + 0.6 * self.velocity + 0.012 * action, -1, 1)
        self.position, self.velocity = moved, moved - self.position
        return self._observation(), float(near(self.position, (0, 0))), False, False, {}

    def render(self):
        x, y = self.position
        distance = np.hypot(_CELLS[None, :] - x, _CELLS[::-1, None] - y)
        puck = np.clip((0.25 - distance) / 0.08, 0, 1)[..., None]
        table = np.stack(np.broadcast_arrays(20, 70 + 40 * _CELLS[None, :], 70 + 40 * _CELLS[:, None]), axis=-1)
        return (puck * (255, 220, 60) + (1 - puck) * table).astype(np.uint8)

    def _observation(self):
        return np.concatenate([self.position, self.velocity], dtype=np.float32)


if "Puck-v0" not in gymnasium.registry:
    gymnasium.register("Puck-v0", entry_point=Puck, max_episode_steps=100)
