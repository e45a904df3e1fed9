"""The losses that several methods share. Features are [B, d], and an ensemble's predictions [E, B, d]."""

import torch
from torch import Tensor

from tdjepa_ray.networks.team import everyone


def squared_distance(prediction: Tensor, target: Tensor) -> Tensor:
    """⟨‖prediction − sg target‖²⟩ over rows and members: the vector TD loss (Eq. 9) and latent prediction."""
    return (prediction - target.detach()).square().sum(-1).mean()


def orthonormality(x: Tensor) -> Tensor:
    """R(x) = ½·⟨(xᵢᵀxⱼ)²⟩_{i≠j} − ⟨‖xᵢ‖²⟩ (Algorithm 1), from the d×d Gram matrix."""
    x = everyone(x)
    own = x.square().sum(-1)
    return _half_mean_over_pairs((x.mT @ x).square().sum(), own) - own.mean()


def measure_loss(prediction: Tensor, features: Tensor, bootstrap: Tensor, target_features: Tensor) -> Tensor:
    """Σₑ [½·⟨Δ²ᵢⱼ⟩_{i≠j} − ⟨Δᵢᵢ⟩] for Δ = prediction·featuresᵀ − bootstrap·target_featuresᵀ.

    Δ = left·rightᵀ has rank 2d, so its norm needs no B×B matrix. It is written with differences between online and
    target values, because the two large products would otherwise cancel in float32.
    """
    left = everyone(torch.cat([prediction - bootstrap, bootstrap.expand_as(prediction)], dim=-1), 1)
    right = everyone(torch.cat([features, features - target_features], dim=-1))
    own = (left * right).sum(-1)
    squares = ((left @ (right.mT @ right)) * left).sum((-2, -1))
    return (_half_mean_over_pairs(squares, own) - own.mean(-1)).sum()


def expectile_loss(error: Tensor, advantage: Tensor, expectile: Tensor) -> Tensor:
    """⟨ω·error²⟩, where ω is κ for an advantage of zero or more and 1 − κ otherwise."""
    return (torch.where(advantage >= 0, expectile, 1 - expectile) * error.square()).mean()


def _half_mean_over_pairs(sum_of_squares: Tensor, diagonal: Tensor) -> Tensor:
    count = diagonal.shape[-1]
    return (sum_of_squares - diagonal.square().sum(-1)) / (2 * count * (count - 1))
