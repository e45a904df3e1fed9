"""A run folder, for its one writer. A checkpoint's marker commits it and everything logged up to its step."""

import logging
import time
from collections.abc import Mapping

from tdjepa_ray.datasets.rows import Rows, to_parquet
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import own
from tdjepa_ray.runs.checkpoints import CorruptCheckpoint
from tdjepa_ray.runs.identity import scoring_changes
from tdjepa_ray.runs.logs import AppendOnlyFile, Events, Line, encode_lines
from tdjepa_ray.runs.run import CONFIG, Run, next_aside
from tdjepa_ray.storage import Location

logger = logging.getLogger(__name__)
_SNAPSHOT = ".safetensors"
_FLUSH_SECONDS = 30.0


class RunWriter:
    """Whoever makes one must hold the folder's claim."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def write_config(self) -> None:
        self._check_not_lost()
        self._set_aside_other_scores()
        (self.run.folder / CONFIG).write_model(self.run.config)
        method, copy = own.KNOWN.get(self.run.config.method), self.run.folder / own.SOURCE_FILE
        if method and method.source and not copy.exists():
            copy.write(method.source.encode())

    def begin(self, sample: Rows) -> None:
        self.write_config()
        if not self.run.sample_file.exists():
            self.run.sample_file.write(to_parquet(sample))

    def rewind(self) -> tuple[int, dict[str, bytes] | None]:
        """Bring the folder back to its last sound checkpoint, and return that. A new run has none, at step 0."""
        step, files = self._last_sound_checkpoint()
        committed = -1 if files is None else step
        self._set_aside_after(committed)
        logs = self.run.metrics, self.run.evaluations
        metrics, evaluations = ([line for line in log.read() if line["step"] <= committed] for log in logs)
        self._metrics = AppendOnlyFile(self.run.metrics.file, encode_lines(metrics))
        self._evaluations = AppendOnlyFile(self.run.evaluations.file, encode_lines(evaluations))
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

    def _check_not_lost(self) -> None:
        """Step 0 is saved before any other is logged, so a crash never leaves progress without a checkpoint."""
        run = self.run
        if run.checkpoints.steps():
            return
        logged = [line["step"] for log in (run.metrics, run.evaluations) for line in log.read()]
        if reached := max([0, *logged, *run.checkpoints.with_weights()]):
            raise UserError(
                f"{run.folder} was trained to step {reached}, but has no complete checkpoint to continue from. "
                f"Restore {run.checkpoints.folder}, or train into a new folder."
            )

    def _set_aside_other_scores(self) -> None:
        """Scores must not stand under a configuration that did not produce them."""
        run = self.run
        if run.evaluations.file.size() and (changes := scoring_changes(Run.open(run.folder).config, run.config)):
            target = next_aside(run.folder)
            logger.warning("The scores so far go to %s, since %s changed.", target, ", ".join(changes))
            (target / CONFIG).write((run.folder / CONFIG).read())
            for file in run.improved.children():
                file.move(target / run.improved.name / file.name)
            run.evaluations.file.move(target / run.evaluations.file.name)

    def _set_aside_after(self, committed: int) -> None:
        """Training may not give the same weights again, so they are kept, with the logs that describe them."""
        run, target = self.run, next_aside(self.run.folder)
        if steps := [str(step) for step in run.checkpoints.with_weights() if step > committed]:
            logger.warning("Training cannot continue from step %s. Those files go to %s.", ", ".join(steps), target)
            for file in (run.metrics.file, run.evaluations.file):
                if file.exists():
                    (target / file.name).write(file.read())
        run.checkpoints.move_after(committed, target)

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
