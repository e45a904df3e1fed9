"""`tdjepa data render`, and the `--pixels` of the commands that make states."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from tdjepa_ray.api.data.writing import summary
from tdjepa_ray.collection.frames import KIND, frames_recipe
from tdjepa_ray.datasets.dataset import MANIFEST, PLAN, Dataset
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.writer import DatasetWriter, Recipe
from tdjepa_ray.domains.rendering.cameras import backend
from tdjepa_ray.errors import UserError, check_count
from tdjepa_ray.storage import Location, Where

FRAME_SIZES = (8, 512)  # a segment of the largest frames stays well under Parquet's 2 GiB for a page
_STAGING = "_states"  # readers skip names with an underscore
_UNKNOWN = Origin(kind=KIND, self_collected=False, domain=None, details={})  # until the states exist


def render(
    data: Where, out: Where, *, size: int = 64, episodes: int | None = None, address: str | None = None
) -> dict[str, Any]:
    """Copy a dataset that has physics states, or its first `episodes`, with a frame for each row. Return its `info`."""
    size = check_count("--size", size, *FRAME_SIZES)
    episodes = None if episodes is None else check_count("--episodes", episodes, 1)
    with DatasetWriter.open(Location.of(out), frames_recipe(Dataset.open(data), size, episodes)) as writer:
        return summary(_render(writer, address))


def rendered(
    make_states: Callable[[Location], object],
    out: Where,
    *,
    size: int = 64,
    address: str | None = None,
    request: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Render into `out` the dataset that `make_states` writes, or continues, in the folder that it is given.

    `request` holds whatever decides the states, as JSON values. Once they are gone, it alone tells commands apart.
    """
    size = check_count("--size", size, *FRAME_SIZES)
    folder, asked = Location.of(out), {"size": size} | to_jsonable_python(request or {})
    with folder.claim((MANIFEST, PLAN), "dataset"):
        origin = _origin(folder).model_copy(update={"details": asked})
        if not (folder / MANIFEST).exists():
            backend()
        # A writer without jobs refuses another command's folder, and marks a new one as an unfinished dataset.
        if not DatasetWriter(folder, Recipe(origin, 0, [])).finished:
            _make_and_render(make_states, folder, asked, address)
        for leftover in (folder / PLAN, folder / _STAGING):
            _remove(leftover)
        return summary(Dataset.open(folder))


def _make_and_render(
    make_states: Callable[[Location], object], folder: Location, asked: dict[str, Any], address: str | None
) -> None:
    from tdjepa_ray.runtime.cluster.connection import connect

    staging = folder / _STAGING
    try:
        with connect(address):
            make_states(staging)
            recipe = frames_recipe(Dataset.open(staging), asked["size"], request=asked)
            if _origin(folder).kind == _UNKNOWN.kind:  # no frame has been rendered yet
                (folder / PLAN).write_model(recipe.origin)
            _render(DatasetWriter(folder, recipe), address)
    except UserError:
        if not any(file.name.endswith(".parquet") for file in folder.children(recursive=True)):
            for leftover in (staging, folder / PLAN):  # the mended command must find the folder free
                _remove(leftover)
        raise


def _render(writer: DatasetWriter, address: str | None) -> Dataset:
    if writer.remaining_jobs():
        backend()
        from tdjepa_ray.runtime.cluster.connection import connect
        from tdjepa_ray.runtime.data.rendering import render_shards

        with connect(address):
            render_shards(writer)
    return writer.finish()


def _origin(folder: Location) -> Origin:
    if (folder / MANIFEST).exists():
        return Dataset.open(folder).manifest.source
    return (folder / PLAN).read_model(Origin) if (folder / PLAN).exists() else _UNKNOWN


def _remove(place: Location) -> None:
    for child in place.children() if place.is_folder() else ():
        _remove(child)
    place.remove_if_empty() if place.is_folder() else place.remove()
