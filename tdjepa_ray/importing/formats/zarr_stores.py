"""Logs that are zarr groups, such as Diffusion Policy's replay buffers."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.formats.arrays import Array, array_part
from tdjepa_ray.importing.log import Parts
from tdjepa_ray.storage import Location


def is_zarr(place: Location) -> bool:
    if not place.is_folder():
        return place.name.endswith(".zarr.zip")
    return (place / ".zgroup").exists() or (place / "zarr.json").exists()


def zarr_parts(place: Location) -> Parts:
    import zarr.storage

    if not place.is_local:
        raise UserError(f"{place} is a zarr store, which is read only from a disk. Copy it to one.")
    kind: Any = zarr.storage.LocalStore if place.is_folder() else zarr.storage.ZipStore
    with closing(kind(place.path, read_only=True)) as store:
        with _blaming(place):
            members = dict(zarr.open_group(store, mode="r").members(max_depth=None))
        arrays = {}
        for name, array in sorted(members.items()):
            if isinstance(array, zarr.Array):
                if 'pickle"' in json.dumps(array.metadata.to_dict(), default=str):
                    raise UserError(f"In {place}, {name} is pickled, and unpickling could run code. Store numbers.")
                arrays[name] = Array(array.shape, max(array.dtype.itemsize, 1), partial(_rows, array, place))
        yield array_part(arrays, str(place))


def _rows(array: Any, place: Location, rows: slice) -> np.ndarray:
    with _blaming(place):
        return array[rows]


@contextmanager
def _blaming(place: Location) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each codec has errors of its own
        raise UserError(f"{place} is corrupt or no zarr group ({error!s:.160}). Download or copy it again.") from None
