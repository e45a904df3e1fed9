"""The blocks that agents are built from."""

from tdjepa_ray.networks.blocks import Head, Plain, Successor, TwoStream, project
from tdjepa_ray.networks.layers import MEMBERS, Affine, Layer, Norm
from tdjepa_ray.networks.preprocessing import Standardiser
from tdjepa_ray.networks.trunk import Trunk, shift

__all__ = [
    "MEMBERS",
    "Affine",
    "Head",
    "Layer",
    "Norm",
    "Plain",
    "Standardiser",
    "Successor",
    "Trunk",
    "TwoStream",
    "project",
    "shift",
]
