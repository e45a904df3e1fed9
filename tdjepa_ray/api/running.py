"""What `train` and `finetune` share: carrying out a job, and summing it up."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tdjepa_ray.errors import UserError
from tdjepa_ray.jobs import Job, Request
from tdjepa_ray.methods import own
from tdjepa_ray.planning.dynamics import stored
from tdjepa_ray.planning.dynamics.accuracy import accuracy
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runs.run import Run
from tdjepa_ray.training.health import alarms

logger = logging.getLogger(__name__)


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
    zero_shot: bool = True
    first_evaluation: Line | None = None  # of step 0
    collected: str | None = None  # the dataset that an online run made
    prediction: dict[str, Any] | None = None  # the predictors' held-out error, if the run has them yet
    warnings: list[str] = field(default_factory=list)  # signs that it ended diverged or collapsed, with what to do


def carry_out(job: Job, request: Request, address: str | None, on_gpu: Callable[[], Job] | None = None) -> TrainResult:
    """The caller holds the run's folder. `on_gpu` gives the job to do instead if the learners get GPUs."""
    if job.tasks.domain is None and job.settings.eval_every:
        logger.warning("The run will not be evaluated. %s", job.tasks.absence)
    check_batch(job.run.config, request.learners)
    check_rendering(job.run.config, job.tasks)

    from tdjepa_ray.runtime.cluster.connection import connect
    from tdjepa_ray.runtime.cluster.placement import learner_bundle
    from tdjepa_ray.runtime.train import driver

    with connect(address, dashboard=True):
        if on_gpu and learner_bundle(request)["GPU"]:
            job = on_gpu()
            logger.info("The cluster has a GPU, so the preset is %s.", job.run.config.preset)
            check_batch(job.run.config, request.learners)
        s = job.settings
        chosen = f"steps={s.steps}, discount={s.discount}, actor={s.actor}, bc_weight={s.bc_weight}"
        logger.info("Training %s at %s, with %s.", own.short_name(job.run.config.method), job.run.config.preset, chosen)
        driver.train(job, request)
    return _conclude(job)


def check_batch(config: RunConfig, learners: int) -> None:
    if (size := config.typed_settings().batch_size) % learners:
        raise UserError(f"--learners {learners} cannot share a batch_size of {size}. Choose a number that divides it.")


def check_rendering(config: RunConfig, tasks: Tasks) -> None:
    """Before the data is loaded, which may take minutes."""
    shape, _ = config.network_sizes
    simulates = config.typed_settings().eval_every or config.online
    if tasks.domain and simulates and not isinstance(shape, int):
        if tasks.domain.physics_size and shape[0] != shape[1]:
            raise UserError(f"The data's frames are {shape[0]}×{shape[1]}, and those of {tasks.domain.name} square.")
        with tasks.domain.view(shape, for_learning=True):
            pass


def _conclude(job: Job) -> TrainResult:
    run, tasks = job.run, job.tasks
    step, evaluations = job.settings.steps, {line["step"]: line for line in run.evaluations.read()}
    last, clip, scores = evaluations.get(step), run.clip_file(step), {}
    if last and tasks.domain:  # its tasks may be those of an earlier command
        named = [name for name in last["tasks"] if name in tasks.domain.tasks and name not in tasks.own]
        tasks = replace(tasks, named=named)
        scores = tasks.data_scores(run.sample(), float(job.lengths.mean()))
    metrics = run.metrics.read()
    return TrainResult(
        run=str(run.folder),
        step=step,
        evaluation=last,
        metrics=metrics[-1],
        data_scores={task: scores[task] for task in (last or {}).get("tasks", ()) if task in scores},
        score_name=tasks.score_name,
        self_collected=run.config.data.source.self_collected,
        curve=str(run.curve_file),
        clip=str(clip) if clip.exists() else None,
        zero_shot=job.labeller is None,
        first_evaluation=evaluations.get(0),
        collected=str(run.collected) if job.online else None,
        prediction=_prediction(run),
        warnings=list(alarms(job.settings, metrics, list(evaluations.values())).values()),
    )


def _prediction(run: Run) -> dict[str, Any] | None:
    file = stored.model_file(run, run.config.typed_settings().steps)
    return accuracy(stored.read_model(file), run.config) if file.exists() else None
