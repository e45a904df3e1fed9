"""The networks of the paper's appendix, by width w and depth L."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tdjepa_ray.networks.layers import MEMBERS, Affine, Ensemble, Layer, Norm, fill_orthogonal


def project(x: Tensor) -> Tensor:
    """Π: each row onto the sphere of radius √dim."""
    return x * (math.sqrt(x.shape[-1]) / torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp_min(1e-12))


def _chain(
    sizes: Sequence[int], ensemble: Ensemble, reads_input: bool = True, gives_output: bool = True
) -> nn.ModuleList:
    """Affine layers through `sizes`. Those at a network's edge are not hidden, and so keep their precision."""
    edges = {0} if reads_input else set()
    edges |= {len(sizes) - 2} if gives_output else set()
    return nn.ModuleList(Affine(*pair, ensemble, hidden=k not in edges) for k, pair in enumerate(pairwise(sizes)))


class Head(nn.Module):
    """Lin(w), LN, tanh, [Lin(w), ReLU]×(L−1), Lin(n), Π. With L = 0 it is Lin(n), Π."""

    def __init__(
        self, inputs: int, width: int, depth: int, outputs: int, ensemble: Ensemble = False, projected: bool = True
    ) -> None:
        super().__init__()
        self.projected = projected
        self.layers = _chain([inputs, *[width] * depth, outputs], ensemble)
        self.norm = Norm(width, ensemble) if depth else None

    def forward(self, x: Tensor) -> Tensor:
        *inner, last = self.layers
        for k, layer in enumerate(inner):
            x = self.norm.squash(layer(x)) if k == 0 and self.norm is not None else layer(x).relu_()
        return project(last(x)) if self.projected else last(x)


class HeadWithConstant(Head):
    """A head whose last output is always 1. The outputs still lie on the sphere of radius √n."""

    def __init__(self, inputs: int, width: int, depth: int, outputs: int) -> None:
        super().__init__(inputs, width, depth, outputs - 1)

    def forward(self, x: Tensor) -> Tensor:
        return functional.pad(super().forward(x), (0, 1), value=1.0)


class Plain(nn.Module):
    """[Lin(w), activation]×L, Lin(n). With `normed`, an LN that members share follows each activation."""

    def __init__(
        self,
        inputs: int,
        width: int,
        depth: int,
        outputs: int,
        ensemble: Ensemble = False,
        activation: Callable[[Tensor], Tensor] = functional.relu,
        normed: bool = False,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.layers = _chain([inputs, *[width] * depth, outputs], ensemble)
        self.norms = nn.ModuleList(Norm(width, ensemble=False) for _ in range(depth if normed else 0))

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        *inner, last = self.layers
        for k, layer in enumerate(inner):
            x = self.activation(layer(x, frozen))
            x = self.norms[k](x, frozen) if self.norms else x
        return last(x, frozen)


class Embed(nn.Module):
    """Lin(w), LN, tanh, Lin(w/2), ReLU."""

    def __init__(self, inputs: int, width: int, ensemble: Ensemble) -> None:
        super().__init__()
        self.layers = _chain([inputs, width, width // 2], ensemble, gives_output=False)
        self.norm = Norm(width, ensemble)

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        return self.layers[1](self.norm.squash(self.layers[0](x, frozen), frozen), frozen).relu_()


class Join(Layer):
    """One affine layer on p ‖ q, kept as two halves so that the half for q can be computed once and used twice."""

    def __init__(self, half: int, outputs: int, ensemble: Ensemble, hidden: bool) -> None:
        super().__init__()
        self.p = Affine(half, outputs, ensemble, hidden, bias=False)
        self.q = Affine(half, outputs, ensemble, hidden)

    @torch.no_grad()
    def initialise(self) -> None:
        whole = torch.cat([self.p.weight, self.q.weight], dim=-2)
        fill_orthogonal(whole, self.p.gain)
        for half, values in zip((self.p, self.q), whole.chunk(2, dim=-2), strict=True):
            half.weight.copy_(values)


class TwoStream(nn.Module):
    """Embed(p) ‖ Embed(q), [Lin(w), ReLU]×L, Lin(n)."""

    def __init__(self, p: int, q: int, width: int, depth: int, outputs: int, ensemble: Ensemble = False) -> None:
        super().__init__()
        sizes = [*[width] * depth, outputs]
        self.embed_p = Embed(p, width, ensemble)
        self.embed_q = Embed(q, width, ensemble)
        self.join = Join(width // 2, sizes[0], ensemble, hidden=depth > 0)
        self.body = _chain(sizes, ensemble, reads_input=False)

    def forward(self, p: Tensor, q: Tensor) -> Tensor:
        return self.finish(p, self.context(q))

    @property
    def output_bias(self) -> Tensor:
        bias = [self.join.q, *self.body][-1].bias
        assert isinstance(bias, Tensor)
        return bias

    def context(self, q: Tensor) -> Tensor:
        """All of the computation that depends on q alone."""
        return self.join.q(self.embed_q(q))

    def finish(self, p: Tensor, context: Tensor, frozen: bool = False) -> Tensor:
        x = self.join.p(self.embed_p(p, frozen), frozen, start=context)
        for layer in self.body:
            x = layer(x.relu_(), frozen)
        return x


class Successor(TwoStream):
    """T(x, a, z), an ensemble with p = x ‖ a and q = x ‖ z."""

    def __init__(
        self, features: int, actions: int, tasks: int, width: int, depth: int, outputs: int, members: int = MEMBERS
    ) -> None:
        super().__init__(features + actions, features + tasks, width, depth, outputs, members)

    def forward(self, x: Tensor, action: Tensor, z: Tensor) -> Tensor:  # type: ignore[override]
        return self.predict(x, action, self.task_context(x, z))

    def task_context(self, x: Tensor, z: Tensor) -> Tensor:
        return self.context(torch.cat([x, z], dim=-1))

    def predict(self, x: Tensor, action: Tensor, context: Tensor, frozen: bool = False) -> Tensor:
        return self.finish(torch.cat([x, action], dim=-1), context, frozen)
