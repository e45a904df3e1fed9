"""A checkpoint is a folder of immutable files, and a marker that is written last and holds their checksums."""

import hashlib
from collections.abc import Iterable, Mapping

from tdjepa_ray.datasets.manifest import Frozen
from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location

WEIGHTS = "agent.safetensors"  # all that acting needs
TRAINING = "training.safetensors"  # targets, optimiser, random stream and the open window of metrics
OPEN_EPISODES = "episodes.parquet"  # of an online run: those that have not ended yet
_MARKER = "complete.json"


class CorruptCheckpoint(UserError):
    pass


class Marker(Frozen):
    step: int
    sha256: dict[str, str]


class Checkpoints:
    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        """Those that are complete, in order."""
        return [step for step in self._begun() if (self._place(step) / _MARKER).exists()]

    def write(self, step: int, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            (self._place(step) / name).write(content)
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        (self._place(step) / _MARKER).write_model(Marker(step=step, sha256=checksums))

    def read(self, step: int, names: Iterable[str] | None = None) -> dict[str, bytes]:
        place = self._place(step)
        try:
            marker = (place / _MARKER).read_model(Marker)
            files = {name: (place / name).read() for name in names or {WEIGHTS, TRAINING, *marker.sha256}}
        except UserError as error:
            raise CorruptCheckpoint(f"The checkpoint at step {step} is corrupt. {error}") from None
        for name, content in files.items():
            if hashlib.sha256(content).hexdigest() != marker.sha256.get(name):
                raise CorruptCheckpoint(f"The checkpoint at step {step} is corrupt: {place / name} has changed.")
        return files

    def with_weights(self) -> list[int]:
        """Those that hold an agent, complete or not."""
        return [step for step in self._begun() if (self._place(step) / WEIGHTS).exists()]

    def move_after(self, last: int, target: Location) -> None:
        """Move later checkpoints out of the way. They are unfinished or corrupt, but their weights may be intact."""
        for place in (self._place(step) for step in self._begun() if step > last):
            for name in (_MARKER, WEIGHTS, TRAINING, OPEN_EPISODES):
                if (place / name).exists():
                    (place / name).move(target / place.name / name)
            place.remove_if_empty()

    def _begun(self) -> list[int]:
        return sorted(int(child.name) for child in self.folder.children() if child.name.isdecimal())

    def _place(self, step: int) -> Location:
        return self.folder / f"{step:09d}"
