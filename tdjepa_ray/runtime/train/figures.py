"""The clip and the learning curve that a run ends with."""

import logging

from tdjepa_ray import progress
from tdjepa_ray.domains.rendering.cameras import RenderingUnavailable
from tdjepa_ray.evaluation.evaluator import Evaluator
from tdjepa_ray.jobs import Job
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runtime.train.evaluators import EvaluatorPool

logger = logging.getLogger(__name__)
_CLIP_SECONDS = 4.0


def record_clip(run: Run, step: int, evaluators: EvaluatorPool) -> None:
    if (file := run.clip_file(step)).exists():
        return
    try:
        with progress.track("Recording", "clips", 1) as show:
            file.write(*evaluators.ask(Evaluator.record_video, step, lambda: run.weights()[1], [(_CLIP_SECONDS,)]))
            show(1, "")
    except RenderingUnavailable as error:
        logger.warning("No clip. %s", error)


def plot_curve(job: Job, evaluations: list[Line]) -> None:
    from tdjepa_ray.reporting.pages.curves import learning_curve  # matplotlib is slow to import

    run, source = job.run, job.run.config.data.source
    title = f"{run.config.method} on {'self-collected ' * source.self_collected}{source.domain or 'imported'} data"
    run.curve_file.write(learning_curve(title, job.tasks.score_name, evaluations, run.metrics.read()))
