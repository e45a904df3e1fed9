"""Layers that are either single, or an ensemble computed as one batched product.

An ensemble maps [B, n] or [E, B, n] to [E, B, m]. With `frozen`, a gradient passes through a layer to its input, and
none is computed for its weights.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

MEMBERS = 2


class Layer(nn.Module):
    """A module whose weights are drawn apart from its construction, so that loading an agent draws none."""

    # Set to bf16 for mixed precision. Layers that are not `hidden` stay in float32.
    product_dtype = torch.float32
    hidden = False

    def initialise(self) -> None:
        raise NotImplementedError


class Affine(Layer):
    """x·W + b. A layer is `hidden` if it neither reads a network's input nor gives its output.

    W is stored as [in, out], the layout in which a batched product returns its gradient.
    """

    def __init__(self, inputs: int, outputs: int, ensemble: bool, hidden: bool = False, bias: bool = True) -> None:
        super().__init__()
        members = (MEMBERS,) if ensemble else ()
        self.ensemble, self.hidden = ensemble, hidden
        self.weight = nn.Parameter(torch.zeros(*members, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(*members, outputs)) if bias else None

    def initialise(self) -> None:
        fill_orthogonal(self.weight, self.gain)

    @property
    def gain(self) -> float:
        return math.sqrt(2) if self.ensemble else 1.0

    def forward(self, x: Tensor, frozen: bool = False, start: Tensor | None = None) -> Tensor:
        """A layer without a bias adds its product to `start` instead."""
        if self.bias is not None:
            start = (self.bias.detach() if frozen else self.bias).unsqueeze(-2)
        assert start is not None
        weight = self.weight.detach() if frozen else self.weight
        x, weight, start = x.to(self.product_dtype), weight.to(self.product_dtype), start.to(self.product_dtype)
        if self.ensemble:
            return torch.baddbmm(start, x.expand(MEMBERS, -1, -1), weight)
        return torch.addmm(start, x, weight)


class Norm(nn.Module):
    """Layer normalisation, in float32."""

    def __init__(self, size: int, ensemble: bool) -> None:
        super().__init__()
        members = (MEMBERS,) if ensemble else ()
        self.ensemble = ensemble
        self.scale = nn.Parameter(torch.ones(*members, size))
        self.shift = nn.Parameter(torch.zeros(*members, size))

    def forward(self, x: Tensor, frozen: bool = False, gain: float = 1.0) -> Tensor:
        scale, shift = gain * self.scale, gain * self.shift
        if frozen:
            scale, shift = scale.detach(), shift.detach()
        x, size = x.float(), x.shape[-1:]
        if self.ensemble:
            members = zip(x.unbind(), scale.unbind(), shift.unbind(), strict=True)
            return torch.stack([functional.layer_norm(rows, size, a, b) for rows, a, b in members])
        return functional.layer_norm(x, size, scale, shift)

    def squash(self, x: Tensor, frozen: bool = False) -> Tensor:
        """tanh(LN(x)), as 2·σ(2·LN(x)) − 1: torch's tanh is several times slower than its sigmoid on a CPU."""
        return self(x, frozen, gain=2.0).sigmoid_().mul(2).sub_(1)


@torch.no_grad()
def fill_orthogonal(weight: Tensor, gain: float) -> None:
    """Draw each matrix of `weight` separately."""
    for matrix in weight.view(-1, *weight.shape[-2:]):
        nn.init.orthogonal_(matrix, gain)
