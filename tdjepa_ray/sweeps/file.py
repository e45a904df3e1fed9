"""Reading a sweep file, with the files that it includes, into parts that each cross their own lists."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec

from tdjepa_ray.errors import UserError
from tdjepa_ray.jobs import Request, Resources
from tdjepa_ray.storage import Location, Where
from tdjepa_ray.sweeps.document import Node, parse
from tdjepa_ray.sweeps.schema import Header, Layers, SweepPart


@dataclass(frozen=True)
class SweepFile:
    title: str
    parts: list[SweepPart]
    resources: Resources
    trackers: dict[str, dict[str, str]]


def read_sweep(where: Where) -> SweepFile:
    root = parse(file := Location.of(where))
    parts = list(_parts(root, (), (), (str(file),)))
    header = Header.of(root.holding({key: node for key, node in root.entries().items() if key in Header.known_keys()}))
    values = header.resources.given if header.resources else {}
    with (header.resources or header).node.blamed():
        request = Request(**{key: values.pop(key) for key in ("cpus", "gpus", "learners", "workers") if key in values})
    title = posixpath.splitext(file.name)[0] if header.title is None else header.title
    return SweepFile(title, parts, Resources(request, **values), _trackers(header))


def _trackers(header: Header) -> dict[str, dict[str, str]]:
    trackers = {}
    for name, section in (("wandb", header.wandb), ("mlflow", header.mlflow)):
        if section:
            if find_spec(name) is None:
                raise section.node.mistake(f"{name} is not installed. Run: pip install '.[{name}]'")
            trackers[name] = section.given
    if ":" not in (uri := trackers.get("mlflow", {}).get("tracking_uri", ":")):
        trackers["mlflow"]["tracking_uri"] = f"sqlite:///{header.node.path(uri)}"
    return trackers


def _parts(node: Node, below: Layers, above: Layers, reading: tuple[str, ...]) -> Iterator[SweepPart]:
    """A part written in place refines what surrounds it. An included file is overruled by the one that includes it."""
    own = node.entries(SweepPart.known_keys() + ([] if below else Header.known_keys()))
    layers = (*below, own)
    if "sweeps" not in own:
        yield _merged(node, (*layers, *above))
        return
    for item in own["sweeps"].each():
        if isinstance(item.value, dict):
            yield from _parts(item, layers, above, reading)
            continue
        with item.blamed():
            if str(other := item.path()) in reading:
                raise UserError(f"{other} includes itself.")
            root = parse(other)
        yield from _parts(root, (), (*layers, *above), (*reading, str(other)))


def _merged(node: Node, layers: Layers) -> SweepPart:
    """Later layers replace the keys of earlier ones."""
    keys = {key: value for layer in layers for key, value in layer.items() if key not in Header.known_keys()}
    return SweepPart.of(node.holding(keys)).model_copy(update={"layers": layers})
