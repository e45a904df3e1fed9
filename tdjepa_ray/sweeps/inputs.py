"""The datasets of a sweep: where each lies, and how to get one that is missing."""

import posixpath
import shlex
from dataclasses import dataclass, field
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from tdjepa_ray import domains
from tdjepa_ray.datasets.dataset import MANIFEST, Dataset
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.fetching.published import Published, published
from tdjepa_ray.storage import Location
from tdjepa_ray.sweeps.document import Node
from tdjepa_ray.sweeps.file import SweepPart, relative_to

_COLLECT = {"domain": str, "episodes": PositiveInt, "explorer": str, "preset": str, "seed": NonNegativeInt}
_COLLECT |= {"pixels": bool, "size": PositiveInt, "walking_steps": PositiveInt}


@dataclass(eq=False)
class Input:
    name: str
    folder: Location
    node: Node
    collect: dict[str, Any] = field(default_factory=dict)  # the arguments of `data collect`, if the sweep makes it
    dataset: Dataset | None = None

    def look(self) -> None:
        with self.node.blamed():
            self.dataset = Dataset.open(self.folder) if (self.folder / MANIFEST).exists() else None

    @property
    def published(self) -> Published | None:
        """A folder that is named after one of the paper's datasets, perhaps with `-pixels`, is expected to hold it."""
        try:
            return published(self.folder.name.removesuffix("-pixels"))
        except UserError:
            return None

    @property
    def domain(self) -> str | None:
        if self.dataset:
            return self.dataset.manifest.source.domain
        if self.collect:
            return domains.domain(self.collect["domain"]).name
        return self.published.domain if self.published else None

    def command(self, pixels: bool, episodes: int | None) -> str:
        """That gets it."""
        out = f"--out {shlex.quote(str(self.folder))}"
        if self.collect:
            options = {key: value for key, value in self.collect.items() if key not in ("domain", "pixels")}
            words = [f"--{key.replace('_', '-')} {value}" for key, value in options.items()]
            words += ["--pixels"] * self.collect.get("pixels", False)
            return f"tdjepa data collect {shlex.quote(self.collect['domain'])} {' '.join(words)} {out}"
        if self.published:
            cap = f" --episodes {episodes}" if episodes and episodes < self.published.episodes else ""
            return f"tdjepa data fetch {self.published.name}{' --pixels' * pixels}{cap} {out}"
        return f"tdjepa data import PATH {out}"


class Inputs:
    """Each folder is opened once, however many parts name it."""

    def __init__(self, out: Location, root: Location | None) -> None:
        self._out, self._root = out, root
        self.all: dict[str, Input] = {}

    def of(self, part: SweepPart) -> list[Input]:
        """One that only `collect` names lies in the sweep's own folder."""
        node = part.get("collect")
        recipes = node.entries() if node else {}
        found = []
        for each in part.each("datasets"):
            with each.blamed():
                folder = relative_to(self._root or self._folder_of(part), each.text)
            found.append(self.named(folder, each, recipes.get(each.text) or recipes.get(folder.name)))
        listed = {text for each in part.each("datasets") for text in (each.text, name_of(each.text))}
        for name, recipe in recipes.items():
            if name not in listed:
                found.append(self.named(self._out / "data" / name_of(name), recipe, recipe))
        return found

    def named(self, folder: Location, node: Node, recipe: Node | None = None) -> Input:
        if folder.name not in self.all:
            self.all[folder.name] = Input(folder.name, folder, node, _recipe(recipe, folder.name) if recipe else {})
            self.all[folder.name].look()
        if str((known := self.all[folder.name]).folder) != str(folder):
            raise node.mistake(f"{folder} has the same name as {known.folder}, so tables would mix them. Rename one.")
        return known

    @staticmethod
    def _folder_of(part: SweepPart) -> Location:
        root = part.get("data")
        return relative_to(part.folder_of("data"), root.text) if root else part.folder_of("datasets")


def name_of(path: str) -> str:
    return posixpath.basename(path.replace("\\", "/").partition("?")[0].rstrip("/"))


def _recipe(node: Node, name: str) -> dict[str, Any]:
    recipe = {"domain": name} | {key: each.to(_COLLECT[key]) for key, each in node.entries(_COLLECT).items()}
    if "episodes" not in recipe:
        raise node.mistake(f"Say how many episodes to collect for {name}, as in `{{episodes: 200}}`.")
    with node.blamed():
        domains.domain(recipe["domain"])
    return recipe
