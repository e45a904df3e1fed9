"""Rows on a device, and the draws made from them."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from tdjepa_ray.errors import UserError
from tdjepa_ray.networks.team import team
from tdjepa_ray.training.replay.fragments import Fragments


class Store:
    """Room for `size` rows. An observation is a vector, or one frame [height, width, 3], which stays uint8."""

    def __init__(self, size: int, observation_shape: tuple[int, ...], action_size: int, device: str) -> None:
        self.size, self.device = size, device
        self.columns = {
            name: torch.empty(size, *shape, dtype=dtype, device=device)
            for name, (shape, dtype) in self._kinds(observation_shape, action_size).items()
        }

    @classmethod
    def row_bytes(cls, observation_shape: tuple[int, ...], action_size: int) -> int:
        kinds = cls._kinds(observation_shape, action_size).values()
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in kinds)

    def fill(self, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        """Store `columns`, whose actions lie in [-1, 1], at the row numbers `rows`."""
        for name, values in columns.items():
            column = self.columns[name]
            given = torch.tensor(values, dtype=column.dtype, device=column.device)
            column.index_copy_(0, torch.tensor(rows, device=column.device), given)

    def take(self, name: str, rows: Tensor) -> Tensor:
        return self.columns[name].index_select(0, rows.flatten()).unflatten(0, rows.shape)

    @staticmethod
    def _kinds(observation: tuple[int, ...], action_size: int) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
        return {
            "observation": (observation, torch.float32 if len(observation) == 1 else torch.uint8),
            "action": ((action_size,), torch.float32),
            "terminated": ((), torch.bool),
            "reward": ((), torch.float32),
        }


class ReplayBuffer:
    """A `Source` of batches. Draws have fixed shapes, never leave the device and never cross an episode's border.

    Several learners run the same random stream, and each keeps its own part of every draw.
    """

    def __init__(self, store: Store, generator: torch.Generator, fragments: int, horizon: int, stack: int = 0) -> None:
        """For up to that many `fragments` of the store, and with frames, for stacks of `stack`."""
        self.store, self.generator, self.device = store, generator, generator.device
        self._horizon, self._stack = horizon, stack
        self._index = torch.zeros(4, fragments, dtype=torch.long, device=self.device)
        self._first, self._last, self._usable_through, self._skipped_before = self._index

    def draw_from(self, fragments: Fragments) -> None:
        """Their rows must be in the store. The change is in place, so that a CUDA graph of the draws stays valid."""
        # A terminal state is absorbing, so sequences may run into it. Otherwise no batch would ever hold one.
        absorbing = self.terminated(torch.tensor(fragments.last, device=self.device)).cpu().numpy()
        capacity = fragments.last - fragments.start - self._horizon + 1
        usable = np.where(absorbing, fragments.count, capacity.clip(0, fragments.count))
        if not usable.any():
            raise UserError(f"No episode has the {self._horizon} steps that the method needs. Lower its horizon.")
        through = usable.cumsum()
        index = np.stack([fragments.first, fragments.last, through, fragments.start - (through - usable)])
        spare = self._index.shape[1] - len(fragments)
        self._index.copy_(torch.tensor(np.pad(index, ((0, 0), (0, spare)), mode="edge")))

    def rows(self, count: int) -> Tensor:
        return self.rows_at(self.fractions(count // team.size))

    def fractions(self, count: int) -> Tensor:
        # float32 has too few values to reach every row of a large dataset.
        return self._own(torch.rand, count, dtype=torch.float64)

    def rows_at(self, fractions: Tensor) -> Tensor:
        """The rows that lie those fractions of the way through all that can be drawn."""
        ordinal = (fractions * self._usable_through[-1]).long()
        fragment = torch.searchsorted(self._usable_through, ordinal, right=True)
        return ordinal + self._skipped_before.index_select(0, fragment)

    def future(self, rows: Tensor, discount: Tensor) -> Tensor:
        steps = 1 + (torch.log1p(-self.uniform(len(rows))) / discount.log()).clamp_max(self.store.size).long()
        return self.ahead(rows, steps)

    def ahead(self, rows: Tensor, steps: Tensor) -> Tensor:
        return torch.minimum(rows + steps, self._border(self._last, rows))

    def observation(self, rows: Tensor) -> Tensor:
        """Frames are joined along their channels, oldest first. An episode's first stands in for those before it."""
        if not self._stack:
            return self.store.take("observation", rows)
        first = self._border(self._first, rows)
        frames = [self.store.take("observation", torch.maximum(rows - k, first)) for k in range(self._stack)]
        return torch.cat(frames[::-1], dim=-1)

    def action(self, rows: Tensor) -> Tensor:
        return self.store.take("action", rows)

    def terminated(self, rows: Tensor) -> Tensor:
        return self.store.take("terminated", rows)

    def reward(self, rows: Tensor) -> Tensor:
        return self.store.take("reward", rows)

    def normal(self, *shape: int) -> Tensor:
        return self._own(torch.randn, *shape)

    def uniform(self, *shape: int) -> Tensor:
        return self._own(torch.rand, *shape)

    def permutation(self, count: int) -> Tensor:
        return self.uniform(count).argsort()

    def partners(self, count: int) -> Tensor:
        """Rows are drawn independently, so a fixed rotation pairs them as well as a shuffle, which needs a sort."""
        return torch.arange(team.size * count, device=self.device).roll(-1)[team.rank :: team.size]

    def _own(self, draw: Callable[..., Tensor], *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return draw((team.size, *shape), dtype=dtype, generator=self.generator, device=self.device)[team.rank]

    def _border(self, borders: Tensor, rows: Tensor) -> Tensor:
        return borders.index_select(0, torch.searchsorted(self._last, rows.flatten())).view(rows.shape)
