"""OGBench's format: one .npz file with all episodes end to end. There, action t leaves row t, as it does here."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from tdjepa_ray.datasets.rows import Rows, check_finite, in_format, numbering
from tdjepa_ray.datasets.writer import SHARD_BYTES, WriteJob
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.archives import ArrayReader, array_names, check_vectors, open_archive
from tdjepa_ray.importing.source import ImportSource, fingerprint
from tdjepa_ray.storage import Location

_ALWAYS = ("observations", "actions", "terminals", "qpos", "qvel")
_PHYSICS = ("qpos", "qvel", "button_states")


def is_ogbench(place: Location) -> bool:
    """By its exact arrays, since D4RL's `terminals` mean something else."""
    if place.is_folder() or not place.name.lower().endswith(".npz"):
        return False
    with place.open() as stream, open_archive(stream, place) as archive:
        return set(array_names(archive)) - {"button_states"} == set(_ALWAYS)


def ogbench_source(file: Location) -> ImportSource:
    with file.open() as stream, open_archive(stream, file) as archive:
        names = dict.fromkeys([*_ALWAYS, *array_names(archive)])
        shapes = {name: ArrayReader(archive, name, file).shape for name in names}
        seen = ArrayReader(archive, "observations", file)
        visual = len(seen.shape) == 4
        if visual and (seen.dtype, seen.shape[3]) != (np.uint8, 3):
            found = f"{seen.dtype}{list(seen.shape)}"
            raise UserError(f"In {file}, observations is {found}. Frames must be uint8[steps, height, width, 3].")
        renamed = {"observations": "pixels" if visual else "observation", "actions": "action"}
        check_vectors(shapes, ("actions", *_PHYSICS) if visual else (*renamed, *_PHYSICS), file)
        last = ArrayReader(archive, "terminals", file).read().reshape(-1) != 0
        marks = [member.CRC for member in archive.infolist()]
    for name in sorted(set(names) - {*_ALWAYS, *_PHYSICS}):
        raise UserError(f"{file} has an array {name!r}, which OGBench's own files do not. Import the original file.")
    sizes = np.diff(np.flatnonzero(last), prepend=-1)
    if not last[-1] or sizes.min() < 2:
        raise UserError(f"In {file}, terminals must be true on each episode's last row only. Import the original file.")
    widths = {name: shapes[original][1] for original, name in renamed.items() if name != "pixels"}
    widths["physics"] = sum(shapes[name][1] for name in _PHYSICS if name in shapes)
    row_bytes = 8 * sum(widths.values()) + visual * math.prod(seen.shape[1:])
    shard_of_episode = (np.cumsum(sizes) - sizes) * row_bytes // SHARD_BYTES
    groups = np.split(sizes, np.flatnonzero(np.diff(shard_of_episode)) + 1)
    return ImportSource(
        kind="ogbench",
        suite="ogbench",
        fingerprint=fingerprint(marks),
        original_names={name: original for original, name in renamed.items()}
        | {"physics": ", ".join(name for name in _PHYSICS if name in shapes)},
        sizes=widths,
        episodes=len(sizes),
        # A compressed array can only be read from its start, so one task streams through the file.
        jobs=[WriteJob(range(len(groups)), partial(_shards, file, renamed, groups))],
    )


def _shards(file: Location, renamed: dict[str, str], groups: list[np.ndarray]) -> Iterator[Rows]:
    with file.open() as stream, open_archive(stream, file) as archive:
        names = [name for name in (*renamed, *_PHYSICS) if name in array_names(archive)]
        readers = {name: ArrayReader(archive, name, file) for name in names}
        first_episode = 0
        for sizes in groups:
            arrays = {name: reader.read(int(sizes.sum())) for name, reader in readers.items()}
            physics = np.concatenate([arrays[name] for name in _PHYSICS if name in arrays], axis=1, dtype=np.float64)
            columns = {name: arrays[original] for original, name in renamed.items()} | {"physics": physics}
            # `terminals` marks time limits, so no row is terminated.
            rows = in_format(numbering(sizes, first_episode) | columns)
            check_finite(rows, file)
            yield rows
            first_episode += len(sizes)
