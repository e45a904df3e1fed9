"""The predictors' held-out error, in the user's units."""

from typing import Any

from tdjepa_ray.planning.dynamics.model import HORIZONS, WorldModel
from tdjepa_ray.runs.config import RunConfig

_MOST_LISTED = 12
_GUESSES = ("predictors", "linear", "nothing_changes")


def accuracy(model: WorldModel, config: RunConfig) -> dict[str, Any]:
    """Root mean squares at each of `steps` ahead, as far as episodes reach. Many entries are summed up as one."""
    steps = [ahead for ahead in HORIZONS if ahead <= model.errors.shape[1]]
    errors = model.errors[:, [ahead - 1 for ahead in steps]] * model.standardise.deviation
    names, size = config.data.names("observation"), model.layout.state_size
    if config.pixels or size > _MOST_LISTED:
        errors = errors.square().mean(-1, keepdim=True).sqrt()
        names = ["the latent state" if config.pixels else f"all {size} entries"]
    return {
        "steps": steps,
        "history": model.layout.rows,
        "entries": {
            name: {"unit": config.data.source.units.get(name, "")} | dict(zip(_GUESSES, own.tolist(), strict=True))
            for name, own in zip(names, errors.unbind(-1), strict=True)
        },
    }
