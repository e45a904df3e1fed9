"""Layers that are either single, or an ensemble computed as one batched product.

An ensemble maps [B, n] or [E, B, n] to [E, B, m]. With `frozen`, a gradient passes through a layer to its input, and
none is computed for its weights.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

MEMBERS = 2
Ensemble = int  # its members. False: no ensemble. True: `MEMBERS`.
ALIGNMENT = {"cuda": 8}  # by device: tensor cores have their fast kernels only for sizes that are multiples of this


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

    def __init__(self, inputs: int, outputs: int, ensemble: Ensemble, hidden: bool = False, bias: bool = True) -> None:
        super().__init__()
        members = _members(ensemble)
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
            start = self.bias.detach() if frozen else self.bias
            start = start.unsqueeze(-2) if self.ensemble else start
        assert start is not None
        weight = self.weight.detach() if frozen else self.weight
        outputs, dtype = weight.shape[-1], self.product_dtype
        x, weight = aligned(x.to(dtype), -1), aligned(weight.to(dtype), -1, -2)
        product = torch.bmm(x.expand(len(weight), -1, -1), weight) if self.ensemble else torch.mm(x, weight)
        if product.shape[-1] != outputs:
            product = product[..., :outputs].contiguous()
        # Compiled, the sum joins the pointwise kernel that follows. `baddbmm` would first write `start` to every row.
        return product.add_(start.to(dtype))


class Norm(nn.Module):
    """Layer normalisation, in float32."""

    def __init__(self, size: int, ensemble: Ensemble) -> None:
        super().__init__()
        members = _members(ensemble)
        self.ensemble = ensemble
        self.scale = nn.Parameter(torch.ones(*members, size))
        self.shift = nn.Parameter(torch.zeros(*members, size))

    def forward(self, x: Tensor, frozen: bool = False, gain: float = 1.0) -> Tensor:
        scale, shift = gain * self.scale, gain * self.shift
        if frozen:
            scale, shift = scale.detach(), shift.detach()
        x, size = x.float(), x.shape[-1:]
        if self.ensemble:
            return torch.addcmul(shift.unsqueeze(-2), functional.layer_norm(x, size), scale.unsqueeze(-2))
        return functional.layer_norm(x, size, scale, shift)

    def squash(self, x: Tensor, frozen: bool = False) -> Tensor:
        """tanh(LN(x)), as 2·σ(2·LN(x)) − 1: torch's tanh is several times slower than its sigmoid on a CPU."""
        return self(x, frozen, gain=2.0).sigmoid_().mul(2).sub_(1)


def _members(ensemble: Ensemble) -> tuple[int, ...]:
    return (MEMBERS if ensemble is True else ensemble,) if ensemble else ()


def aligned(x: Tensor, *dims: int) -> Tensor:
    """`x` with zeros appended along the negative `dims`, up to a size that suits its device."""
    multiple = ALIGNMENT.get(x.device.type)
    if not multiple or not any(x.shape[dim] % multiple for dim in dims):
        return x
    spare = [-x.shape[dim] % multiple * (dim in dims) for dim in range(-1, min(dims) - 1, -1)]
    return functional.pad(x, [amount for after in spare for amount in (0, after)])


@torch.no_grad()
def fill_orthogonal(weight: Tensor, gain: float) -> None:
    """Draw each matrix of `weight` separately."""
    for matrix in weight.view(-1, *weight.shape[-2:]):
        nn.init.orthogonal_(matrix, gain)
