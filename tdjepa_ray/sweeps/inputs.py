"""The datasets of a sweep: where each lies, and how to get one that is missing."""

import posixpath
import shlex
from dataclasses import dataclass, field
from typing import Any

from tdjepa_ray import domains
from tdjepa_ray.datasets.dataset import MANIFEST, Dataset
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.fetching.published import Published, published
from tdjepa_ray.storage import Location
from tdjepa_ray.sweeps.document import Node, relative_to
from tdjepa_ray.sweeps.schema import Collect, SweepPart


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
        root, found = self._root or (part.data.path() if part.data else None), []
        for each in part.datasets:
            with each.blamed():
                folder = relative_to(root, each.text) if root else each.path()
            found.append(self.named(folder, each, part.collect.get(each.text) or part.collect.get(folder.name)))
        listed = {text for each in part.datasets for text in (each.text, name_of(each.text))}
        for name, recipe in part.collect.items():
            if name not in listed:
                found.append(self.named(self._out / "data" / name_of(name), recipe.node, recipe))
        return found

    def named(self, folder: Location, node: Node, recipe: Collect | None = None) -> Input:
        if folder.name not in self.all:
            self.all[folder.name] = Input(folder.name, folder, node, _arguments(recipe, folder.name) if recipe else {})
            self.all[folder.name].look()
        if str((known := self.all[folder.name]).folder) != str(folder):
            raise node.mistake(f"{folder} has the same name as {known.folder}, so tables would mix them. Rename one.")
        return known


def name_of(path: str) -> str:
    return posixpath.basename(path.replace("\\", "/").partition("?")[0].rstrip("/"))


def _arguments(recipe: Collect, name: str) -> dict[str, Any]:
    if recipe.episodes is None:
        raise recipe.node.mistake(f"Say how many episodes to collect for {name}, as in `{{episodes: 200}}`.")
    with recipe.node.entries().get("domain", recipe.node).blamed():
        domains.domain(recipe.domain or name)
    return {"domain": name} | recipe.given
