"""The actor with its task fixed."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from tdjepa_ray.datasets.actions import Bounds
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.policy.controller import Controller
from tdjepa_ray.policy.fit import Fit


class Policy:
    """Maps a batch of observations, or a single one, to actions. Both are NumPy arrays in the data's own units.

    From pixels, an observation is the newest uint8 frame [height, width, 3], and the policy remembers those before it.
    """

    def __init__(self, agent: Agent, bounds: Bounds, z: np.ndarray, seed: int) -> None:
        """`z` is one task vector, or one for each observation."""
        self.z, self.seed = z, seed
        self.fits: list[Fit] = []  # one for each part of the prompt
        self._agent, self.controller = agent, Controller(agent, bounds)
        self.reset()

    @property
    def r_squared(self) -> float | None:
        """How well the features express the prompt's reward, on held-out states. Of a sum, its weakest part's."""
        return min((fit.r_squared for fit in self.fits), default=None)

    @property
    def rewarded(self) -> int | None:
        """How many samples the prompt rewards. Of a sum, its rarest part does."""
        return min((fit.rewarded for fit in self.fits), default=None)

    @property
    def warnings(self) -> list[str]:
        """Reasons not to trust this policy."""
        return [fit.warning for fit in self.fits if fit.warning]

    def reset(self) -> None:
        """Start new episodes: earlier frames are forgotten, and a flow actor will draw the same noise again."""
        self._random = np.random.default_rng(self.seed)
        self._frames: list[np.ndarray] = []

    def __call__(self, observations: ArrayLike) -> np.ndarray:
        agent = self._agent
        if agent.frame_shape is None:
            batch = checked_array(observations, agent.observation_size, "observations")
            leading = batch.shape[:-1]
        else:
            batch = self._stacked(np.array(observations), (*agent.frame_shape, 3))
            leading = batch.shape[:-3]
        rows = batch.reshape(-1, *batch.shape[len(leading) :])
        noise = self._random.standard_normal((len(rows), agent.action_size), dtype=np.float32)
        with torch.inference_mode():
            action = self.controller(*map(torch.from_numpy, (rows, self.z, noise)))
        return action.numpy().reshape(*leading, agent.action_size)

    def _stacked(self, frames: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if frames.shape[-3:] != shape or frames.dtype != np.uint8:
            raise UserError(f"The frames are {frames.dtype}{list(frames.shape)}, but each must be uint8{list(shape)}.")
        earlier = self._frames or [frames] * self._agent.settings.frame_stack
        if earlier[0].shape != frames.shape:
            raise UserError(
                f"The frames are {list(frames.shape)}, and those before were {list(earlier[0].shape)}. "
                "Call reset() before new episodes."
            )
        self._frames = [*earlier[1:], frames]
        return np.concatenate(self._frames, axis=-1)


def checked_array(values: ArrayLike, size: int, name: str) -> np.ndarray:
    """A new float32 array of finite vectors of `size`."""
    try:
        array = np.array(values, dtype=np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise UserError(f"The {name} must be an array of numbers: {error}.") from None
    if array.shape[-1:] != (size,):
        raise UserError(f"The shape of the {name} is {list(array.shape)}, but its last axis must have {size} entries.")
    if not np.isfinite(array).all():
        raise UserError(f"There is NaN or infinity in the {name}, at {np.argwhere(~np.isfinite(array))[0].tolist()}.")
    return array
