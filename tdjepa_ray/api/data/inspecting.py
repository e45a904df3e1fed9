"""`tdjepa data info`, and how far stored steps are from the simulator's."""

import hashlib
from typing import Any

import numpy as np

from tdjepa_ray import domains
from tdjepa_ray.api.data.writing import summary
from tdjepa_ray.checkup.checks import Checkup, spread
from tdjepa_ray.collection.replay import step_errors
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location, Where, cache_folder

_DRIFT_SHARDS = 3
_DRIFT_STEPS = 210


def info(data: Where, *, picture: Where | None = None) -> dict[str, Any]:
    """What a dataset holds, and what may be wrong with it. The `picture` goes into the cache unless it is named."""
    from tdjepa_ray.checkup.overview import is_overview, overview

    dataset = Dataset.open(data)
    mark = hashlib.sha256(str(dataset.folder).encode()).hexdigest()[:8]
    file = cache_folder() / f"pictures/{dataset.folder.name}-{mark}.png" if picture is None else Location.of(picture)
    if not file.name.lower().endswith(".png"):
        raise UserError(f"--picture {file} must end in .png.")
    if file.exists() and not is_overview(file):
        raise UserError(f"{file} exists, and `data info` did not draw it. Name another file with --picture.")
    checkup = Checkup.of(dataset)
    facts = checkup.facts()
    try:
        file.write(overview(checkup, sampled=facts["sample"] is not None))
    except UserError as error:
        raise UserError(f"{error} Name another file with --picture.") from None
    return summary(dataset) | facts | {"picture": str(file)}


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
