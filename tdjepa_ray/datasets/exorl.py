"""ExoRL's format: one .npz file per episode, in a folder or a zip. There, action t leads into row t."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath

import numpy as np

from tdjepa_ray.datasets.archives import PIECE_LIMIT, ArrayReader, array_names, check_vectors, open_archive
from tdjepa_ray.datasets.manifest import Column
from tdjepa_ray.datasets.rows import Rows, check_columns, check_finite, describe, join_episodes
from tdjepa_ray.datasets.source import Source, fingerprint
from tdjepa_ray.datasets.writer import SHARD_BYTES, Job
from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location

_VECTORS = ("observation", "action", "physics")


def exorl_source(place: Location) -> Source:
    """`place` is a folder, a zip, or a single episode."""
    files = _episode_files(place)
    if not files:
        raise UserError(f"{place} holds no .npz episodes. Name ExoRL's zip or its buffer folder, or an OGBench .npz.")
    names = list(files)
    first = next(_episodes(place, names[:1], 0))
    per_shard = max(1, SHARD_BYTES // sum(values.nbytes for values in first.values()))
    jobs = [
        Job(range(k, k + 1), partial(_shard, place, names[start : start + per_shard], start, describe(first), names[0]))
        for k, start in enumerate(range(0, len(names), per_shard))
    ]
    return Source(
        kind="exorl",
        suite="dmc",
        fingerprint=fingerprint(files.items()),
        original_names={"terminated": "discount"},
        sizes={name: first[name].shape[1] for name in _VECTORS if name in first},
        episodes=len(names),
        jobs=jobs,
    )


def _episode_files(place: Location) -> dict[str, object]:
    """Each episode's name within `place` and a mark of its content, in the order of the numbers in the names."""
    found: dict[str, object]
    if place.is_folder():
        files = {file.path.removeprefix(f"{place}/"): file for file in place.children(recursive=True)}
        found = {name: _checksums(file) for name, file in files.items() if _is_episode(name)}
    elif _is_episode(place.name):
        found = {place.name: _checksums(place)}
    else:
        with place.open() as stream, open_archive(stream, place) as archive:
            members = [member for member in archive.infolist() if _is_episode(member.filename)]
        for member in members:
            if member.file_size > PIECE_LIMIT:
                raise UserError(f"In {place}, {member.filename} is over the limit of 2 GiB for an episode. Split it.")
        found = {member.filename: member.CRC for member in members}
    return {name: found[name] for name in sorted(found, key=_natural_order)}


def _checksums(file: Location) -> list[int]:
    with file.open() as stream, open_archive(stream, file) as archive:
        return [member.CRC for member in archive.infolist()]


def _is_episode(name: str) -> bool:
    # macOS adds ._ twins of every file to zips and copied folders, and Jupyter keeps copies in a hidden folder.
    return name.lower().endswith(".npz") and not any(part.startswith(".") for part in PurePosixPath(name).parts)


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]


def _shard(place: Location, names: Sequence[str], start: int, columns: dict[str, Column], model: str) -> Iterator[Rows]:
    episodes = []
    for name, episode in zip(names, _episodes(place, names, start), strict=True):
        check_columns(describe(episode), columns, name, model)
        episodes.append(episode)
    yield {name: np.concatenate([episode[name] for episode in episodes]) for name in columns}


def _episodes(place: Location, names: Sequence[str], start: int) -> Iterator[Rows]:
    for number, (name, content) in enumerate(zip(names, _contents(place, names), strict=True), start):
        where = f"{name} of {place}"
        with open_archive(io.BytesIO(content), where) as archive:
            keys = dict.fromkeys(["observation", "action", *array_names(archive)])
            arrays = {key: ArrayReader(archive, key, where).read() for key in keys}
        check_vectors({key: values.shape for key, values in arrays.items()}, _VECTORS, where)
        rows = join_episodes([_aligned(arrays, where)], number)
        check_finite(rows, where)
        yield rows


def _contents(place: Location, names: Sequence[str]) -> Iterator[bytes]:
    if place.is_folder():
        yield from ((place / name).read() for name in names)
    elif _is_episode(place.name):
        yield place.read()
    else:
        with place.open() as stream, open_archive(stream, place) as archive:
            yield from map(archive.read, names)


def _aligned(arrays: Rows, where: str) -> Rows:
    """Move each action to the row that it leaves. Further arrays are kept, as scalars or flat vectors."""
    columns = {name: values.reshape(len(values), -1) for name, values in arrays.items()}
    columns = {
        k: values[:, 0] if values.shape[1] == 1 and k not in _VECTORS else values for k, values in columns.items()
    }
    for name in ("episode", "step", "terminated", "pixels"):
        if name in columns:
            raise UserError(f"{where} has an array {name!r}, which is no part of ExoRL's format. Rename it.")
    columns["action"] = np.concatenate([columns["action"][1:], np.zeros_like(columns["action"][:1])])
    if "discount" in columns:
        columns["terminated"] = columns.pop("discount") == 0
        columns["terminated"][0] = False  # row 0 is a dummy
        if columns["terminated"].ndim > 1 or columns["terminated"][:-1].any():
            raise UserError(f"In {where}, discount must be one number a row, and 0 on the last row at most.")
    return columns
