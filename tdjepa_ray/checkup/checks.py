"""What `data info` finds in a dataset's rows. Of a large dataset it reads a spread of shards."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tdjepa_ray import domains
from tdjepa_ray.datasets.dataset import Dataset, arrivals
from tdjepa_ray.datasets.rows import TEXT, Rows
from tdjepa_ray.errors import UserError

_BYTES_READ, _FEWEST_SHARDS, _MOST_SHARDS = 2**28, 3, 64
_TRANSITIONS, _FRAMES = 200_000, 8  # kept of the rows that are read
_AT_BOUND = 1e-3  # of the action's range
_MOSTLY = 0.5
_STRUCTURE = ("episode", "step", "terminated")


def spread(count: int, most: int) -> list[int]:
    """Up to `most` of the numbers below `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


@dataclass
class Checkup:
    dataset: Dataset
    shards: list[int]
    sample: Rows = field(default_factory=dict)  # transitions as reward functions see them, without frames
    frames: list[np.ndarray] = field(default_factory=list)
    extremes: dict[str, np.ndarray] = field(default_factory=dict)  # each shard's least and greatest entries
    missing: dict[str, int] = field(default_factory=dict)
    episode_ends: int = 0
    terminations: int = 0
    domain: domains.Domain | None = None
    rewards: dict[str, np.ndarray] = field(default_factory=dict)
    unlabelled: str | None = None  # why a known domain has no rewards here

    @classmethod
    def of(cls, dataset: Dataset) -> Checkup:
        checkup = cls(dataset, _shards_to_read(dataset))
        rows = sum(dataset.manifest.shards[index].rows for index in checkup.shards)
        lengths, random = dataset.lengths(), np.random.default_rng(0)
        parts = [checkup._take(dataset.read(k), lengths, _TRANSITIONS / rows, random) for k in checkup.shards]
        checkup.sample = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        checkup.frames = [checkup.frames[k] for k in spread(len(checkup.frames), _FRAMES)]
        checkup._label()
        return checkup

    def facts(self) -> dict[str, Any]:
        """For JSON."""
        manifest = self.dataset.manifest
        ranges = {name: self._range(name) for name in manifest.columns if name not in _STRUCTURE}
        tasks = {task: self._coverage(rewards) for task, rewards in self.rewards.items()}
        count = len(self.sample["action"])
        sampled = len(self.shards) < len(manifest.shards) or manifest.transitions + manifest.episodes > _TRANSITIONS
        return {
            "sample": {"files": len(self.shards), "transitions": count} if sampled else None,
            "terminations": {"episodes": self.episode_ends, "terminated": self.terminations},
            "ranges": ranges,
            "saturated": self.saturated().tolist(),
            "tasks": tasks,
            "warnings": self._warnings(ranges, tasks),
        }

    def scaled_actions(self) -> np.ndarray:
        """From 0 at the lower bound to 1 at the upper. An entry whose bounds are equal lies in the middle."""
        low, high = np.array(self.dataset.manifest.action_low), np.array(self.dataset.manifest.action_high)
        actions = self.sample["action"]
        return np.divide(actions - low, high - low, out=np.full(actions.shape, 0.5), where=high > low)

    def saturated(self) -> np.ndarray:
        """For each entry, the share of actions at one of its bounds."""
        return (np.abs(self.scaled_actions() - 0.5) >= 0.5 - _AT_BOUND).mean(0)

    def _take(self, rows: Rows, lengths: np.ndarray, share: float, random: np.random.Generator) -> Rows:
        """Note what needs all of a shard's rows, and return `share` of its transitions."""
        last = rows["step"] == lengths[rows["episode"]]
        self.episode_ends += int(last.sum())
        self.terminations += int(rows["terminated"].sum())
        for name in rows.keys() - {*_STRUCTURE, *self.dataset.manifest.statistics}:
            # No reward is earned by arriving in an episode's first row.
            self._note(name, rows[name][rows["step"] > 0] if name == "reward" else rows[name])
        if "pixels" in rows:
            self.frames += list(rows["pixels"][np.sort(random.permutation(len(last))[:_FRAMES])])
        valid = 1 + np.flatnonzero(rows["step"][1:])  # the first row's action lies in another shard, if anywhere
        kept = np.sort(random.permutation(valid)[: math.ceil(share * len(last))])
        return {name: values[kept] for name, values in arrivals(rows).items() if name != "pixels"}

    def _note(self, name: str, values: np.ndarray) -> None:
        entries = values.reshape(-1, values.shape[1] if values.ndim == 2 else 1)
        if values.dtype == TEXT:
            found = np.array([[min(texts := values.tolist())], [max(texts)]], object)
            self.missing[name] = self.missing.get(name, 0) + texts.count("")
        else:
            if values.dtype.kind in "fMm":
                self.missing[name] = self.missing.get(name, 0) + int((bad := ~np.isfinite(entries)).sum())
                entries = np.where(bad, np.array("NaN").astype(values.dtype), entries) if bad.any() else entries
            found = np.stack([np.fmin.reduce(entries), np.fmax.reduce(entries)])
        self.extremes[name] = np.concatenate([self.extremes.get(name, found), found])

    def _range(self, name: str) -> dict[str, Any]:
        """Each entry's limits, which the manifest has of all observations and actions."""
        if statistics := self.dataset.manifest.statistics.get(name):
            low, high = np.array(statistics.low), np.array(statistics.high)
        else:
            low, high = np.fmin.reduce(self.extremes[name]), np.fmax.reduce(self.extremes[name])
        constant = np.flatnonzero(low == high).tolist()
        return {"low": _plain(low), "high": _plain(high), "constant": constant, "missing": self.missing.get(name, 0)}

    def _label(self) -> None:
        if (name := self.dataset.manifest.source.domain) is None:
            return
        try:
            self.domain = domains.domain(name)
            if self.domain.physics_size and "physics" not in self.sample:
                raise UserError("The data has no column `physics`.")
            labels = self.domain.label(self.sample)
        except UserError as error:
            self.unlabelled = f"The tasks of {name} were not checked. {error}"
        else:
            self.rewards = {task: known for task, all_ in labels.items() if len(known := all_[np.isfinite(all_)])}

    def _coverage(self, rewards: np.ndarray) -> dict[str, float | None]:
        """`coverage` is the share at the goal in OGBench, and with at least half of the best reward in DMC."""
        assert self.domain
        good = {"dmc": 0.5, "ogbench": 0.0}.get(self.domain.suite)
        return {
            "mean": float(rewards.mean()),
            "low": float(rewards.min()),
            "high": float(rewards.max()),
            "coverage": None if good is None else float(np.mean(rewards >= good)),
        }

    def _warnings(self, ranges: dict[str, Any], tasks: dict[str, Any]) -> list[str]:
        found = [self.unlabelled] if self.unlabelled else []
        for name, each in ranges.items():
            if each["constant"] and name != "physics":  # a simulator's state is what it is
                entries = _entries(each["constant"]) if len(each["constant"]) < len(each["low"]) else ""
                found.append(f"{name}{entries} never changes.")
            if each["missing"]:
                found.append(f"{name} lacks {each['missing']:,} value{'s' * (each['missing'] > 1)}.")
        if saturated := np.flatnonzero(self.saturated() > _MOSTLY).tolist():
            found.append(f"action{_entries(saturated)} is mostly at a bound: little shows what milder actions do.")
        if flat := [task for task, each in tasks.items() if each["low"] == each["high"]]:
            found.append(f"The reward is the same throughout, so the task cannot be inferred: {', '.join(flat)}.")
        if rare := [task for task, each in tasks.items() if each["coverage"] == 0 and task not in flat]:
            found.append(f"No transition does well, so the agent has no example of: {', '.join(rare)}.")
        return found


def _shards_to_read(dataset: Dataset) -> list[int]:
    manifest = dataset.manifest
    row_bytes = sum(
        math.prod(column.shape) * (TEXT if column.dtype == "text" else np.dtype(column.dtype)).itemsize
        for column in manifest.columns.values()
    )
    shard_bytes = row_bytes * (manifest.transitions + manifest.episodes) / len(manifest.shards)
    return spread(len(manifest.shards), int(np.clip(_BYTES_READ / shard_bytes, _FEWEST_SHARDS, _MOST_SHARDS)))


def _plain(values: np.ndarray) -> list[Any]:
    """Times become text, and what is unknown None."""
    known = values == values
    plain = (values.astype(str) if values.dtype.kind in "Mm" else values).tolist()
    return [value if is_known else None for value, is_known in zip(plain, known, strict=True)]


def _entries(indices: list[int]) -> str:
    return f"[{', '.join(map(str, indices[:12]))}{', …' * (len(indices) > 12)}]"
