"""The actor with its task fixed."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from tdjepa_ray.errors import UserError
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.runs.config import DataFacts


class Policy:
    """Maps observations [n, size], or a single one, to actions. Both are NumPy arrays in the data's own units."""

    def __init__(self, agent: Agent, data: DataFacts, z: np.ndarray, seed: int) -> None:
        """`z` is one task vector, or one for each observation."""
        self.z = z
        self._agent, self._data, self._seed = agent, data, seed
        self.reset()

    def reset(self) -> None:
        """Start over: a flow actor will draw the same noise again."""
        self._random = np.random.default_rng(self._seed)

    def __call__(self, observations: ArrayLike) -> np.ndarray:
        batch = checked_array(observations, self._data.observation_size, "observations")
        rows = batch.reshape(-1, batch.shape[-1])
        noise = self._random.standard_normal((len(rows), self._data.action_size), dtype=np.float32)
        with torch.inference_mode():
            z = torch.from_numpy(self.z).expand(len(rows), -1)
            action = self._agent.act(torch.from_numpy(rows), z, torch.from_numpy(noise))
        return self._data.to_data_units(action.numpy()).reshape(*batch.shape[:-1], self._data.action_size)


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
