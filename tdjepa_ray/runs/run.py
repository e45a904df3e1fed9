"""A run folder, for reading."""

from dataclasses import dataclass
from urllib.parse import quote

from tdjepa_ray.datasets.rows import Rows, read_parquet
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import Method, method_name, own
from tdjepa_ray.runs.checkpoints import WEIGHTS, Checkpoints, CorruptCheckpoint
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.logs import JsonLines
from tdjepa_ray.storage import Location, Where

CONFIG = "config.json"


@dataclass(frozen=True)
class Run:
    folder: Location
    config: RunConfig

    @classmethod
    def open(cls, where: Where, method: Method | None = None) -> Run:
        """`method` is the user's own that it was trained with."""
        folder = Location.of(where)
        if not (folder / CONFIG).exists():
            cause = f"it has no {CONFIG}" if folder.exists() else "it does not exist"
            raise UserError(f"{folder} is not a run: {cause}. Name the folder that `tdjepa train --out` wrote.")
        config = (folder / CONFIG).read_model(RunConfig)
        if method is not None and (name := method_name(method)) != config.method:
            copy = f"{folder / own.SOURCE_FILE}:{own.short_name(config.method)}"
            hint = f" Its code as it was then is {copy}." * (folder / own.SOURCE_FILE).exists()
            raise UserError(f"{folder} was trained with the method {config.method}, not with {name}.{hint}")
        return cls(folder, config)

    @property
    def name(self) -> str:
        """For dashboards: the last two parts of its path."""
        return "/".join(self.folder.path.split("/")[-2:])

    @property
    def collected(self) -> Location:
        """The dataset that an online run makes."""
        return self.folder / "collected"

    @property
    def curve_file(self) -> Location:
        return self.folder / "learning_curve.png"

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints")

    @property
    def predictors(self) -> Location:
        return self.folder / "predictors"

    @property
    def improved(self) -> Location:
        return self.folder / "improved"

    def improved_file(self, way: str, step: int) -> Location:
        """A checkpoint's scores with `plan` or with `refine`."""
        return self.improved / f"{way}-{step:09d}.jsonl"

    @property
    def metrics(self) -> JsonLines:
        return JsonLines(self.folder / "metrics.jsonl")

    @property
    def evaluations(self) -> JsonLines:
        return JsonLines(self.folder / "evaluations.jsonl")

    @property
    def sample_file(self) -> Location:
        return self.folder / "sample.parquet"

    def sample(self) -> Rows:
        """States arrived in, each with the action that led there: what tasks are inferred from."""
        return read_parquet(self.sample_file)

    def clip_file(self, step: int) -> Location:
        return self.folder / "videos" / f"clip-{step}.mp4"

    def video_file(self, step: int, seed: int, choices: list[str]) -> Location:
        words = [f"step{step}", f"seed{seed}", *(quote(choice, safe="") for choice in choices)]
        return self.folder / "videos" / f"{'-'.join(words)}.mp4"

    def weights(self, step: int | None = None) -> tuple[int, bytes]:
        """The step and the agent of a checkpoint: by default, the latest."""
        steps = self.checkpoints.steps()
        if not steps:
            raise UserError(f"{self.folder} has no checkpoint yet. Run its `tdjepa train` command again.")
        step = steps[-1] if step is None else step
        if step not in steps:
            raise UserError(f"{self.folder} has no checkpoint at step {step}. It has: {_listed(steps)}.")
        try:
            return step, self.checkpoints.read(step, [WEIGHTS])[WEIGHTS]
        except CorruptCheckpoint as error:
            others = _listed([other for other in steps if other != step]) or "none is left"
            raise UserError(f"{error} Name another with --checkpoint: {others}.") from None


def next_aside(folder: Location) -> Location:
    """A new place for what a run or a sweep can no longer use, and might not make again."""
    numbers = [int(child.name) for child in (folder / "set-aside").children() if child.name.isdecimal()]
    return folder / "set-aside" / str(max(numbers, default=0) + 1)


def _listed(steps: list[int]) -> str:
    return ", ".join(map(str, steps if len(steps) <= 12 else [*steps[:3], "…", *steps[-8:]]))
