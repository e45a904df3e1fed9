"""Logs that are named arrays: in .npz files, in HDF5 files, or in memory."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np
import pyarrow as pa

from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.archives import ArrayReader, array_names, open_archive
from tdjepa_ray.importing.log import PIECE_BYTES, Part, Parts, Piece
from tdjepa_ray.storage import Location

ARRAY_LIMIT = 2**38  # bytes, unpacked: four times OGBench's largest
_ROW_LIMIT = 2**24  # bytes of a row as stored, which may be wider than it is kept


class Array(NamedTuple):
    shape: tuple[int, ...]
    itemsize: int
    rows: Callable[[slice], np.ndarray | pa.Array]  # asked for in order


def array_part(arrays: Mapping[str, Array], where: str) -> Part:
    arrays = _with_episodes(arrays, where)
    lengths = {name: array.shape[0] if array.shape else 0 for name, array in arrays.items()}
    return Part(where, list(arrays), partial(_pieces, arrays, lengths, where), lengths)


def _with_episodes(arrays: Mapping[str, Array], where: str) -> Mapping[str, Array]:
    """Diffusion Policy's replay buffers list the row after each episode, in `episode_ends`."""
    name = next((name for name in ("meta/episode_ends", "episode_ends") if name in arrays), None)
    others = {
        each.removeprefix("data/"): array for each, array in arrays.items() if each != name and each[:5] != "meta/"
    }
    count = max((array.shape[0] for array in others.values() if array.shape), default=0)
    if name is None or arrays[name].shape in ((), (count,)):  # with a row for each step, it is a flag
        return arrays
    ends = np.ravel(arrays[name].rows(slice(0, arrays[name].shape[0])))
    if ends.dtype.kind not in "iuf" or ends[-1:].tolist() != [count] or (ends[1:] < ends[:-1]).any():
        raise UserError(f"In {where}, {name} must rise to {count}, the number of rows. Mend it, or rename it.")
    return others | {"episode": Array((count,), 8, partial(_episodes_of, ends))}


def _episodes_of(ends: np.ndarray, rows: slice) -> np.ndarray:
    return np.searchsorted(ends, np.arange(rows.start, rows.stop), "right")


def _pieces(arrays: Mapping[str, Array], lengths: dict[str, int], where: str, names: Sequence[str]) -> Iterator[Piece]:
    widths = {name: math.prod(arrays[name].shape[1:]) * arrays[name].itemsize for name in names}
    for name, width in widths.items():
        if not 0 < width <= _ROW_LIMIT or width * lengths[name] > ARRAY_LIMIT:
            raise UserError(
                f"In {where}, {name} has the shape {list(arrays[name].shape)}, outside the limits of 1 MiB a row "
                f"and {ARRAY_LIMIT // 2**30} GiB an array. Give it one row for each step, or split it."
            )
    count, at_once = max(lengths[name] for name in names), PIECE_BYTES // sum(widths.values()) + 1
    for start in range(0, count, at_once):
        numbers, columns = np.arange(start, min(start + at_once, count)), {}
        for name in names:
            values = _to_arrow(arrays[name].rows(slice(start, min(start + at_once, lengths[name]))), name, where)
            lacking = len(numbers) - len(values)  # the last state has no action
            columns[name] = pa.concat_arrays([values, pa.nulls(lacking, values.type)]) if lacking else values
        yield columns, numbers


def _to_arrow(values: np.ndarray | pa.Array, name: str, where: str) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    flat = values.reshape(-1)
    try:
        if flat.dtype.kind in "OSUT":
            array = pa.array((flat.astype(str) if flat.dtype.kind == "S" else flat).tolist())
        else:
            array = pa.array(flat.astype(flat.dtype.newbyteorder("="), copy=False))
    except (pa.ArrowException, UnicodeError) as error:
        raise UserError(f"In {where}, {name} cannot be read ({error}). Store numbers, times or text.") from None
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def in_memory(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Array]:
    """Nested mappings get names such as `infos/speed`."""
    arrays: dict[str, Array] = {}
    for key, value in values.items():
        if isinstance(value, list | tuple) and value and all(isinstance(row, Mapping) for row in value):
            value = {name: [row.get(name) for row in value] for name in value[0]}
        if isinstance(value, Mapping):
            arrays |= in_memory(value, f"{prefix}{key}/")
            continue
        try:
            array = np.asarray(value)
        except ValueError:  # ragged: the row is named when it is read
            array = np.fromiter(value, object)
        arrays[f"{prefix}{key}"] = Array(array.shape, array.itemsize, array.__getitem__)
    return arrays


def npz_parts(files: Sequence[Location]) -> Parts:
    for file in files:
        with file.open() as stream, open_archive(stream, file) as archive:
            readers = {name: ArrayReader(archive, name, file, "biufUSM") for name in array_names(archive)}
            arrays = {name: Array(r.shape, r.dtype.itemsize, partial(_next_rows, r)) for name, r in readers.items()}
            yield array_part(arrays, str(file))


def _next_rows(reader: ArrayReader, rows: slice) -> np.ndarray:
    return reader.read(rows.stop - rows.start)


def hdf5_parts(files: Sequence[Location]) -> Parts:
    for file in files:
        with open_hdf5(file) as root:
            arrays = hdf5_arrays(root, file)
            # D4RL describes the collecting policy there.
            yield array_part({name: each for name, each in arrays.items() if name[:9] != "metadata/"}, str(file))


@contextmanager
def open_hdf5(file: Location) -> Iterator[h5py.File]:
    with file.open() as stream:
        with _blaming(file):
            root = h5py.File(stream, "r")
        with root:
            yield root


def hdf5_arrays(group: h5py.Group, where: object) -> dict[str, Array]:
    """All arrays below `group`. Links are not followed."""
    arrays = {}

    def add(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise UserError(f"In {where}, {name} lies in other files, which are not opened. Store it in this one.")
            width = 2**14 if h5py.check_vlen_dtype(item.dtype) == np.uint8 else item.dtype.itemsize  # an image's bytes
            arrays[name] = Array(item.shape or (), width, partial(_hdf5_rows, item, where))

    with _blaming(where):
        group.visititems(add)
    return arrays


def _hdf5_rows(dataset: h5py.Dataset, where: object, rows: slice) -> np.ndarray:
    with _blaming(where):
        return (dataset.asstr("utf-8") if h5py.check_string_dtype(dataset.dtype) else dataset)[rows]


@contextmanager
def _blaming(where: object) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, KeyError, UnicodeError) as error:
        raise UserError(f"{where} is corrupt or not HDF5 ({error}). Download or copy it again.") from None
