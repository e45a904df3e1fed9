"""The training loop."""

import logging
from collections.abc import Callable

from tdjepa_ray import progress
from tdjepa_ray.runtime.cluster.signals import deferred_stop
from tdjepa_ray.runtime.learners.group import LearnerGroup
from tdjepa_ray.runtime.online.rollouts import Rollouts
from tdjepa_ray.runtime.train.loading import Loader
from tdjepa_ray.runtime.train.recorder import Recorder
from tdjepa_ray.training.learner import Report

logger = logging.getLogger(__name__)


def training_loop(
    report: Report, learners: LearnerGroup, loader: Loader, rollouts: Rollouts | None, recorder: Recorder
) -> None:
    """From the learners' first `report` to the last step, or until the run is told to stop."""
    steps = recorder.job.settings.steps

    def stopping() -> bool:
        return bool(signals) or recorder.status.stop.is_set()

    def advance(step: int) -> Callable[[], Report] | None:
        if step == steps or stopping():
            return None
        with recorder.gauges.waiting_for_data():
            until = rollouts.allowance(step, stopping) if rollouts else None
            if until == step:
                return None
            loader.turn(step)
        next_report = learners.advance(until)
        loader.read_ahead()
        return next_report

    with deferred_stop() as signals, progress.track("Training", "updates", steps, report.step) as show:
        if rollouts:  # the first checkpoint precedes all that is collected
            recorder.record(report)
            report = Report(report.step)
        while True:
            next_report = advance(report.step)  # first, so that the learners work while this process writes
            recorder.record(report, rollouts.metrics() if rollouts and report.metrics else None)
            show(report.step, recorder.remark)
            if next_report is None:
                break
            report = next_report()
        if report.step < steps:
            if report.step > recorder.committed:
                recorder.record(Report(report.step, checkpoint=learners.checkpoint()))
            logger.warning("Stopped at step %d, which is saved. The same command continues.", report.step)
