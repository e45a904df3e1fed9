"""What an importer finds out about its input before any of it is converted."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tdjepa_ray.datasets.writer import Job


@dataclass(frozen=True)
class Source:
    kind: str
    suite: str  # whose domains such files come from
    fingerprint: str  # tells this input from another, or from itself once changed
    original_names: dict[str, str]
    sizes: dict[str, int]  # of observation, action and, if present, physics
    episodes: int
    jobs: Sequence[Job]


def fingerprint(facts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(facts)).encode()).hexdigest()[:16]
