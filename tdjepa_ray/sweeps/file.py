"""Reading a sweep file, with the files that it includes, into parts that each cross their own lists."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

from pydantic import NonNegativeInt, PositiveInt

from tdjepa_ray.errors import UserError
from tdjepa_ray.jobs import Request, Resources
from tdjepa_ray.storage import Location, Where
from tdjepa_ray.sweeps.document import Node, parse

_PART_KEYS = (
    *("datasets", "data", "collect", "pixels", "methods", "preset", "seeds", "set", "grid", "equal"),
    *("tasks", "rewards", "env", "search", "finetune", "sweeps"),
)
_KEYS = (*_PART_KEYS, "title", "resources", "wandb", "mlflow")
_RESOURCES = {
    **dict.fromkeys(("cpus", "learners", "workers", "evaluators", "trials_per_learner", "concurrent"), PositiveInt),
    **dict.fromkeys(("gpus", "retries"), NonNegativeInt),
}
_TRACKERS = {"wandb": ("project", "entity", "group", "mode"), "mlflow": ("tracking_uri", "experiment_name")}


class Layer(NamedTuple):
    keys: dict[str, Node]
    folder: Location  # of its file


@dataclass(frozen=True)
class SweepPart:
    """Later layers replace the keys of earlier ones, except that `set` and `grid` add up."""

    layers: tuple[Layer, ...]
    node: Node

    def get(self, key: str) -> Node | None:
        return next((layer.keys[key] for layer in reversed(self.layers) if key in layer.keys), None)

    def each(self, key: str) -> list[Node]:
        node = self.get(key)
        return node.each() if node else []

    def folder_of(self, key: str) -> Location:
        return next(layer.folder for layer in reversed(self.layers) if key in layer.keys)


@dataclass(frozen=True)
class SweepFile:
    title: str
    parts: list[SweepPart]
    resources: Resources
    trackers: dict[str, dict[str, str]]


def read_sweep(where: Where) -> SweepFile:
    file = Location.of(where)
    root = _read(file)
    keys = root.entries(_KEYS)
    given = keys["resources"].entries(_RESOURCES) if "resources" in keys else {}
    values: dict[str, Any] = {key: node.to(_RESOURCES[key]) for key, node in given.items()}
    with keys.get("resources", root).blamed():
        request = Request(**{key: values.pop(key) for key in ("cpus", "gpus", "learners", "workers") if key in values})
    trackers = {
        name: {key: node.text for key, node in keys[name].entries(known).items()}
        for name, known in _TRACKERS.items()
        if name in keys
    }
    for name in trackers:
        if find_spec(name) is None:
            raise keys[name].mistake(f"{name} is not installed. Run: pip install '.[{name}]'")
    uri = trackers.get("mlflow", {}).get("tracking_uri", ":")
    if ":" not in uri:
        trackers["mlflow"]["tracking_uri"] = f"sqlite:///{relative_to(file.parent, uri)}"
    title = keys["title"].text if "title" in keys else posixpath.splitext(file.name)[0]
    return SweepFile(title, list(_parts(root, file, (), (), (str(file),))), Resources(request, **values), trackers)


def relative_to(folder: Location, path: str) -> Location:
    path = path.replace("\\", "/")
    if "://" in path or path.startswith(("/", "~")):
        return Location.of(path)
    if folder.is_local:
        return Location.of(posixpath.join(folder.path, path))
    for name in posixpath.normpath(path).split("/"):
        folder = folder.parent if name == ".." else folder / name
    return folder


def _read(file: Location) -> Node:
    if not file.exists() or file.is_folder():
        raise UserError(f"{file} is not a file. Name a sweep file, such as tune_configs/demo.yaml.")
    with file.open() as stream:
        return parse(stream.read(2**20 + 1), str(file))


def _parts(
    node: Node, file: Location, below: tuple[Layer, ...], above: tuple[Layer, ...], reading: tuple[str, ...]
) -> Iterator[SweepPart]:
    """A part written in place refines what surrounds it. An included file is overruled by the one that includes it."""
    layers = (*below, Layer(node.entries(_PART_KEYS if below else _KEYS), file.parent))
    if "sweeps" not in layers[-1].keys:
        yield SweepPart((*layers, *above), node)
        return
    for item in layers[-1].keys["sweeps"].each():
        if isinstance(item.value, dict):
            yield from _parts(item, file, layers, above, reading)
            continue
        with item.blamed():
            other = relative_to(file.parent, item.text)
            if str(other) in reading:
                raise UserError(f"{other} includes itself.")
            root = _read(other)
        yield from _parts(root, other, (), (*layers, *above), (*reading, str(other)))
