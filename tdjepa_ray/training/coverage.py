"""Whether a dataset tried so few actions in each state that an actor must stay near them, and whether episodes end."""

import numpy as np

from tdjepa_ray.datasets.actions import to_unit_range
from tdjepa_ray.datasets.dataset import Dataset

_SHARDS = 3
_ROWS_PER_SHARD = 10_000
# By whether there are states to explain the actions. docs/gpu.md lists what lies on either side.
_NARROW_BELOW = {True: 0.3, False: 0.5}
_known: dict[str, bool] = {}  # a sweep asks once for each trial


def is_narrow(dataset: Dataset) -> bool:
    manifest = dataset.manifest
    key = f"{manifest.content_hash} {manifest.action_low} {manifest.action_high}"
    if key not in _known:
        _known[key] = action_spread(dataset) < _NARROW_BELOW["observation" in manifest.columns]
    return _known[key]


def has_terminals(dataset: Dataset) -> bool:
    key = f"{dataset.manifest.content_hash} terminals"
    if key not in _known:
        _known[key] = any(dataset.read(index)["terminated"].any() for index in _spaced_shards(dataset))
    return _known[key]


def action_spread(dataset: Dataset) -> float:
    """The deviation of actions in [-1, 1] around a linear function of the state, as a mean over those that vary."""
    manifest, chosen = dataset.manifest, _spaced_shards(dataset)
    inputs, actions = map(np.concatenate, zip(*(_transitions(dataset, index) for index in chosen), strict=True))
    actions = to_unit_range(actions, (manifest.action_low, manifest.action_high))
    actions = actions[:, np.less(manifest.action_low, manifest.action_high)]
    if not actions.size:
        return 0.0
    inputs, actions = inputs - inputs.mean(0), actions - actions.mean(0)
    inputs /= np.abs(inputs).max(0).clip(min=1e-30)
    weights, _, rank, _ = np.linalg.lstsq(inputs, actions)
    squares = np.square(actions - inputs @ weights).sum(0)
    return float(np.sqrt(squares / max(len(actions) - rank - 1, 1)).mean())


def _spaced_shards(dataset: Dataset) -> list[int]:
    return np.unique(np.linspace(0, len(dataset.manifest.shards) - 1, _SHARDS, dtype=int)).tolist()


def _transitions(dataset: Dataset, shard: int) -> tuple[np.ndarray, np.ndarray]:
    rows = dataset.read(shard)
    left = np.flatnonzero(rows["step"][1:] > 0)  # an episode's last row has no action
    left = left[:: 1 + len(left) // _ROWS_PER_SHARD]
    states = rows["observation"][left] if "observation" in rows else np.zeros((len(left), 1))
    return states.astype(np.float64), rows["action"][left]
