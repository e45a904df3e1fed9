"""Reading a finished dataset."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tdjepa_ray.datasets.manifest import Manifest
from tdjepa_ray.datasets.rows import Rows, check_columns, check_finite, describe, digest, read_parquet
from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location, Where

MANIFEST = "_manifest.json"
PLAN = "_plan.json"  # present while the dataset is being written


@dataclass(frozen=True)
class Dataset:
    folder: Location
    manifest: Manifest

    @classmethod
    def open(cls, where: Where) -> Dataset:
        folder = Location.of(where)
        if not folder.exists():
            raise UserError(f"{folder} does not exist. Make a dataset with `tdjepa data collect` or `data import`.")
        if not (folder / MANIFEST).exists():
            if (folder / PLAN).exists():
                raise UserError(f"The dataset {folder} is unfinished. Run the command that began it again.")
            raise UserError(f"{folder} is not a dataset: it has no {MANIFEST}. Convert it with `tdjepa data import`.")
        manifest = (folder / MANIFEST).read_model(Manifest)
        present = {child.name for child in folder.children()}
        for shard in manifest.shards:
            if shard.file not in present:
                raise UserError(f"{folder / shard.file} is missing from its dataset. Restore it from a copy.")
        return cls(folder, manifest)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Each shard's first row, counted through the dataset."""
        return np.cumsum([0, *(shard.rows for shard in self.manifest.shards[:-1])])

    def lengths(self, episodes: int | None = None) -> np.ndarray:
        """The transitions in each of the first `episodes`, or in each of all."""
        if episodes is not None and episodes > self.manifest.episodes:
            raise UserError(
                f"--episodes {episodes} is more than the {self.manifest.episodes} of {self.folder}. "
                "Leave it out to use them all."
            )
        return np.repeat(*np.array(self.manifest.episode_lengths).T)[:episodes]

    def read(self, index: int) -> Rows:
        """One shard, checked against the manifest."""
        shard = self.manifest.shards[index]
        file = self.folder / shard.file
        rows = read_parquet(file)
        check_columns(describe(rows), self.manifest.columns, file, MANIFEST)
        check_finite(rows, file)
        if len(rows["step"]) != shard.rows or digest(rows) != shard.digest:
            raise UserError(f"{file} is corrupt or was edited: its values do not match {MANIFEST}. Restore it.")
        return rows


def arrivals(rows: Rows) -> Rows:
    """The rows as reward functions see them: `action` is the one that led there. Meaningless where `step` is 0."""
    return rows | {"action": np.roll(rows["action"], 1, axis=0)}
