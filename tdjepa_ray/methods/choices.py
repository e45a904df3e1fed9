"""Discrete actions as networks read them: one-hot, so that no order among the choices is implied."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

ActionShape = int | tuple[tuple[float, ...], ...]  # a size, or each entry's levels in [-1, 1], if it has any


class Choices(nn.Module):
    """An action has `entries`. Encoded it has `size`: first its `continuous` entries, then a one-hot for each other."""

    levels: Tensor  # of each one-hot column
    owners: Tensor  # the entry of each encoded column
    order: Tensor  # where each entry lies, when the continuous ones come first

    def __init__(self, shape: ActionShape) -> None:
        super().__init__()
        entries = [()] * shape if isinstance(shape, int) else shape
        order = sorted(range(len(entries)), key=lambda k: bool(entries[k]))
        self.counts = [len(levels) for levels in entries if levels]
        self.entries, self.continuous = len(entries), len(entries) - len(self.counts)
        self.size = self.continuous + sum(self.counts)
        for name, values in {
            "levels": torch.tensor([level for levels in entries for level in levels], dtype=torch.float32),
            "owners": torch.tensor([k for k in order for _ in entries[k] or [0]], dtype=torch.long),
            "order": torch.tensor([order.index(k) for k in range(len(entries))], dtype=torch.long),
        }.items():
            self.register_buffer(name, values, persistent=False)

    def split(self, encoded: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The continuous part, and the columns of each discrete entry."""
        if not self.counts:
            return encoded, []
        continuous, *blocks = encoded.split([self.continuous, *self.counts], -1)
        return continuous, blocks

    def encode(self, action: Tensor) -> Tensor:
        """A discrete entry becomes its nearest level."""
        if not self.counts:
            return action
        continuous, blocks = self.split(action.index_select(-1, self.owners.to(action.device)))
        levels = self.levels.to(action.device).split(self.counts)
        return self.joined(continuous, [-(block - own).abs() for block, own in zip(blocks, levels, strict=True)])

    def decode(self, encoded: Tensor) -> Tensor:
        if not self.counts:
            return encoded
        continuous, blocks = self.split(encoded)
        levels = self.levels.split(self.counts)
        chosen = [(block * own).sum(-1, keepdim=True) for block, own in zip(blocks, levels, strict=True)]
        return torch.cat([continuous, *chosen], -1).index_select(-1, self.order)

    def joined(self, continuous: Tensor, scores: Sequence[Tensor]) -> Tensor:
        """The encoded action that takes the highest score of each discrete entry."""
        if not scores:
            return continuous
        hot = [each.argmax(-1, keepdim=True) == torch.arange(each.shape[-1], device=each.device) for each in scores]
        return torch.cat([continuous, *(each.to(continuous.dtype) for each in hot)], -1)

    @torch.no_grad()
    def advantages(self, encoded: Tensor, q: Tensor, value: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """[B, choices] for each discrete entry: what Q gains on `q` where that entry alone is changed."""
        continuous, blocks = self.split(encoded)
        advantages = []
        for k, block in enumerate(blocks):
            advantage = torch.zeros_like(block)
            for other in (block.roll(turn, -1) for turn in range(1, block.shape[-1])):
                changed = torch.cat([continuous, *blocks[:k], other, *blocks[k + 1 :]], -1)
                advantage = advantage + other * (value(changed) - q).mean(0)[:, None]
            advantages.append(advantage)
        return advantages
