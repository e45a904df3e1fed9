"""`_manifest.json`: what a dataset holds and where it came from."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from tdjepa_ray.datasets.actions import Levels
from tdjepa_ray.versions import readable_up_to

FORMAT_VERSION = 1
DomainName = Annotated[str, pydantic.Field(pattern="^[^:]+$")]  # Gymnasium would import what precedes a colon


class Frozen(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True)


class Statistics(Frozen):
    """For each entry of a vector column."""

    count: int
    mean: list[float]
    deviation: list[float]
    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, values: np.ndarray) -> Statistics:
        entries = np.ascontiguousarray(values.T)  # NumPy is slow to reduce many short rows
        mean = entries.mean(1, dtype=np.float64)
        deviation = np.sqrt([np.square(entry - centre).mean() for entry, centre in zip(entries, mean, strict=True)])
        low, high = entries.min(1).tolist(), entries.max(1).tolist()
        return cls(count=len(values), mean=mean.tolist(), deviation=deviation.tolist(), low=low, high=high)

    @classmethod
    def merged(cls, parts: Sequence[Statistics]) -> Statistics:
        counts = [part.count for part in parts]
        means, deviations = np.array([part.mean for part in parts]), np.array([part.deviation for part in parts])
        mean = np.average(means, axis=0, weights=counts)
        variance = np.average(deviations**2 + (means - mean) ** 2, axis=0, weights=counts)
        return cls(
            count=sum(counts),
            mean=mean.tolist(),
            deviation=np.sqrt(variance).tolist(),
            low=np.min([part.low for part in parts], axis=0).tolist(),
            high=np.max([part.high for part in parts], axis=0).tolist(),
        )


class Column(Frozen):
    dtype: str
    shape: tuple[int, ...]  # of one row

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape) or ''}"


class Shard(Frozen):
    file: str = pydantic.Field(pattern=r"^[\w-]+\.parquet$")
    rows: int = pydantic.Field(ge=1)
    digest: str


class RowCounts(Frozen):
    """What became of an imported log's rows."""

    read: int
    kept: int
    left_out: dict[str, int]  # by the reason
    splits: dict[str, int]  # places where a row does not follow the one before, by the reason


class Origin(Frozen):
    """What was asked for. Two commands with the same origin make the same dataset."""

    kind: str  # "collected", or the format that was imported
    self_collected: bool
    domain: DomainName | None
    details: dict[str, Any]
    original_names: dict[str, str] = {}  # the imported columns of each role, joined by commas
    entries: dict[str, list[str]] = {}  # the name of each entry of a vector, where `original_names` cannot tell them
    units: dict[str, str] = {}  # by the name of the entry
    period: float | None = None  # between two steps: seconds, or the unit of a column of numbers
    rows: RowCounts | None = None

    def entry_names(self, column: str, size: int) -> list[str] | None:
        """What the `size` entries of `observation` or `action` were imported as, or None if they have no names."""
        joined = self.original_names.get(column, "")
        names = self.entries.get(column) or ([joined] if size == 1 else joined.split(", "))
        return names if len(names) == size and all(names) else None

    def names(self, column: str, size: int) -> list[str]:
        """`entry_names`, or else such as action[0]."""
        return self.entry_names(column, size) or [f"{column}[{k}]" for k in range(size)]


class Manifest(Frozen):
    format: Literal["tdjepa-dataset"] = "tdjepa-dataset"
    version: Annotated[int, readable_up_to(FORMAT_VERSION)] = FORMAT_VERSION
    content_hash: str
    episodes: int
    transitions: int
    source: Origin
    versions: dict[str, str]
    columns: dict[str, Column]
    action_low: list[float]
    action_high: list[float]
    action_levels: Levels = []
    statistics: dict[str, Statistics]
    episode_lengths: list[tuple[int, int]]  # in order: transitions, and how many episodes in a row have that many
    shards: list[Shard] = pydantic.Field(min_length=1)

    @pydantic.model_validator(mode="after")
    def _adds_up(self) -> Manifest:
        rows = sum((length + 1) * repeats for length, repeats in self.episode_lengths)
        if not rows == self.transitions + self.episodes == sum(shard.rows for shard in self.shards):
            raise ValueError("its counts of rows, episodes and transitions disagree")
        if sum_digests(shard.digest for shard in self.shards) != self.content_hash:
            raise ValueError("its content_hash is not that of its shards")
        return self


def run_lengths(values: Iterable[int]) -> list[tuple[int, int]]:
    return [(value, sum(1 for _ in run)) for value, run in groupby(values)]


def sum_digests(digests: Iterable[str]) -> str:
    """Digests are added, so that the total does not depend on how they are grouped into files."""
    return f"{sum(int(digest, 16) for digest in digests) % 2**256:064x}"
