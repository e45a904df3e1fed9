"""A prompt's reward on states that were never logged."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from tdjepa_ray.networks import Standardiser
from tdjepa_ray.planning.dynamics.networks import Ensemble, minimise
from tdjepa_ray.planning.dynamics.trajectories import spaced
from tdjepa_ray.planning.imagination import Episodes

# From states arrived in, in the data's units, and the actions in [-1, 1] that led there. Any leading axes.
Score = Callable[[Tensor, Tensor], Tensor]
_UPDATES, _UPDATES_PER_LABEL, _BATCH, _WIDTH, _RATE = 1200, 4, 256, 64, 1e-2
_PROBED, _MATTERS = 2000, 0.03
_SCAN = 10  # ranges of the data, on either side of it


class FittedScore(nn.Module):
    """A network in place of a reward that is known on some rows only. It promises no more than the best of them."""

    def __init__(self, states: Tensor, actions: Tensor | None, values: Tensor, seed: int) -> None:
        super().__init__()
        random, self.reads_actions = torch.Generator().manual_seed(seed), actions is not None
        x = states if actions is None else torch.cat([states, actions], -1)
        self.standardise = Standardiser(x.shape[1])
        self.standardise.fit(x.mean(0), x.std(0, correction=0))
        self.low, self.high, self.mean = float(values.min()), float(values.max()), float(values.mean())
        self.scale = (self.high - self.low) / 4 or 1.0
        self.network = Ensemble(1, x.shape[1], _WIDTH, 1, random)
        x, y = self.standardise(x), (values.float() - self.mean) / self.scale
        # Half of each batch is drawn by how unusual the reward is, or a rare one would be averaged away.
        unusual = (y - y.median()).abs() + 1e-12
        chances = (unusual / unusual.mean() + 1).cumsum(0, dtype=torch.float64)

        def loss(_: int) -> Tensor:
            rows = torch.searchsorted(chances, chances[-1] * torch.rand(_BATCH, generator=random, dtype=torch.float64))
            return functional.smooth_l1_loss(self.network(x[rows][None]).flatten(), y[rows], beta=0.5)

        minimise(loss, self.network.parameters(), min(_UPDATES, 100 + _UPDATES_PER_LABEL * len(y)), _RATE, 0.01)
        self.requires_grad_(False)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        x = self.standardise(torch.cat([state, action], -1) if self.reads_actions else state)
        value = self.network(x.flatten(0, -2)[None]).view(state.shape[:-1])
        return (self.mean + self.scale * value).clamp(self.low, self.high)


class Objective:
    def __init__(self, reward: Score, states: Tensor, actions: Tensor, terminated: Tensor, seed: int) -> None:
        """With the run's sample, on which it is measured."""
        self.reward, self._states, self._actions, self._seed = reward, states, actions, seed
        self.logged = reward(states, actions)
        self.spread = float(self.logged.std(correction=0)) or 1.0
        self.endless = not terminated.any()
        self._ends = None if self.endless else FittedScore(states, None, terminated.float(), seed)

    @cached_property
    def smooth(self) -> Score:
        """The reward with gradients."""
        if isinstance(self.reward, FittedScore):
            return self.reward
        return FittedScore(self._states, self._actions, self.logged, self._seed)

    def alive(self, states: Tensor, actions: Tensor) -> Tensor:
        """[T, ...] for the states arrived in: the episode had not ended before."""
        if self._ends is None:
            return torch.ones(states.shape[:-1], dtype=torch.bool)
        ended = (self._ends(states, actions) > 0.5).int()
        return ended.cumsum(0) - ended == 0

    def rewards(self, episodes: Episodes) -> Tensor:
        """[T, ...], and zero once an episode has ended."""
        arrivals = episodes.states[1:], episodes.actions
        rewards = self.reward(*arrivals) if episodes.rewards is None else episodes.rewards
        return torch.where(self.alive(*arrivals) if episodes.alive is None else episodes.alive, rewards, 0)

    @cached_property
    def entries(self) -> Tensor:
        """Those of the state that the reward depends on."""
        states, actions = spaced(self._states, _PROBED), spaced(self._actions, _PROBED)
        own, other = self.reward(states, actions), states.roll(len(states) // 3, 0)
        swaps = torch.eye(states.shape[1], dtype=torch.bool)
        effects = torch.stack([(self.reward(other.where(swap, states), actions) - own).abs().mean() for swap in swaps])
        return (effects > _MATTERS * effects.max()).nonzero()[:, 0]

    def best_states(self, count: int) -> Tensor:
        return self._states[self.logged.topk(min(count, len(self.logged))).indices]

    def peak_outside(self) -> tuple[int, float] | None:
        """An entry along which the reward has its peak beyond the data, and where. "As much as possible" has none."""
        best, low, high = self.logged.argmax(), self._states.amin(0), self._states.amax(0)
        places = torch.linspace(-_SCAN, _SCAN + 1, 50 * _SCAN)
        for entry in self.entries.tolist():
            states = self._states[best].repeat(len(places), 1)
            states[:, entry] = torch.lerp(low[entry], high[entry], places)
            rewards = self.reward(states, self._actions[best].expand(len(places), -1))
            top, within = rewards.max(), rewards[(places - 0.5).abs() <= 0.55].max()
            if top - max(within, rewards[0], rewards[-1]) > 1e-3 * self.spread:
                return entry, float(states[rewards == top, entry].median())
        return None
