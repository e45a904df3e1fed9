"""Episodes laid end to end on the learner's device, and the draws made from them."""

from collections.abc import Mapping

import numpy as np
import psutil
import torch
from torch import Tensor

from tdjepa_ray.errors import UserError


class ReplayBuffer:
    """A `Source` of batches. Draws have fixed shapes, never leave the device and never cross an episode's border."""

    def __init__(
        self,
        lengths: np.ndarray,
        observation_size: int,
        action_size: int,
        horizon: int,
        generator: torch.Generator,
    ) -> None:
        """Room for episodes of `lengths` transitions each, on the generator's device."""
        self.generator, self.device = generator, generator.device
        self._horizon = horizon
        self.size = int(np.sum(lengths + 1))
        self._check_room(self.size * (4 * (observation_size + action_size + 1) + 1))
        self._lengths = self._tensor(lengths)
        self._last_row = (self._lengths + 1).cumsum(0) - 1
        self._columns = {
            "observation": torch.empty(self.size, observation_size, device=self.device),
            "action": torch.empty(self.size, action_size, device=self.device),
            "terminated": torch.empty(self.size, dtype=torch.bool, device=self.device),
            "reward": torch.empty(self.size, device=self.device),
        }

    def fill(self, first_row: int, columns: Mapping[str, np.ndarray]) -> None:
        """Store consecutive rows, with actions in [-1, 1]."""
        for name, values in columns.items():
            self._columns[name][first_row : first_row + len(values)] = self._tensor(values)

    def seal(self) -> None:
        """Once every row is in, work out which of them can be drawn."""
        # A terminal state is absorbing, so sequences may run into it. Otherwise no batch would ever hold one.
        absorbing = self.terminated(self._last_row)
        usable = torch.where(absorbing, self._lengths, (self._lengths - self._horizon + 1).clamp_min(0))
        if not usable.any():
            raise UserError(f"No episode has the {self._horizon} steps that the method needs. Lower its horizon.")
        self._usable_through = usable.cumsum(0)
        self._skipped_before = (self._last_row - self._lengths) - (self._usable_through - usable)

    def rows(self, count: int) -> Tensor:
        # float32 has too few values to reach every row of a large dataset.
        fraction = torch.rand(count, dtype=torch.float64, generator=self.generator, device=self.device)
        ordinal = (fraction * self._usable_through[-1]).long()
        episode = torch.searchsorted(self._usable_through, ordinal, right=True)
        return ordinal + self._skipped_before.index_select(0, episode)

    def future(self, rows: Tensor, discount: Tensor) -> Tensor:
        steps = 1 + (torch.log1p(-self.uniform(len(rows))) / discount.log()).clamp_max(self.size).long()
        return self.ahead(rows, steps)

    def ahead(self, rows: Tensor, steps: Tensor) -> Tensor:
        last = self._last_row.index_select(0, torch.searchsorted(self._last_row, rows))
        return torch.minimum(rows + steps, last)

    def observation(self, rows: Tensor) -> Tensor:
        return self._take("observation", rows)

    def action(self, rows: Tensor) -> Tensor:
        return self._take("action", rows)

    def terminated(self, rows: Tensor) -> Tensor:
        return self._take("terminated", rows)

    def reward(self, rows: Tensor) -> Tensor:
        return self._take("reward", rows)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def permutation(self, count: int) -> Tensor:
        return self.uniform(count).argsort()

    def _take(self, name: str, rows: Tensor) -> Tensor:
        return self._columns[name].index_select(0, rows.flatten()).unflatten(0, rows.shape)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.device)

    def _check_room(self, needed: int) -> None:
        on_gpu = self.device.type == "cuda"
        free = torch.cuda.mem_get_info(self.device)[0] if on_gpu else psutil.virtual_memory().available
        if needed > free:
            raise UserError(
                f"The data needs {needed / 1e9:.1f} GB on the learner's {'GPU' if on_gpu else 'machine'}, which has "
                f"{free / 1e9:.1f} GB free. Train on fewer episodes with --episodes N."
            )
