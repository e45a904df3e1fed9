"""A run folder, for its one writer. A checkpoint's marker commits it and everything logged up to its step."""

import logging
import time
from collections.abc import Mapping

from tdjepa_ray.datasets.rows import Rows, to_parquet
from tdjepa_ray.errors import UserError
from tdjepa_ray.runs.checkpoints import CorruptCheckpoint
from tdjepa_ray.runs.logs import Events, Growing, Line, encode_lines
from tdjepa_ray.runs.run import CONFIG, Run
from tdjepa_ray.storage import Location

logger = logging.getLogger(__name__)
_SNAPSHOT = ".safetensors"
_FLUSH_SECONDS = 30.0


class RunWriter:
    """Whoever makes one must hold the folder's claim."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def write_config(self) -> None:
        (self.run.folder / CONFIG).write_model(self.run.config)

    def begin(self, sample: Rows) -> None:
        self.write_config()
        if not self.run.sample_file.exists():
            self.run.sample_file.write(to_parquet(sample))

    def rewind(self) -> tuple[int, dict[str, bytes] | None]:
        """Bring the folder back to its last sound checkpoint, and return that. A new run has none, at step 0."""
        step, files = self._last_sound_checkpoint()
        committed = -1 if files is None else step
        self.run.checkpoints.discard_after(committed)
        logs = self.run.metrics, self.run.evaluations
        metrics, evaluations = ([line for line in log.read() if line["step"] <= committed] for log in logs)
        self._metrics = Growing(self.run.metrics.file, encode_lines(metrics))
        self._evaluations = Growing(self.run.evaluations.file, encode_lines(evaluations))
        self.last_scored = evaluations[-1]["step"] if evaluations else -1
        for waiting in self.waiting_snapshots():
            if not self.last_scored < waiting <= committed:
                self.snapshot_file(waiting).remove()
        self._events = Events(self.run.folder / "tensorboard", metrics, evaluations)
        self._flushed = time.monotonic()
        return step, files

    def add_metrics(self, line: Line) -> None:
        self._metrics.add(encode_lines([line]))
        self._events.add_metrics(line)
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self._flush()

    def add_checkpoint(self, step: int, files: Mapping[str, bytes]) -> None:
        self._flush()
        self.run.checkpoints.write(step, files)

    def add_evaluation(self, line: Line) -> None:
        self._evaluations.add(encode_lines([line]))
        self._events.add_evaluation(line)
        self._flush()
        self.last_scored = line["step"]
        self.snapshot_file(line["step"]).remove()
        self._snapshots.remove_if_empty()

    def snapshot_file(self, step: int) -> Location:
        """Where weights wait until their score is written."""
        return self._snapshots / f"{step:09d}{_SNAPSHOT}"

    def waiting_snapshots(self) -> list[int]:
        names = [child.name.removesuffix(_SNAPSHOT) for child in self._snapshots.children()]
        return sorted(int(name) for name in names if name.isdecimal())

    @property
    def _snapshots(self) -> Location:
        return self.run.folder / "snapshots"

    def _flush(self) -> None:
        for file in (self._metrics, self._evaluations, self._events):
            file.flush()
        self._flushed = time.monotonic()

    def _last_sound_checkpoint(self) -> tuple[int, dict[str, bytes] | None]:
        steps = self.run.checkpoints.steps()
        for step in reversed(steps):
            try:
                return step, self.run.checkpoints.read(step)
            except CorruptCheckpoint as error:
                if step == steps[0]:
                    raise UserError(
                        f"{error} No earlier one is left: restore it, or train into a new folder."
                    ) from None
                logger.warning("%s Going back to the one before.", error)
        return 0, None
