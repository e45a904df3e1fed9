"""Telling which format a log has."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.formats.arrays import array_part, hdf5_parts, in_memory, npz_parts
from tdjepa_ray.importing.formats.delimited import csv_parts
from tdjepa_ray.importing.formats.dialects import COMPRESSIONS
from tdjepa_ray.importing.formats.episode_groups import episode_groups_log
from tdjepa_ray.importing.formats.lerobot import is_lerobot, lerobot_log
from tdjepa_ray.importing.formats.minari import find_minari, minari_folder, minari_log
from tdjepa_ray.importing.formats.rllib import rllib_log
from tdjepa_ray.importing.formats.tables import open_parquet, parquet_parts, table_part
from tdjepa_ray.importing.formats.zarr_stores import is_zarr, zarr_parts
from tdjepa_ray.importing.log import Log, Part, Parts
from tdjepa_ray.importing.roles import Choices
from tdjepa_ray.importing.source import files_in
from tdjepa_ray.storage import Location

_KINDS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".tsv": "csv", ".npz": "npz"}
_KINDS |= {".hdf5": "hdf5", ".h5": "hdf5", ".hdf": "hdf5"}
_FORMATS = "Name Parquet, CSV, TSV, .npz, HDF5 or zarr files, a Minari or LeRobot dataset, or ExoRL's zip."


def file_log(place: Location, choices: Choices) -> Log:
    if is_zarr(place):
        return Log("zarr", str(place), partial(zarr_parts, place))
    if is_lerobot(place):
        return lerobot_log(place)
    found = files_in(place)
    if folder := minari_folder(place) or find_minari(place, found.values()):
        return minari_log(folder)
    by_kind = _by_kind(place, found)
    if not by_kind:
        what = "holds no .npz episodes, tables or HDF5 files" if place.is_folder() else "is of no known format"
        raise UserError(f"{place} {what}. {_FORMATS}")
    (kind, files), *others = by_kind.items()
    if others:
        raise UserError(f"{place} holds both {files[0].name} and {others[0][1][0].name}. Keep one format in a folder.")
    if kind == "parquet":
        with open_parquet(files[0]) as parquet:
            is_ours = any(key.startswith(b"tdjepa.") for key in parquet.schema_arrow.metadata or ())
        parts = partial(parquet_parts, files, place)
        return rllib_log(files, place) or Log(kind, str(place), parts, on_arrival=is_ours, exact=is_ours)
    if kind == "csv":
        return Log(kind, str(place), partial(csv_parts, files, choices, {}))
    if kind == "npz":
        return Log(kind, str(place), partial(npz_parts, files))
    return episode_groups_log(files, place) or Log(kind, str(place), partial(hdf5_parts, files))


def is_log(place: Location) -> bool:
    return bool(is_zarr(place) or minari_folder(place) or _by_kind(place, files_in(place)))


def _by_kind(place: Location, files: Mapping[str, Location]) -> dict[str, list[Location]]:
    kinds = _KINDS if place.is_folder() else _KINDS | {".txt": "csv"}
    by_kind: dict[str, list[Location]] = {}
    for name, file in files.items():
        path = PurePosixPath(name.lower())
        packed = path.suffix in COMPRESSIONS
        kind = kinds.get(PurePosixPath(path.stem).suffix if packed else path.suffix)
        if kind and (kind == "csv" or not packed):
            by_kind.setdefault(kind, []).append(file)
    return by_kind


def memory_log(data: Any, name: str = "the data") -> Log:
    """A mapping of arrays, a table, or a list of either with one for each episode."""
    episodic = isinstance(data, Sequence)
    named = {f"episode {k}": each for k, each in enumerate(data)} if episodic else {name: data}

    def parts() -> Parts:
        for where, each in named.items():
            yield _part(each, where)

    return Log("arrays", name, parts, episodic)


def _part(data: Any, where: str) -> Part:
    if isinstance(data, Mapping):
        arrays = in_memory(data)
        if "steps/action" in arrays:  # an episode of RLDS, beside its metadata
            arrays = {name.removeprefix("steps/"): each for name, each in arrays.items() if name.startswith("steps/")}
        return array_part(arrays, where)
    if not hasattr(data, "__arrow_c_stream__") or isinstance(data, pa.RecordBatchReader):
        raise UserError(f"Cannot import {where}, a {type(data).__name__}. Give a mapping of arrays, or a table.")
    try:
        return table_part(pa.table(data), where)
    except (pa.ArrowException, ValueError) as error:
        raise UserError(f"Cannot import {where} as a table ({error}). Give a mapping of arrays.") from None
