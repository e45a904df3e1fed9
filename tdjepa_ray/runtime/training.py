"""Driving one run. This process is the run's only writer: actors return bytes, and never touch the folder."""

import logging
from contextlib import ExitStack, closing

import ray

from tdjepa_ray import progress
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.domains.rendering import RenderingUnavailable
from tdjepa_ray.evaluation.evaluator import Evaluator
from tdjepa_ray.evaluation.rollouts import task_groups
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.runs.checkpoints import WEIGHTS
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runs.writer import RunWriter
from tdjepa_ray.runtime.cluster import get, keep_trying
from tdjepa_ray.runtime.evaluators import EvaluatorPool
from tdjepa_ray.runtime.learner_actor import LearnerActor
from tdjepa_ray.runtime.loading import Loader
from tdjepa_ray.runtime.placement import (
    DRAWN_BESIDE,
    Options,
    Request,
    drawing,
    evaluator_bundles,
    learner_bundle,
    reserve,
)
from tdjepa_ray.runtime.signals import deferred_stop
from tdjepa_ray.training.learner import Diverged, Report

logger = logging.getLogger(__name__)
_CLIP_SECONDS = 4.0
_COLLAPSED_RANK = 1.5


def train(run: Run, dataset: Dataset, tasks: Tasks, request: Request) -> None:
    """Bring `run` to its last step, with every score written. The caller is connected, and holds the folder."""
    learner, evaluators = learner_bundle(request), 0
    if tasks.domain and tasks.names and run.config.settings["eval_every"]:
        evaluators = max(2, len(task_groups(tasks, tasks.names, run.config.pixels)))
    others = evaluator_bundles(evaluators, taken=learner["CPU"])
    if others and run.config.pixels and learner["GPU"]:
        learner, others = learner | {"GPU": DRAWN_BESIDE}, drawing(others)
    with (
        reserve([learner, *others]) as (learner_place, *evaluator_places),
        closing(EvaluatorPool(evaluator_places)) as pool,
    ):
        _Driver(run, dataset, tasks, learner_place, pool).drive()


class _Driver:
    def __init__(self, run: Run, dataset: Dataset, tasks: Tasks, place: Options, pool: EvaluatorPool) -> None:
        self.run, self.dataset, self.tasks, self.place, self.pool = run, dataset, tasks, place, pool
        self.evaluates = pool.has_actors
        self.settings = run.config.typed_settings()
        self.writer = RunWriter(run)
        self.committed = 0
        self.remark = ""
        self.collapsed = False

    def drive(self) -> None:
        try:
            keep_trying(self._train_from_checkpoint, "The learner", lambda: self.committed, "updates")
        except Diverged as error:
            raise Diverged(
                f"{error}, so training has stopped. The checkpoint at step {self.committed} is kept. "
                "Train into a new folder with a lower learning_rate, or with standardise=true."
            ) from None
        if self.evaluates:
            self._finish_evaluations()
            if self.settings.clip:
                self._film()

    def _train_from_checkpoint(self) -> None:
        with ExitStack() as stack:
            # Nothing is written for a new run until its data and its tasks have proved sound.
            loader = None if self.run.sample_file.exists() else self._new_loader(stack)
            checkpoint = self._open(loader.load(0, sample=True) if loader else self.run.sample())
            if checkpoint and self.committed == self.settings.steps:
                return
            if self.committed:
                logger.info("Continuing from step %d.", self.committed)
            if loader is None or self.committed:
                loader = loader or self._new_loader(stack)
                loader.load(self.committed, sample=False)
            if loader.layout.budget and self.settings.memory is None:
                self._keep_window(loader.layout.budget)
            self._train(loader, get(loader.learner.start.remote(checkpoint)))

    def _new_loader(self, stack: ExitStack) -> Loader:
        learner = LearnerActor.options(**self.place).remote()  # type: ignore[attr-defined]
        stack.callback(ray.kill, learner)
        return stack.enter_context(closing(Loader(learner, self.place, self.run.config, self.dataset, self.tasks)))

    def _keep_window(self, budget: int) -> None:
        """Free memory varies from start to start, and a window of another size would hold other episodes."""
        config = self.run.config.model_copy(update={"settings": self.run.config.settings | {"memory": budget}})
        self.run = self.writer.run = Run(self.run.folder, config)
        self.writer.write_config()

    def _open(self, sample: Rows) -> dict[str, bytes] | None:
        """Bring the folder to its committed state, and queue the evaluations that it still owes."""
        settings = self.settings
        if self.evaluates:
            self.pool.serve(Evaluator(self.run.config, sample, self.tasks, settings.eval_episodes, settings.seed))
        elif self.tasks.chosen:
            self.tasks.rewards(sample)
        self.writer.begin(sample)
        self.committed, checkpoint = self.writer.rewind()
        if self.evaluates:
            if checkpoint and self.writer.last_scored < self.committed == settings.steps:
                self.writer.snapshot_file(self.committed).write(checkpoint[WEIGHTS])
            for step in self.writer.waiting_snapshots():
                self.pool.submit(step, self.writer.snapshot_file(step).read)
        return checkpoint

    def _train(self, loader: Loader, report: Report) -> None:
        steps, learner = self.settings.steps, loader.learner
        with deferred_stop() as signals, progress.track("Training", "updates", steps, report.step) as show:
            while True:
                # The learner gets its next call first, and works while this process writes.
                call = loader.advance(report.step) if report.step < steps and not signals else None
                self._record(report)
                show(report.step, self.remark)
                if call is None:
                    break
                report = get(call)
            if signals:
                if report.step > self.committed:
                    self._record(Report(report.step, checkpoint=get(learner.checkpoint.remote())))
                logger.warning("Stopped at step %d, which is saved. The same command continues.", report.step)

    def _record(self, report: Report) -> None:
        """The checkpoint comes last, since it commits what precedes it."""
        if report.metrics:
            self.writer.add_metrics(report.metrics)
            self._watch_rank(report.metrics)
            if "held_out_td" in report.metrics and not self.evaluates:
                self.remark = f"held-out TD error {report.metrics['held_out_td']:.4g}"
        if report.snapshot and self.evaluates:
            self.writer.snapshot_file(report.step).write(report.snapshot)
            self.pool.submit(report.step, self.writer.snapshot_file(report.step).read)
        if report.checkpoint:
            self.writer.add_checkpoint(report.step, report.checkpoint)
            self.committed = report.step
        for line in self.pool.finished():
            self.writer.add_evaluation(line)
            self.remark = f"score {line['mean']:.4g} at {line['step']:,}"

    def _watch_rank(self, line: Line) -> None:
        collapsed = line.get("feature_rank", _COLLAPSED_RANK) < _COLLAPSED_RANK
        if collapsed and not self.collapsed:
            logger.warning(
                "The task features have collapsed: their effective rank is %.1f of %d at step %d. If scores suffer, "
                "try a lower task_learning_rate, or a larger ortho_weight where the method has one.",
                *(line["feature_rank"], self.run.config.settings["task_size"], line["step"]),
            )
        self.collapsed = collapsed

    def _finish_evaluations(self) -> None:
        if len(self.pool):
            with progress.track("Evaluating", "snapshots", len(self.pool)) as show:
                for done, line in enumerate(self.pool.finished(wait=True), start=1):
                    self.writer.add_evaluation(line)
                    show(done, "")

    def _film(self) -> None:
        file = self.run.clip_file(self.committed)
        if not file.exists():
            try:
                with progress.track("Filming", "clips", 1) as show:
                    file.write(self.pool.film(self.committed, lambda: self.run.weights()[1], _CLIP_SECONDS))
                    show(1, "")
            except RenderingUnavailable as error:
                logger.warning("No clip. %s", error)
