"""ExoRL's format: one .npz file per episode, in a folder or a zip. There, action t leads into row t."""

import io
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tdjepa_ray.datasets.manifest import Column
from tdjepa_ray.datasets.rows import Rows, check_columns, check_finite, describe, join_episodes
from tdjepa_ray.datasets.writer import SHARD_BYTES, WriteJob
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.archives import PIECE_LIMIT, ArrayReader, array_names, check_vectors, open_archive
from tdjepa_ray.importing.source import ImportSource, files_in, fingerprint, is_hidden, natural_order
from tdjepa_ray.storage import Location

_VECTORS = ("observation", "action", "physics")


def is_exorl(place: Location) -> bool:
    """A zip, or episodes with a `discount`. In other .npz files, an action leaves its row."""
    if place.name.lower().endswith(".zip") and not place.is_folder():
        return not place.name.endswith(".zarr.zip")
    file = next((file for name, file in files_in(place).items() if _is_episode(name)), None)
    if file is None:
        return False
    with file.open() as stream, open_archive(stream, file) as archive:
        names = set(array_names(archive))
        like_it = {"observation", "action"} <= names <= {*_VECTORS, "reward"}
        if like_it and not ArrayReader(archive, "action", file).read(1).any():
            raise UserError(
                f"{file} begins with a zero action, as ExoRL's episodes do, but has no discount. If each action leads "
                "into its row, add a discount of ones. If it is taken in its row, say --column action=action."
            )
    return {"action", "discount"} <= names


def exorl_source(place: Location) -> ImportSource:
    """`place` is a folder, a zip, or a single episode."""
    files = _episode_files(place)
    if not files:
        raise UserError(f"{place} holds no .npz episodes. Name ExoRL's zip or its buffer folder, or an OGBench .npz.")
    names = list(files)
    first = next(_episodes(place, names[:1], 0))
    per_shard = max(1, SHARD_BYTES // sum(values.nbytes for values in first.values()))
    jobs = [
        WriteJob(
            range(k, k + 1), partial(_shard, place, names[start : start + per_shard], start, describe(first), names[0])
        )
        for k, start in enumerate(range(0, len(names), per_shard))
    ]
    return ImportSource(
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
    if place.is_folder() or _is_episode(place.name):
        found = {name: _checksums(file) for name, file in files_in(place).items() if _is_episode(name)}
    else:
        with place.open() as stream, open_archive(stream, place) as archive:
            members = [member for member in archive.infolist() if _is_episode(member.filename)]
        for member in members:
            if member.file_size > PIECE_LIMIT:
                raise UserError(f"In {place}, {member.filename} is over the limit of 2 GiB for an episode. Split it.")
        found = {member.filename: member.CRC for member in members}
    return {name: found[name] for name in sorted(found, key=natural_order)}


def _checksums(file: Location) -> list[int]:
    with file.open() as stream, open_archive(stream, file) as archive:
        return [member.CRC for member in archive.infolist()]


def _is_episode(name: str) -> bool:
    return name.lower().endswith(".npz") and not is_hidden(name)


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
    columns: Rows = {name: values.reshape(len(values), -1) for name, values in arrays.items()}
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
