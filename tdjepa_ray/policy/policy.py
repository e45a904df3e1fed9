"""A control law with its task fixed, for NumPy arrays."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tdjepa_ray.errors import UserError
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.planning.feedback import Feedback
from tdjepa_ray.planning.forecast import Forecast
from tdjepa_ray.policy.forecasting import Purpose
from tdjepa_ray.policy.prompting.fit import Fit


class Policy:
    """Maps a batch of observations, or a single one, to actions. Both are NumPy arrays in the data's own units.

    From pixels, an observation is the newest uint8 frame [height, width, 3], and the policy remembers those before it.
    """

    def __init__(
        self, network: Agent, feedback: Feedback, z: np.ndarray, seed: int, purpose: Purpose | None = None
    ) -> None:
        """`z` is one task vector, or one for each observation."""
        self.network, self.feedback, self.z, self.seed = network, feedback, z, seed
        self.kind, self.purpose = feedback.law.kind, purpose
        self.held, self.target = (purpose.demands.held, purpose.demands.target) if purpose else ([], None)
        self.fits: list[Fit] = []  # one for each part of the prompt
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
    def forecast(self) -> Forecast | None:
        """What it will do in closed loop. None if the run has neither a simulator nor predictors."""
        return self._judged[0]

    @property
    def warnings(self) -> list[str]:
        """Reasons not to deploy it. With any, it is exported only by force."""
        return self._judged[1]

    @cached_property
    def _judged(self) -> tuple[Forecast | None, list[str]]:
        return self.purpose.judge(self.feedback) if self.purpose else (None, [])

    def reset(self) -> None:
        """Start new episodes: the memory and earlier frames are forgotten, and the same noise will be drawn again."""
        self._random = np.random.default_rng(self.seed)
        self._frames: list[np.ndarray] = []
        self._memory: Tensor | None = None

    def __call__(self, observations: ArrayLike, target: ArrayLike | None = None) -> np.ndarray:
        """`target` holds the set-points, for all observations or for each. By default they are the prompt's."""
        network, feedback, size = self.network, self.feedback, self.feedback.actuators.size
        if network.frame_shape is None:
            batch = checked_array(observations, network.observation_size, "observations")
            leading = batch.shape[:-1]
        else:
            batch = self._stacked(np.array(observations), (*network.frame_shape, 3))
            leading = batch.shape[:-3]
        rows = torch.from_numpy(batch.reshape(-1, *batch.shape[len(leading) :]))
        aim, memory = self._aim(target, leading), self._remembered(len(rows))
        noise = torch.from_numpy(self._random.standard_normal((len(rows), size), dtype=np.float32))
        with torch.inference_mode():
            action, self._memory = feedback(network.latent(rows) if network.frame_shape else rows, aim, noise, memory)
            return feedback.actuators.raw(action).numpy().reshape(*leading, size)

    def _aim(self, target: ArrayLike | None, leading: tuple[int, ...]) -> Tensor:
        if not self.held:
            if target is not None:
                raise UserError("This policy holds nothing, so it takes no target. Make one with hold=.")
            return torch.zeros(0)
        if (target := self.target if target is None else target) is None:
            raise UserError("This policy was given no set-point. Call it as policy(observation, target=…).")
        values = checked_array(np.atleast_1d(target), len(self.held), "target")
        if values.shape[:-1] not in ((), (1,), leading):
            raise UserError(f"The target's shape is {list(values.shape)}. Give one, or one for each observation.")
        return torch.from_numpy(values).reshape(-1, len(self.held))

    def _remembered(self, count: int) -> Tensor:
        if self._memory is None or not self.feedback.memory_size:
            return torch.zeros(count, self.feedback.memory_size)
        if len(self._memory) != count:
            raise UserError(
                f"This policy remembers {len(self._memory)} episodes, and is now given {count} observations. "
                "Call reset() before new episodes."
            )
        return self._memory

    def _stacked(self, frames: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if frames.shape[-3:] != shape or frames.dtype != np.uint8:
            raise UserError(f"The frames are {frames.dtype}{list(frames.shape)}, but each must be uint8{list(shape)}.")
        earlier = self._frames or [frames] * self.network.settings.frame_stack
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
