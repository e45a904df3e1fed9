"""Small networks side by side, and the loop that fits them."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adamw import adamw

_WARM_UP = 0.05


class Ensemble(nn.Module):
    """Two hidden layers each, from [members, B, inputs] to [members, B, outputs]. They begin by giving zero."""

    def __init__(self, members: int, inputs: int, width: int, outputs: int, random: torch.Generator) -> None:
        super().__init__()
        shapes = list(pairwise((inputs, width, width, outputs)))
        drawn = [torch.randn(members, *shape, generator=random) / math.sqrt(shape[0]) for shape in shapes]
        self.weights = nn.ParameterList([*drawn[:-1], torch.zeros_like(drawn[-1])])
        self.biases = nn.ParameterList([torch.zeros(members, 1, size) for _, size in shapes])

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = zip(self.biases, self.weights, strict=True)
        for bias, weight in hidden:
            x = functional.silu(torch.baddbmm(bias, x, weight))
        return torch.baddbmm(last[0], x, last[1])


def minimise(
    loss: Callable[[int], Tensor], parameters: Iterable[Tensor], updates: int, rate: float, decay: float = 0.0
) -> None:
    """AdamW on the `loss` of each update's number, with clipped gradients and a rate that rises and then falls to zero.

    torch's functional form, since its optimiser classes take seconds to import.
    """
    weights = list(parameters)
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counts = [torch.tensor(0.0) for _ in weights]
    options = {"beta1": 0.9, "beta2": 0.99, "weight_decay": decay, "eps": 1e-8, "amsgrad": False, "maximize": False}
    for number in range(updates):
        with torch.enable_grad():
            gradients = list(torch.autograd.grad(loss(number), weights))
        norm = float(nn.utils.get_total_norm(gradients))
        if math.isfinite(norm):
            done = (number + 0.5) / updates
            now = rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            gradients = [gradient.contiguous() / max(norm, 1.0) for gradient in gradients]
            with torch.no_grad():
                adamw(weights, gradients, means, squares, [], counts, fused=True, lr=now, **options)  # type: ignore[arg-type]
