"""Adding frames to a dataset of states, one small shard at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from tdjepa_ray import domains
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.rows import SEGMENT, Rows, in_format
from tdjepa_ray.datasets.writer import SHARD_BYTES, Recipe, WriteJob, encode
from tdjepa_ray.errors import UserError

KIND = "rendered"


def frames_recipe(
    source: Dataset, size: int, episodes: int | None = None, request: dict[str, Any] | None = None
) -> Recipe:
    """The first `episodes` of `source`, or all, with the column `pixels`. `request` is added to the origin."""
    manifest, lengths = source.manifest, source.lengths(episodes)
    if manifest.source.domain not in domains.DOMAINS or "physics" not in manifest.columns:
        lack = "has no physics column" if manifest.source.domain in domains.DOMAINS else "is of no built-in domain"
        raise UserError(f"{source.folder} {lack}, so it cannot be drawn. Import it with physics and --domain.")
    details = {"episodes": len(lengths), "size": size, "source_hash": manifest.content_hash}
    origin = Origin(
        # Under the source's own kind, the command that made the states would take this dataset for its own.
        kind=f"{KIND} {manifest.source.kind.removeprefix(f'{KIND} ')}",
        self_collected=manifest.source.self_collected,
        domain=manifest.source.domain,
        details=manifest.source.details | details | (request or {}),
        original_names=manifest.source.original_names,
        entries=manifest.source.entries,
        units=manifest.source.units,
    )
    painter = _Painter(source, manifest.source.domain, size)
    spans = pairwise(shard_borders(lengths + 1, min(SEGMENT, SHARD_BYTES // (3 * size**2))))
    jobs = [_RenderJob(range(k, k + 1), partial(painter.paint, *span)) for k, span in enumerate(spans)]
    return Recipe(origin, len(lengths), jobs, (manifest.action_low, manifest.action_high), reads=source.folder)


def shard_borders(sizes: np.ndarray, most_rows: int) -> list[int]:
    """The rows between shards, for episodes of `sizes` rows. A shard holds whole segments, and at least one.

    The source's own files play no part, so any copy of the same values can continue an interrupted rendering.
    """
    borders, row = [0], 0
    for size in sizes.tolist():
        for step in range(0, size, SEGMENT):
            rows = min(SEGMENT, size - step)
            if row > borders[-1] and row + rows - borders[-1] > most_rows:
                borders.append(row)
            row += rows
    return [*borders, row]


@dataclass(frozen=True)
class _RenderJob(WriteJob):
    def encoded(self, done: set[int]) -> Iterator[tuple[int, bytes]]:
        """No error is blamed on the input, which its hash pins: the frames rendered so far stay good, and are kept."""
        return zip(self.shards, map(encode, self.produce()), strict=True)


class _Painter:
    """Shared by all jobs, so that a process builds its camera once."""

    def __init__(self, source: Dataset, domain: str, size: int) -> None:
        self._source, self._domain, self._size = source, domain, size
        self._last_read: dict[int, Rows] = {}

    @cached_property
    def _camera(self) -> domains.Camera:
        return domains.domain(self._domain).camera(self._size, for_learning=True)

    def paint(self, start: int, stop: int) -> Iterator[Rows]:
        first, last = np.searchsorted(self._source.first_rows, [start, stop - 1], side="right") - 1
        parts = [self._part(index, start, stop) for index in range(first, last + 1)]
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        yield in_format(rows | {"pixels": np.stack([self._camera.frame(state) for state in rows["physics"]])})

    def _part(self, index: int, start: int, stop: int) -> Rows:
        if index not in self._last_read:  # a file of states makes dozens of files of frames
            self._last_read = {index: self._source.read(index)}
        first = self._source.first_rows[index]
        return {name: values[max(start - first, 0) : stop - first] for name, values in self._last_read[index].items()}
