"""Minari's datasets. Only their arrays and spaces are read: the environment that they name is never made."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pydantic

from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.formats.arrays import Array, array_part, hdf5_arrays, open_hdf5
from tdjepa_ray.importing.formats.tables import blaming, open_parquet, plain_columns, shaped
from tdjepa_ray.importing.log import Log, Parts
from tdjepa_ray.importing.roles import listed
from tdjepa_ray.importing.source import natural_order
from tdjepa_ray.storage import Location

_METADATA, _HDF5 = "metadata.json", "main_data.hdf5"
_OUTCOMES = {"reward": ["rewards"], "terminated": ["terminations"], "truncated": ["truncations"]}
_Spaces = dict[str, dict[str, Any]]  # by the name of the array


class _Metadata(pydantic.BaseModel):
    total_episodes: int
    data_format: str = "hdf5"
    jpeg_encoding: bool = True
    observation_space: pydantic.Json[dict[str, Any]] = {}
    action_space: pydantic.Json[dict[str, Any]] = {}


def minari_folder(place: Location) -> Location | None:
    """The dataset's `data` folder, if `place` is the dataset, that folder or its HDF5 file."""
    for folder in [place, place / "data"] if place.is_folder() else [place.parent] * (place.name == _HDF5):
        if (folder / _METADATA).exists() and ((folder / _HDF5).exists() or (folder / "0" / _METADATA).exists()):
            return folder
    return None


def find_minari(place: Location, files: Iterable[Location]) -> Location | None:
    """The `data` folder of the one dataset among the `files` of `place`, which may be a namespace."""
    folders = [file.parent for file in files if file.name == _METADATA and file.parent.name == "data"]
    found = [folder for folder in folders if minari_folder(folder)]
    if len(found) > 1:
        names = listed([folder.parent.path.removeprefix(place.path).strip("/") for folder in found])
        raise UserError(f"{place} holds several Minari datasets: {names}. Name the folder of one.")
    return found[0] if found else None


def minari_log(folder: Location) -> Log:
    metadata = (folder / _METADATA).read_model(_Metadata)
    observations = dict(_leaves("observations", metadata.observation_space))
    actions = dict(_leaves("actions", metadata.action_space))
    discrete = [each for name, space in actions.items() for each in _discrete(space, f"In {folder}, {name}")]
    states = [name for name, space in observations.items() if space.get("type") != "Text"]
    columns = {"observation": states, "action": list(actions)} | _OUTCOMES
    parts = partial(_parts, folder, metadata, observations)
    return Log("minari", str(folder), parts, episodic=True, columns=columns, exact=True, discrete=discrete)


def _discrete(space: dict[str, Any], what: str) -> list[bool]:
    """For each of its entries."""
    match space.get("type", "Box"):
        case "Box":
            return ["int" in space.get("dtype", "")] * math.prod(space["shape"]) if "shape" in space else []
        case "Discrete":
            return [True]
        case "MultiDiscrete":
            return [True] * np.size(space.get("nvec", ()))
        case "MultiBinary":
            return [True] * int(np.prod(space.get("n", 0)))
    raise UserError(f"{what} are {space['type']}. Actions must be Box, Discrete, MultiDiscrete or MultiBinary.")


def _leaves(name: str, space: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """In the order in which Gymnasium flattens them."""
    members = space.get("subspaces")
    if members is None:
        yield name, space
        return
    for key, member in members.items() if isinstance(members, dict) else enumerate(members):
        yield from _leaves(f"{name}/{key}", member)


def _parts(folder: Location, metadata: _Metadata, spaces: _Spaces) -> Parts:
    episodes = _hdf5_episodes if metadata.data_format == "hdf5" else _arrow_episodes
    for where, arrays in episodes(folder, metadata, spaces):
        yield array_part(dict(sorted(arrays.items())), where)


def _hdf5_episodes(folder: Location, metadata: _Metadata, spaces: _Spaces) -> Iterator[tuple[str, dict[str, Array]]]:
    with open_hdf5(folder / _HDF5) as root:
        for number in range(metadata.total_episodes):
            key, where = f"episode_{number}", f"episode_{number} of {folder / _HDF5}"
            if not isinstance(root.get(key, getlink=True), h5py.HardLink):
                raise _missing(where)
            arrays = {name.replace("/_index_", "/"): each for name, each in hdf5_arrays(root[key], where).items()}
            for name, array in arrays.items():
                if len(spaces.get(name, {}).get("shape", ())) > max(len(array.shape) - 1, 1):  # JPEG files
                    arrays[name] = Array(array.shape[:1], math.prod(spaces[name]["shape"]), partial(_as_bytes, array))
            yield where, arrays


def _as_bytes(array: Array, rows: slice) -> pa.Array:
    return pa.array([row.tobytes() for row in array.rows(rows)], pa.large_binary())


def _arrow_episodes(folder: Location, metadata: _Metadata, spaces: _Spaces) -> Iterator[tuple[str, dict[str, Array]]]:
    for number in range(metadata.total_episodes):
        where = folder / str(number)
        files = [file for file in where.children() if file.name.startswith("part-")]
        if not files:
            raise _missing(where)
        table = pa.concat_tables(map(_table, sorted(files, key=lambda file: natural_order(file.name))))
        arrays = {}
        for name, column in plain_columns(pa.concat_batches(table.to_batches())).items():
            shape = spaces.get(name, {}).get("shape", ())
            if len(shape) > 1 and pa.types.is_fixed_size_list(column.type):
                column = shaped(column, shape)
            if not name.startswith(("observations", "infos")):
                column = column[:-1]  # padding
            width = max(math.prod(shape), column.nbytes // max(len(column), 1), 1)
            arrays[name] = Array((len(column),), width, column.__getitem__)
        yield str(where), arrays


def _table(file: Location) -> pa.Table:
    if file.name.endswith(".parquet"):
        with open_parquet(file) as parquet:
            return parquet.read(use_threads=False)
    with file.open() as stream, blaming(file, "an Arrow file"):
        table = pa.ipc.open_file(stream).read_all()
        table.validate(full=True)
        return table


def _missing(where: object) -> UserError:
    return UserError(f"{where} is missing, though {_METADATA} counts it. Download or copy the dataset again.")
