"""`tdjepa data info`, and how far stored steps are from the simulator's."""

from typing import Any

import numpy as np

from tdjepa_ray import domains
from tdjepa_ray.api.data.writing import summary
from tdjepa_ray.collection.replay import step_errors
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.storage import Where

_DRIFT_SHARDS = 3
_DRIFT_STEPS = 210


def info(data: Where) -> dict[str, Any]:
    """What a dataset holds."""
    return summary(Dataset.open(data))


def drift(dataset: Dataset) -> dict[str, Any] | None:
    """How far a sample of stored steps ends from today's simulator. None without `physics` of a built-in domain.

    `median` and `largest` are of each step's worst entry, over those of the `steps` that have not `diverged`.
    """
    manifest = dataset.manifest
    domain = domains.DOMAINS.get(manifest.source.domain or "")
    if domain is None or "physics" not in manifest.columns:
        return None
    shards, random, parts = spread(len(manifest.shards), _DRIFT_SHARDS), np.random.default_rng(0), []
    for rows in map(dataset.read, shards):
        left = random.permutation(np.flatnonzero(rows["step"][1:]))[: _DRIFT_STEPS // len(shards)]
        parts.append((rows["physics"][left], rows["action"][left], rows["physics"][left + 1]))
    errors = step_errors(domain, *map(np.concatenate, zip(*parts, strict=True)))
    stable = errors[~np.isnan(errors)]
    return {
        "steps": len(errors),
        "diverged": len(errors) - len(stable),
        "median": float(np.median(stable)) if len(stable) else None,
        "largest": float(stable.max()) if len(stable) else None,
    }


def spread(count: int, most: int) -> list[int]:
    """Up to `most` of the numbers below `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
