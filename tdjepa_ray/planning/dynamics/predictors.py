"""An ensemble of one-step predictors. Each is a linear model, and a small network for what that leaves."""

import copy
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tdjepa_ray.planning.dynamics.history import History
from tdjepa_ray.planning.dynamics.networks import Ensemble, minimise
from tdjepa_ray.planning.dynamics.regression import least_squares, most_rows, usual_rows, with_ones
from tdjepa_ray.planning.dynamics.trajectories import Trajectories, spaced

MEMBERS = 4
_BATCH, _RATE, _DECAY = 256, 6e-3, 0.03
_FARTHEST = 50.0  # deviations from the mean, at which a diverging rollout is held so that it stays finite


class Predictors(nn.Module):
    """From histories [members, B, ·] and actions in [-1, 1] to the next standardised states."""

    linear: Tensor  # [members, history + action, state]
    offset: Tensor

    def __init__(self, layout: History, random: torch.Generator) -> None:
        super().__init__()
        self.layout, inputs, n = layout, layout.size + layout.action_size, layout.state_size
        self.register_buffer("linear", torch.zeros(MEMBERS, inputs, n))
        self.register_buffer("offset", torch.zeros(MEMBERS, 1, n))
        self.network = Ensemble(MEMBERS, inputs, 64 if n + layout.action_size <= 16 else 192, n, random)

    @property
    def members(self) -> int:
        return len(self.linear)

    def forward(self, history: Tensor, action: Tensor, linear: bool = False) -> Tensor:
        both = torch.cat([history, action], -1)
        state = torch.baddbmm(self.offset, both, self.linear)
        return (state if linear else state + self.network(both)).clamp(-_FARTHEST, _FARTHEST)

    def each(self, history: Tensor, action: Tensor, linear: bool = False) -> Tensor:
        """Every member's answer to the same rows [B, ·]."""
        return self(history.expand(self.members, -1, -1), action.expand(self.members, -1, -1), linear)

    def only(self, members: slice) -> Self:
        chosen = copy.deepcopy(self)
        for tensor in (*chosen.parameters(), *chosen.buffers()):
            tensor.data = tensor.data[members]
        return chosen

    @torch.no_grad()
    def fit(self, data: Trajectories, updates: int, random: torch.Generator, tell: Callable[[int], None]) -> None:
        """To single steps. Longer rollouts would be biased by the logging controller's feedback."""
        layout, rows = self.layout, data.rows(False, self.layout.rows)
        few = spaced(rows, most_rows(layout.size))
        x, y = data.features(few, layout), data.steps(few)
        weights = usual_rows(x, y)
        # Each member weighs blocks of the log in its own way, so that they disagree where the log says little.
        shares = torch.empty(MEMBERS, int(data.blocks[-1]) + 1).exponential_(generator=random)[:, data.blocks[few]]
        fits = torch.stack([least_squares(x, y, weights * (0.1 + share)) for share in shares])
        left = (y - with_ones(x) @ fits.mean(0)).square().mean(0).sqrt().float() + 1e-7
        # Lagged changes enter weakly: there are many, and most of what they say is linear.
        scale = torch.where(x.std(0) > 1e-6, 1 / x.std(0), 0)
        scale[layout.state_size + layout.action_size :] *= 0.3
        centre, fits = x.mean(0), fits.float()

        def loss(number: int) -> Tensor:
            tell(number)
            batch = rows[torch.randint(len(rows), (MEMBERS, _BATCH), generator=random)]
            features = data.features(batch, layout)
            wanted = (data.steps(batch) - torch.baddbmm(fits[:, -1:], features, fits[:, :-1])) / left
            return MEMBERS * functional.smooth_l1_loss(self.network((features - centre) * scale), wanted, beta=0.3)

        minimise(loss, self.network.parameters(), updates, _RATE, _DECAY)
        self._absorb(fits, centre, scale, left)

    def _absorb(self, fits: Tensor, centre: Tensor, scale: Tensor, left: Tensor) -> None:
        """Take the features and the scales into the weights, so that a step is a few calls."""
        layout, weights, biases = self.layout, self.network.weights, self.network.biases
        unit = torch.eye(layout.size + layout.action_size)
        to_features = layout.features(unit[:, : layout.size], unit[:, layout.size :])
        self.linear.copy_(to_features @ fits[:, :-1] + unit[:, : layout.state_size])
        self.offset.copy_(fits[:, -1:])
        biases[0].sub_((centre * scale)[None] @ weights[0])
        weights[0].copy_(to_features * scale @ weights[0])
        weights[-1].mul_(left)
        biases[-1].mul_(left)
        self.requires_grad_(False)
