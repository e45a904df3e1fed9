"""Measures what the defaults depend on, from a few of a dataset's shards."""

import numpy as np

from tdjepa_ray.config.traits import Traits
from tdjepa_ray.datasets.actions import Bounds, to_unit_range
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.rows import Rows

_SHARDS = 3
_ROWS_PER_SHARD = 10_000
_LAGS = (1, 2, 3, 4, 6, 8, 11, 16)
_known: dict[str, Traits] = {}  # a sweep asks once for each trial


def traits_of(dataset: Dataset) -> Traits:
    manifest = dataset.manifest
    key = f"{manifest.content_hash} {manifest.action_low} {manifest.action_high}"
    if key not in _known:
        shards = [dataset.read(k) for k in np.unique(np.linspace(0, len(manifest.shards) - 1, _SHARDS, dtype=int))]
        has_states = "observation" in manifest.columns
        _known[key] = Traits(
            transitions=manifest.transitions,
            width=len(manifest.action_low) + manifest.columns["observation"].shape[0] if has_states else None,
            action_spread=action_spread(shards, (manifest.action_low, manifest.action_high)),
            half_life=half_life(shards) if has_states else None,
            episode_length=manifest.transitions / manifest.episodes,
            terminal=any(rows["terminated"].any() for rows in shards),
            actions=len(manifest.action_low),
        )
    return _known[key]


def action_spread(shards: list[Rows], bounds: Bounds) -> float:
    """The deviation of actions in [-1, 1] around a linear function of the state, as a mean over those that vary."""
    left = [_followed(rows, 1) for rows in shards]
    actions = np.concatenate([rows["action"][each] for rows, each in zip(shards, left, strict=True)])
    actions = to_unit_range(actions, bounds)[:, np.less(*bounds)]
    if not actions.size:
        return 0.0
    inputs = _states(shards, left) if "observation" in shards[0] else np.zeros((len(actions), 1))
    inputs, actions = inputs - inputs.mean(0), actions - actions.mean(0)
    inputs /= np.abs(inputs).max(0).clip(min=1e-30)
    weights, _, rank, _ = np.linalg.lstsq(inputs, actions)
    squares = np.square(actions - inputs @ weights).sum(0)
    return float(np.sqrt(squares / max(len(actions) - rank - 1, 1)).mean())


def half_life(shards: list[Rows]) -> int:
    """The steps after which the average entry has lost half of its correlation, as far as that changes a default."""
    variance = _states(shards, [_followed(rows, 1) for rows in shards]).var(0)
    for lag in _LAGS:
        left = [_followed(rows, lag) for rows in shards]
        changes = (_states(shards, [each + lag for each in left]) - _states(shards, left))[:, variance > 0]
        if not changes.size or (np.square(changes) / variance[variance > 0]).mean() > 1:
            return lag
    return _LAGS[-1]


def _followed(rows: Rows, lag: int) -> np.ndarray:
    """Some of the rows that have `lag` more in their episode."""
    found = np.flatnonzero(rows["episode"][lag:] == rows["episode"][:-lag])
    return found[:: 1 + len(found) // _ROWS_PER_SHARD]


def _states(shards: list[Rows], chosen: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([rows["observation"][each] for rows, each in zip(shards, chosen, strict=True)], dtype=float)
