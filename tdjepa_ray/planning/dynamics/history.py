"""The recent states and actions that a prediction starts from, as one vector."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class History:
    """The layout [xₜ, xₜ₋₁ … xₜ₋ₖ, uₜ₋₁ … uₜ₋ₗ], for k `state_lags` and l `action_lags`."""

    state_size: int
    action_size: int
    state_lags: int = 0
    action_lags: int = 0

    @property
    def actions_at(self) -> int:
        return self.state_size * (self.state_lags + 1)

    @property
    def size(self) -> int:
        return self.actions_at + self.action_size * self.action_lags

    @property
    def rows(self) -> int:
        """How far back it reaches."""
        return max(self.state_lags, self.action_lags)

    def state(self, history: Tensor) -> Tensor:
        return history[..., : self.state_size]

    def at_rest(self, state: Tensor, action: Tensor) -> Tensor:
        """As if `action` had always held the system at `state`."""
        return torch.cat([state] * (self.state_lags + 1) + [action] * self.action_lags, -1)

    def advanced(self, history: Tensor, action: Tensor, state: Tensor) -> Tensor:
        """Once `action` has led to `state`."""
        if not self.rows:
            return state
        actions = [action, history[..., self.actions_at : -self.action_size]] if self.action_lags else []
        return torch.cat([state, history[..., : self.actions_at - self.state_size], *actions], -1)

    def changes(self, history: Tensor) -> Tensor:
        """The differences between consecutive states, then between consecutive actions. At rest all are zero."""
        n, m = self.state_size, self.action_size
        states, actions = history[..., : self.actions_at], history[..., self.actions_at :]
        return torch.cat([states[..., :-n] - states[..., n:], actions[..., :-m] - actions[..., m:]], -1)

    def features(self, history: Tensor, action: Tensor) -> Tensor:
        """The same information as [history, action], without the near-equal columns that slow learning down."""
        newest = [action - history[..., self.actions_at :][..., : self.action_size]] if self.action_lags else []
        return torch.cat([self.state(history), action, self.changes(history), *newest], -1)
