"""HDF5 files that store each episode apart: robomimic's, and those of d3rlpy 2."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import h5py
import numpy as np

from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.formats.arrays import Array, array_part, hdf5_arrays, in_memory, open_hdf5
from tdjepa_ray.importing.log import Log, Parts
from tdjepa_ray.importing.source import natural_order
from tdjepa_ray.storage import Location

_Episodes = Iterator[tuple[str, dict[str, Array]]]


def episode_groups_log(files: Sequence[Location], place: Location) -> Log | None:
    """None, if the files have neither layout."""
    with open_hdf5(files[0]) as root:
        is_robomimic, is_d3rlpy = bool(_demos(root)), "num_episodes" in root and "actions_0" in root
    if is_robomimic:
        # `dones` marks success, while the demonstration goes on, or only the last row.
        return Log("robomimic", str(place), partial(_parts, files, _robomimic), episodic=True, columns={"done": []})
    return Log("d3rlpy", str(place), partial(_parts, files, _d3rlpy), episodic=True) if is_d3rlpy else None


def _parts(files: Sequence[Location], episodes: Callable[[h5py.File, Location], _Episodes]) -> Parts:
    for file in files:
        where = None
        with open_hdf5(file) as root:
            for where, arrays in episodes(root, file):
                yield array_part(arrays, where)
        if where is None:
            raise UserError(f"{file} holds no episodes in the layout of {files[0].name}. Keep one layout in a folder.")


def _groups(parent: h5py.Group) -> list[str]:
    """Links are not followed."""
    linked = (name for name in parent if isinstance(parent.get(name, getlink=True), h5py.HardLink))
    return [name for name in linked if isinstance(parent[name], h5py.Group)]


def _demos(root: h5py.File) -> list[str]:
    names = _groups(root["data"]) if "data" in _groups(root) else []
    return sorted((name for name in names if re.fullmatch(r"demo_\d+", name)), key=natural_order)


def _robomimic(root: h5py.File, file: Location) -> _Episodes:
    for name in _demos(root):
        where = f"{name} of {file}"
        yield where, hdf5_arrays(root["data"][name], where)


def _d3rlpy(root: h5py.File, file: Location) -> _Episodes:
    """Arrays are named `actions_3`, or `observations_3_1` for the second member of a tuple."""
    episodes: dict[int, dict[str, Array]] = {}
    for name, array in hdf5_arrays(root, file).items():
        if found := re.fullmatch(r"(\D+)_(\d+)(_\d+)?", name):
            episodes.setdefault(int(found[2]), {})[found[1] + (found[3] or "")] = array
    for number, arrays in sorted(episodes.items()):
        if "actions" in arrays and "terminated" in arrays:
            count = arrays["actions"].shape[0]
            arrays |= in_memory(
                {"terminated": (np.arange(count) == count - 1) & bool(root[f"terminated_{number}"][()])}
            )
        yield f"episode {number} of {file}", arrays
