"""What an agent can be asked, and weighted sums of that."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.policy.fit import Fit
from tdjepa_ray.policy.inference import on_sphere

KINDS = ("task", "reward", "labels", "goal", "demo")
Mix = Sequence[Mapping[str, Any]]  # each has one of the kinds, and perhaps a weight


class Prompt(NamedTuple):
    kind: str
    value: Any
    weight: float = 1.0


class Answer(NamedTuple):
    z: np.ndarray
    scale: float  # the reward, as far as the agent sees it, is scale · ψᵀz
    fit: Fit


def parts_of(mix: Mix) -> list[Prompt]:
    if not (isinstance(mix, Sequence) and mix and all(isinstance(part, Mapping) for part in mix)):
        raise UserError('mix= must be a list of parts, such as [{"task": "run"}, {"goal": state, "weight": 0.5}].')
    return [_part(part) for part in mix]


def _part(part: Mapping[str, Any]) -> Prompt:
    kinds, weight = [key for key in part if key != "weight"], part.get("weight", 1.0)
    for kind in kinds:
        if kind not in KINDS:
            raise unknown("kind of prompt", str(kind), KINDS)
    if len(kinds) != 1:
        raise UserError(f"Each part of a mix has exactly one of {', '.join(KINDS)}, but one has {len(kinds)}.")
    if not isinstance(weight, Real) or not math.isfinite(weight):
        raise UserError(f"The weight {weight!r} of a {kinds[0]} is not valid: it must be a finite number.")
    return Prompt(kinds[0], part[kinds[0]], float(weight))


def summed(answers: Sequence[Answer]) -> np.ndarray:
    """z is linear in the reward, so this is the z of the weighted sum of the rewards."""
    factors = np.array([answer.fit.weight * answer.scale for answer in answers])
    z = factors / (np.abs(factors).max() or 1) @ np.stack([answer.z for answer in answers])
    if np.abs(z).max() < 1e-5:  # each z has entries near 1, so this is their rounding
        raise UserError("The weighted prompts add up to zero, so nothing tells the agent what to do. Change a weight.")
    return on_sphere(z)
