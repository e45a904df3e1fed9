"""OGBench's format: one .npz file with all episodes end to end. There, action t leaves row t, as it does here."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tdjepa_ray.datasets.archives import ArrayReader, array_names, check_vectors, open_archive
from tdjepa_ray.datasets.rows import Rows, check_finite, in_format, numbering
from tdjepa_ray.datasets.source import Source, fingerprint
from tdjepa_ray.datasets.writer import SHARD_BYTES, Job
from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location

_RENAMED = {"observations": "observation", "actions": "action"}
_PHYSICS = ("qpos", "qvel", "button_states")


def is_ogbench(place: Location) -> bool:
    if place.is_folder():
        return False
    with place.open() as stream, open_archive(stream, place) as archive:
        return "observations" in array_names(archive)


def ogbench_source(file: Location) -> Source:
    with file.open() as stream, open_archive(stream, file) as archive:
        names = dict.fromkeys([*_RENAMED, "terminals", "qpos", "qvel", *array_names(archive)])
        shapes = {name: ArrayReader(archive, name, file).shape for name in names}
        if len(shapes["observations"]) == 4:
            raise UserError(f"{file} holds images, and only states can be imported. Use the file without `visual-`.")
        check_vectors(shapes, (*_RENAMED, *_PHYSICS), file)
        last = ArrayReader(archive, "terminals", file).read().reshape(-1) != 0
        marks = [member.CRC for member in archive.infolist()]
    for name in sorted(set(names) - {*_RENAMED, *_PHYSICS, "terminals"}):
        raise UserError(f"{file} has an array {name!r}, which OGBench's own files do not. Import the original file.")
    sizes = np.diff(np.flatnonzero(last), prepend=-1)
    if not last[-1] or sizes.min() < 2:
        raise UserError(f"In {file}, terminals must be true on each episode's last row only. Import the original file.")
    widths = {name: shapes[original][1] for original, name in _RENAMED.items()}
    widths["physics"] = sum(shapes[name][1] for name in _PHYSICS if name in shapes)
    shard_of_episode = (np.cumsum(sizes) - sizes) * 8 * sum(widths.values()) // SHARD_BYTES
    groups = np.split(sizes, np.flatnonzero(np.diff(shard_of_episode)) + 1)
    return Source(
        kind="ogbench",
        suite="ogbench",
        fingerprint=fingerprint(marks),
        original_names={name: original for original, name in _RENAMED.items()}
        | {"physics": ", ".join(name for name in _PHYSICS if name in shapes)},
        sizes=widths,
        episodes=len(sizes),
        # A compressed array can only be read from its start, so one task streams through the file.
        jobs=[Job(range(len(groups)), partial(_shards, file, groups))],
    )


def _shards(file: Location, groups: list[np.ndarray]) -> Iterator[Rows]:
    with file.open() as stream, open_archive(stream, file) as archive:
        names = [name for name in (*_RENAMED, *_PHYSICS) if name in array_names(archive)]
        readers = {name: ArrayReader(archive, name, file) for name in names}
        first_episode = 0
        for sizes in groups:
            arrays = {name: reader.read(int(sizes.sum())) for name, reader in readers.items()}
            physics = np.concatenate([arrays[name] for name in _PHYSICS if name in arrays], axis=1, dtype=np.float64)
            columns = {name: arrays[original] for original, name in _RENAMED.items()} | {"physics": physics}
            # `terminals` marks time limits, so no row is terminated.
            rows = in_format(numbering(sizes, first_episode) | columns)
            check_finite(rows, file)
            yield rows
            first_episode += len(sizes)
