"""The blocks that agents are built from."""

from tdjepa_ray.networks.blocks import Head, HeadWithConstant, Plain, Successor, TwoStream, project
from tdjepa_ray.networks.layers import MEMBERS, Affine, Layer, Norm
from tdjepa_ray.networks.preprocessing import Standardiser
from tdjepa_ray.networks.trunk import Trunk, shift

__all__ = [
    "MEMBERS",
    "Affine",
    "Head",
    "HeadWithConstant",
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
