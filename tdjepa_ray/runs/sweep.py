"""A sweep's folder: the list of its trials, a run folder for each, and why some have no result."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pydantic

from tdjepa_ray.datasets.manifest import Frozen
from tdjepa_ray.errors import UserError
from tdjepa_ray.runs.run import CONFIG, next_aside
from tdjepa_ray.storage import Location
from tdjepa_ray.versions import readable_up_to

FORMAT_VERSION = 1
SWEEP = "sweep.json"
_FolderName = pydantic.Field(pattern=r"^\w[\w.=-]*$")


class Trial(Frozen):
    """Trials that differ only in `name` and `seed` are the repeats of one grid point."""

    name: str = _FolderName
    dataset: str  # as the sweep file names it
    pixels: bool
    method: str  # of a fine-tuning trial: the method that it starts from
    task: str | None = None  # the one task of `td3` or of fine-tuning
    finetunes: bool = False
    point: dict[str, Any]  # the settings that tell it from the other grid points
    seed: int
    steps: int


class Listing(Frozen):
    """`sweep.json`: the trials of the file that was last run into the folder."""

    format: Literal["tdjepa-sweep"] = "tdjepa-sweep"
    version: Annotated[int, readable_up_to(FORMAT_VERSION)] = FORMAT_VERSION
    title: str
    trials: list[Trial]


class TrialStatus(Frozen):
    """Of a trial that did not reach its last step, and is not just waiting to go on."""

    state: Literal["failed", "stopped"]  # stopped: by the search, for scoring less than its comparison group
    message: str


@dataclass(frozen=True)
class SweepFolder:
    folder: Location

    @property
    def listing_file(self) -> Location:
        return self.folder / SWEEP

    def check_ours(self) -> None:
        """A user's own file may have the name of the listing, and must not be replaced."""
        if self.folder.is_folder() and self.listing_file.exists():
            try:
                self.listing_file.read_model(Listing)
            except UserError as error:
                raise UserError(f"{error} A sweep would replace it. Move it, or name another --out.") from None

    def run_folder(self, name: str) -> Location:
        return self.folder / "trials" / name

    def set_aside(self, name: str) -> Location:
        """Move a trial's run away, so that it begins again. Its config goes last, so a crash only repeats this."""
        folder, target = self.run_folder(name), next_aside(self.folder) / name
        deepest_first = folder.children(recursive=True)[::-1]
        for child in sorted(deepest_first, key=lambda child: child.name == CONFIG):
            if child.is_folder():
                child.remove_if_empty()
            elif child.exists():  # in an object store, a folder vanishes with its last file
                child.move(target / child.path.removeprefix(f"{folder.path}/"))
        return target

    def status_file(self, name: str) -> Location:
        return self.folder / "endings" / f"{name}.json"

    def begun(self) -> set[str]:
        return {child.name for child in (self.folder / "trials").children()}

    def statuses(self) -> dict[str, TrialStatus]:
        files = [file for file in (self.folder / "endings").children() if file.name.endswith(".json")]
        return {file.name.removesuffix(".json"): file.read_model(TrialStatus) for file in files if file.name[0] != "."}
