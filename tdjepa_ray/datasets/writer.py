"""Writing a dataset shard by shard, so that the same command continues after an interruption."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tdjepa_ray.datasets.actions import MOST_LEVELS, Bounds, Levels, are_levels, distinct_values
from tdjepa_ray.datasets.dataset import MANIFEST, PLAN, Dataset
from tdjepa_ray.datasets.manifest import Column, Frozen, Manifest, Origin, Shard, Statistics, run_lengths, sum_digests
from tdjepa_ray.datasets.rows import Rows, check_columns, describe, digest, to_parquet
from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location
from tdjepa_ray.storage.outages import repeatable
from tdjepa_ray.versions import installed_versions

_SUMMARY_KEY = "tdjepa.summary"
_NOTES = "_continue-after-"
_IDENTITY = {"kind", "self_collected", "domain", "original_names"}  # with the details. The rest follows from them.
SHARD_BYTES = 32 * 2**20  # what importers aim at, before compression


class BadInput(UserError):
    """The input has to change, and mended input must not meet shards of the old one."""


@contextmanager
def _blaming_input() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise BadInput(str(error)) from None


@dataclass(frozen=True)
class WriteJob:
    """Work for one task: `produce` yields the checked rows of each of `shards` in turn."""

    shards: range
    produce: Callable[[], Iterable[Rows]]

    def encoded(self, done: set[int]) -> Iterator[tuple[int, bytes]]:
        """The Parquet file of each shard that is not `done`."""
        with _blaming_input():
            for index, rows in zip(self.shards, self.produce(), strict=True):
                if index not in done:
                    yield index, encode(rows)


@dataclass(frozen=True)
class Recipe:
    origin: Origin
    episodes: int
    jobs: Sequence[WriteJob]
    action_bounds: Bounds | None = None  # by default, the range that the data shows
    reads: Location | None = None  # what the jobs read, so that they run where it can be seen
    action_levels: Levels = field(default_factory=list)  # the values that go with those bounds
    discrete: Mapping[int, bool] = field(default_factory=dict)  # entries that are known to be, or not to be


class Summary(Frozen):
    """What the manifest needs of a shard. It lies in the shard's footer, so a resume reads no rows."""

    digest: str
    columns: dict[str, Column]
    statistics: dict[str, Statistics]
    first_episode: int
    first_step: int = 0  # a long episode goes on from the shard before
    last_action: list[float] | None = None  # which then counts as taken
    action_values: Levels | None = None  # the distinct ones, if the shard has an action
    sizes: list[tuple[int, int]]  # run-length coded rows of each episode in this shard

    @property
    def transitions(self) -> int:
        return sum((size - 1) * repeats for size, repeats in self.sizes) + (self.first_step > 0)

    def rows_by_episode(self) -> dict[int, int]:
        return dict(enumerate(np.repeat(*np.array(self.sizes).T).tolist(), start=self.first_episode))


def encode(rows: Rows) -> bytes:
    episode = rows["episode"]
    acted = episode[:-1] == episode[1:]  # an episode's last action is unused
    vectors = {
        "observation": rows.get("observation", np.empty(0)),
        "action": rows["action"][:-1].compress(acted, axis=0),
    }
    summary = Summary(
        digest=digest(rows),
        columns=describe(rows),
        statistics={name: Statistics.of(values) for name, values in vectors.items() if len(values)},
        first_episode=episode[0],
        first_step=rows["step"][0],
        last_action=rows["action"][-1].tolist(),
        action_values=distinct_values(vectors["action"]) if acted.any() else None,
        sizes=run_lengths(np.bincount(episode - episode[0]).tolist()),
    )
    return to_parquet(rows, {_SUMMARY_KEY: summary.model_dump_json()})


class DatasetWriter:
    def __init__(self, folder: Location, recipe: Recipe) -> None:
        self.folder, self.recipe = folder, recipe
        self.finished = (folder / MANIFEST).exists()
        self.summaries: dict[int, Summary] = {}
        self._shards = [index for job in recipe.jobs for index in job.shards]
        if self.finished:
            self._check_origin(Dataset.open(folder).manifest.source, "a dataset")
        elif (folder / PLAN).exists():
            self._check_origin((folder / PLAN).read_model(Origin), "an unfinished dataset")
            for index in self._shards:
                if self.file(index).size():  # an interrupted upload may have left it empty
                    self.summaries[index] = read_summary(self.file(index))
        else:
            (folder / PLAN).write_model(recipe.origin)

    @classmethod
    @contextmanager
    def open(cls, folder: Location, recipe: Recipe) -> Iterator[DatasetWriter]:
        with folder.claim((MANIFEST, PLAN), "dataset"):
            writer = cls(folder, recipe)
            try:
                yield writer
            except UserError as error:
                if isinstance(error, BadInput) or not writer.summaries:
                    writer._abandon()
                raise

    def remaining_jobs(self) -> list[WriteJob]:
        return [] if self.finished else [job for job in self.recipe.jobs if set(job.shards) - set(self.summaries)]

    @property
    def episodes_written(self) -> int:
        summaries = self.summaries.values()
        return sum(sum(repeats for _, repeats in each.sizes) - (each.first_step > 0) for each in summaries)

    def add(self, index: int, content: bytes) -> None:
        self.summaries[index] = _summary(pa.BufferReader(content))
        self.file(index).write(content)

    def file(self, index: int) -> Location:
        return self.folder / f"part-{index:06d}.parquet"

    def notes(self, index: int) -> Location:
        """A place for what the maker of the shards needs in order to continue after this one."""
        return self.folder / f"{_NOTES}{index:06d}"

    def finish(self) -> Dataset:
        if not self.finished:
            self._remove_notes()
            summaries = {self.file(index).name: self.summaries[index] for index in self._shards}
            recipe = self.recipe
            manifest = manifest_of(
                summaries, recipe.origin, recipe.action_bounds, recipe.action_levels, recipe.discrete
            )
            (self.folder / MANIFEST).write_model(manifest)
        (self.folder / PLAN).remove()
        return Dataset.open(self.folder)

    def _check_origin(self, stored: Origin, what: str) -> None:
        old, new = (origin.model_dump(include=_IDENTITY) | origin.details for origin in (stored, self.recipe.origin))
        for key in [*new, *(old.keys() & {"discrete", "continuous"})]:  # these are there only where they were given
            if old.get(key) != new.get(key):
                raise UserError(
                    f"{self.folder} already holds {what} with {key}={old.get(key)}, not {new.get(key)}. "
                    "Name another folder with --out."
                )

    def _abandon(self) -> None:
        if not self.finished:
            for index in self._shards:
                self.file(index).remove()
            self._remove_notes()
            (self.folder / PLAN).remove()

    def _remove_notes(self) -> None:
        for child in self.folder.children():
            if child.name.startswith(_NOTES):
                child.remove()


@_blaming_input()
def manifest_of(
    files: Mapping[str, Summary],
    origin: Origin,
    bounds: Bounds | None,
    levels: Levels,
    discrete: Mapping[int, bool] = {},
) -> Manifest:
    """For shards in that order. Without `bounds`, the data shows the actions' range, and which are discrete."""
    summaries = list(files.values())
    sizes: Counter[int] = Counter()
    shards = []
    for name, summary in files.items():
        check_columns(summary.columns, summaries[0].columns, f"episode {summary.first_episode}", "episode 0")
        sizes.update(rows := summary.rows_by_episode())
        shards.append(Shard(file=name, rows=sum(rows.values()), digest=summary.digest))
    parts = [summary.statistics for summary in summaries]
    parts += [{"action": Statistics.of(np.array([a.last_action]))} for a, b in pairwise(summaries) if b.first_step]
    statistics = {name: Statistics.merged([part[name] for part in parts if name in part]) for name in parts[0]}
    low, high = _action_bounds(statistics["action"], bounds, origin.domain)
    shown = _action_values(summaries, len(low))
    likely = [bounds is None and are_levels(values, statistics["action"].count) for values in shown]
    discrete = dict(enumerate(map(bool, levels) if levels else likely)) | dict(discrete)
    return Manifest(
        content_hash=sum_digests(shard.digest for shard in shards),
        episodes=len(sizes),
        transitions=sizes.total() - len(sizes),
        source=origin,
        versions=installed_versions(),
        columns=summaries[0].columns,
        action_low=low,
        action_high=high,
        action_levels=_action_levels(shown, levels, discrete, origin),
        statistics=statistics,
        episode_lengths=run_lengths(size - 1 for size in sizes.values()),
        shards=shards,
    )


@repeatable
def read_summary(file: Location) -> Summary:
    with file.open() as stream:
        return _summary(stream)


def _summary(stream: pa.NativeFile) -> Summary:
    return Summary.model_validate_json(pq.read_schema(stream).metadata[_SUMMARY_KEY.encode()])


def _action_bounds(actions: Statistics, bounds: Bounds | None, domain: str | None) -> Bounds:
    """The domain's. Otherwise the range that the data shows, which a policy then never leaves."""
    if bounds is None:
        return actions.low, actions.high
    for entry, (low, high) in enumerate(zip(*bounds, strict=True)):
        for value in (actions.low[entry], actions.high[entry]):
            if abs(value - (low + high) / 2) > 1.001 * (high - low) / 2:
                raise UserError(
                    f"The actions reach {value:.4g} in entry {entry}, but those of {domain} lie in "
                    f"[{low:g}, {high:g}]. Check the domain."
                )
    return bounds


def _action_values(summaries: Sequence[Summary], size: int) -> Levels:
    """`distinct_values` of all shards together."""
    # A shard that an earlier release wrote has none.
    parts = [each.action_values or [[]] * size for each in summaries if "action" in each.statistics]
    parts += [[[value] for value in a.last_action or ()] for a, b in pairwise(summaries) if b.first_step]
    merged = [sorted(set().union(*entry)) if all(entry) else [] for entry in zip(*parts, strict=True)]
    return [values if len(values) <= MOST_LEVELS else [] for values in merged]


def _action_levels(shown: Levels, allowed: Levels, discrete: Mapping[int, bool], origin: Origin) -> Levels:
    """Only values that the data shows, since nothing can be learned of the others."""
    levels = [values if discrete[k] else [] for k, values in enumerate(shown)]
    for k, name in enumerate(origin.names("action", len(shown))):
        if discrete[k] and not levels[k]:
            raise UserError(f"{name} is to be discrete, but it has more than {MOST_LEVELS} different values.")
        if allowed and allowed[k] and (foreign := set(levels[k]) - set(allowed[k])):
            raise UserError(f"{name} takes the value {min(foreign):g}, which {origin.domain} lacks. Check the domain.")
    return levels if any(levels) else []
