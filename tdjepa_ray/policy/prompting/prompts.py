"""What an agent can be asked, and weighted sums of that."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.policy.prompting.fit import Fit
from tdjepa_ray.policy.prompting.inference import on_sphere

KINDS = ("task", "reward", "labels", "goal", "demo")
SAY_WHAT = (
    "Say what the agent is to do: --hold, --task, --reward, --labels, --goal or --demo. "
    "In Python, give exactly one of these keywords, or z=, or a sum as mix=."
)
Mix = Sequence[Mapping[str, Any]]  # each has one of the kinds, and perhaps a weight


class Prompt(NamedTuple):
    kind: str
    value: Any
    weight: float = 1.0


class Answer(NamedTuple):
    fit: Fit
    reward: np.ndarray | None = None  # on the run's sample, if it is known there
    name: str = ""  # a task's, which decides the states that z is inferred from
    vector: np.ndarray | None = None  # otherwise, the reward as far as the agent sees it is ψᵀ·vector, with its weight
    function: Callable[[Rows], np.ndarray] | None = None  # that gave `reward`
    shown: np.ndarray | None = None  # the observations of a goal, of a demonstration, or with `labels`
    labels: np.ndarray | None = None


def prompts_of(asked: Mapping[str, Any]) -> list[Prompt]:
    """What the keywords of `agent.policy` ask for: nothing, one prompt, or the parts of a sum."""
    given = [Prompt(kind, asked[kind]) for kind in (*KINDS, "mix", "z") if asked.get(kind) is not None]
    if len(given) > 1:
        raise UserError(SAY_WHAT)
    return given if asked.get("mix") is None else _parts(asked["mix"])


def _parts(mix: Mix) -> list[Prompt]:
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


def summed(answers: Sequence[Answer], infer: Callable[[str, np.ndarray], tuple[np.ndarray, float]]) -> np.ndarray:
    """Rewards on the sample are added before z is inferred, since weighted inference is not linear in them."""
    vectors = [answer.vector for answer in answers if answer.vector is not None]
    rewards = [answer.fit.weight * answer.reward for answer in answers if answer.reward is not None]
    if rewards and not _cancel(rewards):
        z, scale = infer(answers[0].name if len(answers) == 1 else "", np.sum(rewards, axis=0))
        if not vectors:
            return z
        vectors.append(scale * z.astype(np.float64))
    if not vectors or _cancel(vectors):
        raise UserError("The weighted prompts add up to zero, so nothing tells the agent what to do. Change a weight.")
    return on_sphere(np.sum(vectors, axis=0) / np.abs(vectors).max())


def _cancel(parts: Sequence[np.ndarray]) -> bool:
    return bool(np.abs(np.sum(parts, axis=0)).max() <= 1e-5 * np.abs(parts).max())  # what is left is rounding
