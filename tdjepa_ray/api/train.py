"""`tdjepa train` and `tdjepa quickstart`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tdjepa_ray.api.data.collecting import collect
from tdjepa_ray.api.planning import merge_settings, plan_run, plan_tasks
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import method_class
from tdjepa_ray.policy.rewards import Rewards
from tdjepa_ray.policy.tasks import Names, Tasks
from tdjepa_ray.runs.config import RunConfig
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
    metrics: Line  # of the last step, as in metrics.jsonl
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
    pixels: bool = False,
    tasks: Names = None,
    rewards: Rewards | None = None,
    env: str | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    eval_every: int | None = None,
    checkpoint_every: int | None = None,
    seed: int | None = None,
    set: Mapping[str, Any] | None = None,
    memory: int | str | None = None,
    cpus: int | None = None,
    gpus: int | None = None,
    address: str | None = None,
) -> TrainResult:
    """Train one agent on a dataset, or continue the run in `out`. New runs default to `td-jepa` and `small`."""
    options = {"episodes": episodes, "steps": steps, "eval_every": eval_every, "checkpoint_every": checkpoint_every}
    explicit = merge_settings(options | {"seed": seed, "memory": memory, "pixels": pixels or None}, set)
    dataset, folder = Dataset.open(data), _run_folder(out)
    with folder.claim((CONFIG,), "run"):
        config, asked = plan_tasks(plan_run(folder, dataset, method, preset, explicit), dataset, tasks, rewards, env)
        if asked.domain is None and config.settings["eval_every"]:
            logger.warning("The run will not be evaluated. %s", asked.absence)
        _check_rendering(config, asked)
        run = Run(folder, config)

        from tdjepa_ray.runtime import training
        from tdjepa_ray.runtime.cluster import connect
        from tdjepa_ray.runtime.placement import Request

        request = Request(cpus, gpus)
        with connect(address, dashboard=True):
            training.train(run, dataset, asked, request)
        return _conclude(run, asked, float(dataset.lengths(config.settings["episodes"]).mean()))


def quickstart(
    out: Where = "quickstart", *, seed: int = 0, set: Mapping[str, Any] | None = None, address: str | None = None
) -> TrainResult:
    """Collect reward-free cheetah data into `out`/data, then train and evaluate TD-JEPA in `out`/run."""
    folder = _run_folder(out)
    method_class("td-jepa").resolve(Situation(), merge_settings({"seed": seed}, set))

    from tdjepa_ray.runtime.cluster import connect

    with connect(address, dashboard=True):
        collect(_QUICKSTART_DOMAIN, _QUICKSTART_EPISODES, (folder / "data").path, seed=seed)
        return train((folder / "data").path, (folder / "run").path, seed=seed, set=set)


def _run_folder(out: Where) -> Location:
    if not (folder := Location.of(out)).is_local:
        raise UserError(f"A run cannot be written to {folder}. Give a path on a local or mounted disk.")
    return folder


def _check_rendering(config: RunConfig, tasks: Tasks) -> None:
    """Before the data is loaded, which may take minutes."""
    shape, _ = config.network_sizes
    if tasks.domain and config.settings["eval_every"] and not isinstance(shape, int):
        if tasks.domain.physics_size and shape[0] != shape[1]:
            raise UserError(f"The data's frames are {shape[0]}×{shape[1]}, and {tasks.domain.name} draws square ones.")
        with tasks.domain.view(shape, for_learning=True):
            pass


def _conclude(run: Run, tasks: Tasks, episode_length: float) -> TrainResult:
    from tdjepa_ray.reporting.curves import learning_curve

    config, step, source = run.config, run.config.settings["steps"], run.config.data.source
    evaluations, metrics = run.evaluations.read(), run.metrics.read()
    last = evaluations[-1] if evaluations and evaluations[-1]["step"] == step else None
    title = f"{config.method} on {'self-collected ' * source.self_collected}{source.domain or 'imported'} data"
    curve, clip = run.folder / "learning_curve.png", run.clip_file(step)
    curve.write(learning_curve(title, tasks.score_name, evaluations, metrics))
    scores = {}
    if last and tasks.domain:  # its tasks may be those of an earlier command
        named = [name for name in last["tasks"] if name in tasks.domain.tasks and name not in tasks.own]
        tasks = replace(tasks, named=named)
        scores = tasks.data_scores(run.sample(), episode_length)
    return TrainResult(
        run=run.folder.path,
        step=step,
        evaluation=last,
        metrics=metrics[-1],
        data_scores={task: scores[task] for task in (last or {}).get("tasks", ()) if task in scores},
        score_name=tasks.score_name,
        self_collected=source.self_collected,
        curve=curve.path,
        clip=clip.path if clip.exists() else None,
    )
