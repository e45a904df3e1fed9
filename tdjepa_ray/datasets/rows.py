"""Consecutive rows in memory: one array per column. Their checks, their digest and their Arrow form.

A column holds numbers [n], vectors [n, size], times (datetime64) or `TEXT`.
`pixels` holds frames [n, height, width, 3].
"""

import hashlib
import io
import json
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tdjepa_ray.datasets.manifest import Column, sum_digests
from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location

Rows = dict[str, np.ndarray]

# The unit of hashing. A file may begin inside an episode only at a multiple of this step.
SEGMENT = 1024
_TYPES = {
    "episode": np.int64,
    "step": np.int64,
    "observation": np.float32,
    "pixels": np.uint8,
    "action": np.float32,
    "terminated": np.bool_,
    "physics": np.float64,
}


TEXT = np.dtypes.StringDType()
_FRAME_SHAPE = b"tdjepa.shape"  # in the metadata of the field `pixels`


def join_episodes(episodes: Sequence[Mapping[str, np.ndarray]], first_episode: int) -> Rows:
    """Lay episodes end to end and number their rows. Each has one row more than it has transitions."""
    sizes = np.array([len(episode["action"]) for episode in episodes])
    columns = {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
    return in_format(columns | numbering(sizes, first_episode))


def joined(chunks: Sequence[Rows]) -> Rows:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def taken(rows: Rows, index: slice | np.ndarray) -> Rows:
    return {name: values[index] for name, values in rows.items()}


def split_episodes(rows: Rows) -> list[Rows]:
    borders = np.flatnonzero(rows["step"] == 0)[1:]
    columns = {name: np.split(values, borders) for name, values in rows.items()}
    return [dict(zip(columns, parts, strict=True)) for parts in zip(*columns.values(), strict=True)]


def numbering(sizes: np.ndarray, first_episode: int) -> Rows:
    """The `episode` and `step` columns for episodes of `sizes` rows."""
    episode = np.repeat(np.arange(len(sizes)), sizes)
    return {"episode": first_episode + episode, "step": np.arange(len(episode)) - (np.cumsum(sizes) - sizes)[episode]}


def in_format(rows: Rows) -> Rows:
    """The format's columns in its order and types, then the others by name."""
    rows = {"terminated": np.zeros(len(rows["step"]), bool)} | rows
    names = [name for name in _TYPES if name in rows] + sorted(set(rows) - set(_TYPES))
    with np.errstate(over="ignore"):  # what overflows is refused as infinite
        return {name: np.ascontiguousarray(rows[name], dtype=_TYPES.get(name)) for name in names}


def describe(rows: Rows) -> dict[str, Column]:
    return {
        name: Column(dtype="text" if values.dtype == TEXT else values.dtype.name, shape=values.shape[1:])
        for name, values in rows.items()
    }


def check_columns(found: Mapping[str, Column], expected: Mapping[str, Column], where: object, other: str) -> None:
    for name in (*expected, *found):
        if found.get(name) != expected.get(name):
            raise UserError(
                f"In {where}, {name} is {found.get(name, 'missing')}, but in {other} it is "
                f"{expected.get(name, 'missing')}. All of a dataset must have the same shapes."
            )


def check_finite(rows: Mapping[str, np.ndarray], where: object) -> None:
    """Refuse NaN and infinity in what is learned from."""
    for name in ("observation", "action", "physics"):
        if name in rows and not np.isfinite(rows[name]).all():
            row, entry = np.argwhere(~np.isfinite(rows[name]))[0]
            value = "NaN" if np.isnan(rows[name][row, entry]) else "infinite"
            place = f"episode {rows['episode'][row]}, step {rows['step'][row]}"
            raise UserError(f"In {where}, {name}[{entry}] is {value} at {place}. Mend or remove that episode.")


def segment_starts(rows: Rows) -> np.ndarray:
    return np.flatnonzero(rows["step"] & (SEGMENT - 1) == 0)  # several times faster than the remainder


def digest(rows: Rows) -> str:
    """The sum of the SHA-256 of each segment's values."""
    borders = [*segment_starts(rows).tolist(), len(rows["step"])]
    digests = []
    for start, stop in pairwise(borders):
        segment = hashlib.sha256()
        for values in rows.values():
            part = values[start:stop]
            segment.update(json.dumps(part.tolist()).encode() if part.dtype == TEXT else part.view(np.uint8).data)
        digests.append(segment.hexdigest())
    return sum_digests(digests)


def to_table(rows: Mapping[str, np.ndarray]) -> pa.Table:
    """Vectors become fixed-size lists, and frames fixed-size binary."""
    arrays = {name: _to_arrow(values) for name, values in rows.items()}
    shapes = {name: {_FRAME_SHAPE: json.dumps(values.shape[1:])} for name, values in rows.items() if values.ndim > 2}
    fields = [pa.field(name, array.type, metadata=shapes.get(name)) for name, array in arrays.items()]
    return pa.table(arrays, pa.schema(fields))


def from_table(table: pa.Table) -> Rows:
    return {field.name: _to_numpy(field, table[field.name]) for field in table.schema}


def to_parquet(rows: Rows, metadata: Mapping[str, str] | None = None) -> bytes:
    content = io.BytesIO()
    table = to_table(rows).replace_schema_metadata(metadata)
    # Dictionaries and statistics of floats cost more time than they save.
    options = {"use_dictionary": False, "write_statistics": ["episode", "step"], "write_page_checksum": True}
    # Below level 12, the frames of a running quadruped take a third of their raw size or more.
    pq.write_table(table, content, compression="zstd", compression_level={"pixels": 12}, **options)
    return content.getvalue()


def read_parquet(file: Location) -> Rows:
    content = pa.BufferReader(file.read())  # read apart, so that a store's outage is not taken for corruption
    try:
        return from_table(pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{file} is corrupt ({str(error).splitlines()[0]}). Restore it from a copy.") from None


def _to_arrow(values: np.ndarray) -> pa.Array:
    if values.ndim > 2:
        frames = pa.py_buffer(np.ascontiguousarray(values))
        return pa.Array.from_buffers(pa.binary(math.prod(values.shape[1:])), len(values), [None, frames])
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
    return pa.array(values.tolist(), pa.string()) if values.dtype == TEXT else pa.array(values)


def _to_numpy(field: pa.Field, column: pa.ChunkedArray) -> np.ndarray:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_fixed_size_binary(array.type):
        width, shape = array.type.byte_width, json.loads((field.metadata or {}).get(_FRAME_SHAPE, "[-1]"))
        frames = np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width)
        return frames.reshape(len(array), *shape)
    if pa.types.is_string(array.type):
        return np.array(array.to_pylist(), TEXT)
    if pa.types.is_fixed_size_list(array.type) or pa.types.is_list(array.type):
        return array.flatten().to_numpy(zero_copy_only=False).reshape(len(array), -1)
    return array.to_numpy(zero_copy_only=False)
