"""`tdjepa train` and `tdjepa quickstart`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tdjepa_ray.api.data.collecting import collect
from tdjepa_ray.api.planning import merge_settings, plan_run
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.methods import method_class
from tdjepa_ray.policy.tasks import data_scores
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runs.run import CONFIG, Run
from tdjepa_ray.storage import Location, Where

logger = logging.getLogger(__name__)
_QUICKSTART_DOMAIN, _QUICKSTART_EPISODES = "cheetah", 1000


@dataclass(frozen=True)
class TrainResult:
    run: str  # the folder
    step: int
    evaluation: Line | None  # of the last step, as in evaluations.jsonl
    data_scores: dict[str, float]  # what the data itself earns on the same tasks
    score_name: str  # "return" or "success"
    self_collected: bool
    curve: str
    clip: str | None


def train(
    data: Where,
    out: Where,
    *,
    method: str | None = None,
    preset: str | None = None,
    tasks: Sequence[str] | str | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    eval_every: int | None = None,
    checkpoint_every: int | None = None,
    seed: int | None = None,
    set: Mapping[str, Any] | None = None,
    cpus: int | None = None,
    gpus: int | None = None,
    address: str | None = None,
) -> TrainResult:
    """Train one agent on a dataset, or continue the run in `out`. New runs default to `td-jepa` and `small`."""
    options = {"episodes": episodes, "steps": steps, "eval_every": eval_every, "checkpoint_every": checkpoint_every}
    explicit = merge_settings(options | {"seed": seed}, set)
    dataset, folder = Dataset.open(data), Location.of(out)
    with folder.claim((CONFIG,), "run"):
        run = plan_run(folder, dataset, method, preset, tasks, explicit)
        if run.config.domain is None and run.config.settings["eval_every"]:
            logger.warning("The data is of no known domain, so the run will not be evaluated.")

        from tdjepa_ray.runtime import training
        from tdjepa_ray.runtime.cluster import connect
        from tdjepa_ray.runtime.placement import Request

        request = Request(cpus, gpus)
        with connect(address, dashboard=True):
            training.train(run, dataset, request)
        return _conclude(run)


def quickstart(
    out: Where = "quickstart", *, seed: int = 0, set: Mapping[str, Any] | None = None, address: str | None = None
) -> TrainResult:
    """Collect reward-free cheetah data into `out`/data, then train and evaluate TD-JEPA in `out`/run."""
    folder = Location.of(out)
    method_class("td-jepa").resolve(Situation(), merge_settings({"seed": seed}, set))

    from tdjepa_ray.runtime.cluster import connect

    with connect(address, dashboard=True):
        collect(_QUICKSTART_DOMAIN, _QUICKSTART_EPISODES, (folder / "data").path, seed=seed)
        return train((folder / "data").path, (folder / "run").path, seed=seed, set=set)


def _conclude(run: Run) -> TrainResult:
    from tdjepa_ray.reporting.curves import learning_curve

    config, step, evaluations = run.config, run.config.settings["steps"], run.evaluations.read()
    last = evaluations[-1] if evaluations and evaluations[-1]["step"] == step else None
    source, score_name = config.data.source, config.domain.score_name if config.domain else "return"
    title = f"{config.method} on {'self-collected ' * source.self_collected}{source.domain or 'imported'} data"
    curve, clip = run.folder / "learning_curve.png", run.clip_file(step)
    curve.write(learning_curve(title, score_name, evaluations, run.metrics.read()))
    return TrainResult(
        run=run.folder.path,
        step=step,
        evaluation=last,
        data_scores=data_scores(config, run.sample(), list(last["tasks"])) if last else {},
        score_name=score_name,
        self_collected=source.self_collected,
        curve=curve.path,
        clip=clip.path if clip.exists() else None,
    )
