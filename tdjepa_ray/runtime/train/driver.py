"""Driving one run. This process is the run's only writer: actors return bytes, and never touch the folder."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from tdjepa_ray import progress
from tdjepa_ray.collection.experience import Experience
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.domains.rendering.cameras import RenderingUnavailable
from tdjepa_ray.evaluation.evaluator import Evaluator
from tdjepa_ray.evaluation.rollouts import task_groups
from tdjepa_ray.jobs import Job, Request, RunStatus
from tdjepa_ray.runs.checkpoints import WEIGHTS
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runs.writer import RunWriter
from tdjepa_ray.runtime.cluster.connection import get, retry
from tdjepa_ray.runtime.cluster.placement import Roles, reserve, run_bundles
from tdjepa_ray.runtime.cluster.signals import deferred_stop
from tdjepa_ray.runtime.learners.allocator import SharedLearnerClient
from tdjepa_ray.runtime.learners.group import Learners
from tdjepa_ray.runtime.online.rollouts import Rollouts
from tdjepa_ray.runtime.train.evaluators import EvaluatorPool
from tdjepa_ray.runtime.train.gauges import RunGauges
from tdjepa_ray.runtime.train.loading import Loader
from tdjepa_ray.runtime.train.predicting import learning_predictors
from tdjepa_ray.storage.outages import waiting_out_outages
from tdjepa_ray.training.health import alarms
from tdjepa_ray.training.learner import Diverged, Report

logger = logging.getLogger(__name__)
_CLIP_SECONDS = 4.0


class ActorGroup:
    """A run's actors and places. In a sweep they serve one trial after another, and read through its cache."""

    def __init__(self, places: Roles, owner: str, cache: Any = None, allocator: Any = None) -> None:
        """With an `allocator`, the learner is a slot in one that other trials share."""
        self.learners = (
            SharedLearnerClient(places.learners, owner, allocator)
            if allocator
            else Learners(places.learners, owner, shares_node=cache is not None)
        )
        self.pool = EvaluatorPool(places.evaluators, owner)
        self.worker_places, self.cache = places.workers, cache

    def close(self) -> None:
        self.learners.stop()
        self.pool.close()


def train(job: Job, request: Request) -> None:
    """Bring the run to its last step, with every score written. The caller is connected, and holds the folder."""
    pixels, tasks = job.run.config.pixels, job.tasks
    evaluators = max(2, len(task_groups(tasks, tasks.names, pixels))) if job.evaluates else 0
    bundles = run_bundles(request, evaluators, (request.workers or 1) * job.online, pixels)
    with reserve(bundles.flat()) as places, closing(ActorGroup(bundles.holding(places), job.run.name)) as actor_group:
        Driver(job, actor_group, RunStatus()).drive()


class Driver:
    def __init__(self, job: Job, actor_group: ActorGroup, status: RunStatus) -> None:
        self.job, self.actor_group, self.status = job, actor_group, status
        self.learners, self.pool = actor_group.learners, actor_group.pool
        self.settings = job.run.config.typed_settings()
        self.writer, self.gauges = RunWriter(job.run), RunGauges(job.run.name)
        self.experience: Experience | None = None
        self.rollouts: Rollouts | None = None
        self.committed = 0
        self.remark = ""
        self.metrics: list[Line] = []
        self.alarmed: set[str] = set()

    def drive(self) -> None:
        with waiting_out_outages(), learning_predictors(self.job) as store_predictors:
            try:
                retry(self._train_from_checkpoint, "The learner", lambda: self.committed, "updates")
            except Diverged as error:
                raise Diverged(
                    f"{error}, so training has stopped. The checkpoint at step {self.committed} is kept. "
                    "Train into a new folder with a lower learning_rate, or with standardise=true."
                ) from None
            if self.committed == self.settings.steps:
                store_predictors()
            if self.job.evaluates:
                self._finish_evaluations()
                if self.settings.clip and not self.status.stop.is_set():
                    self._record_video()
            self._plot_curve()

    def _train_from_checkpoint(self) -> None:
        run = self.job.run
        with ExitStack() as stack:
            stack.push(lambda failure, *_: self.learners.stop() if failure else None)
            # Nothing is written for a new run until its data and its tasks have proved sound.
            loader = None if run.sample_file.exists() else self._new_loader(stack)
            with self._waiting_for_data():
                sample = loader.load(0, sample=True) if loader else run.sample()
            checkpoint = self._open(sample)
            if checkpoint and self.committed == self.settings.steps:
                return
            if self.committed:
                logger.info("Continuing from step %d.", self.committed)
            if self.experience:
                rollouts = Rollouts(self.job, self.experience, self.learners, self.actor_group.worker_places)
                self.rollouts = stack.enter_context(closing(rollouts))
            if loader is None or self.committed:
                loader = loader or self._new_loader(stack)
                with self._waiting_for_data():
                    loader.load(self.committed, sample=False)
            for pieces in self.experience.latest() if self.experience else ():
                self.learners.results(self.learners.call("add", pieces))
            if loader.budget and self.settings.memory is None:
                self._keep_window(loader.budget)
            self._train(loader, self.learners.results(self.learners.call("start", checkpoint, self.job.initial))[0])

    def _new_loader(self, stack: ExitStack) -> Loader:
        return stack.enter_context(closing(Loader(self.learners, self.job, self.actor_group.cache)))

    def _keep_window(self, budget: int) -> None:
        """Free memory varies from start to start, and a window of another size would hold other episodes."""
        run = self.job.run
        config = run.config.model_copy(update={"settings": run.config.settings | {"memory": budget}})
        self.writer.run = Run(run.folder, config)
        self.job = replace(self.job, run=self.writer.run)
        self.writer.write_config()

    def _open(self, sample: Rows) -> dict[str, bytes] | None:
        """Bring the folder to its committed state, and queue the evaluations that it still owes."""
        job, settings = self.job, self.settings
        if job.evaluates:
            evaluator = Evaluator(job.run.config, sample, job.tasks, settings.eval_episodes, settings.seed)
            self.pool.serve(evaluator, job.run.name)
        elif job.tasks.chosen:
            job.tasks.rewards(sample)
        self.writer.begin(sample)
        self.committed, checkpoint = self.writer.rewind()
        self.status.step, self.status.evaluations = self.committed, job.run.evaluations.read()
        self.metrics = job.run.metrics.read()
        if job.online and job.labeller:
            self.experience = Experience(job.run, job.tasks.simulated.name, job.labeller)
            self.experience.rewind(self.committed, checkpoint)
        if job.evaluates:
            if checkpoint and self.writer.last_scored < self.committed == settings.steps:
                self.writer.snapshot_file(self.committed).write(checkpoint[WEIGHTS])
            for step in self.writer.waiting_snapshots():
                self.pool.submit(step, self.writer.snapshot_file(step).read)
        return checkpoint

    def _train(self, loader: Loader, report: Report) -> None:
        steps, learners = self.settings.steps, self.learners
        with deferred_stop() as signals, progress.track("Training", "updates", steps, report.step) as show:

            def stopping() -> bool:
                return bool(signals) or self.status.stop.is_set()

            if self.rollouts:  # the first checkpoint precedes all that is collected
                self._record(report)
                report = Report(report.step)
            while True:
                # The learners get their next call first, and work while this process writes.
                calls = self._advance(loader, report.step, stopping)
                self._record(report)
                show(report.step, self.remark)
                if calls is None:
                    break
                report = learners.results(calls)[0]
            if report.step < steps:
                if report.step > self.committed:
                    self._record(Report(report.step, checkpoint=get(learners.send(0, "checkpoint"))))
                logger.warning("Stopped at step %d, which is saved. The same command continues.", report.step)

    def _advance(self, loader: Loader, step: int, stopping: Callable[[], bool]) -> list[Any] | None:
        """The learners' next calls, once they have the data for them. None if they are to stop."""
        if step == self.settings.steps or stopping():
            return None
        with self._waiting_for_data():
            until = self.rollouts.allowance(step, stopping) if self.rollouts else None
            if until == step:
                return None
            loader.turn(step)
        calls = self.learners.call("advance", until, doing=self.job.run.name)
        loader.read_ahead()
        return calls

    def _record(self, report: Report) -> None:
        """The checkpoint comes last, since it commits what precedes it."""
        step = report.step
        if report.metrics:
            line = report.metrics | (self.rollouts.metrics() if self.rollouts else {})
            self.writer.add_metrics(line)
            self.gauges.metrics(line)
            self.status.metrics = line
            self.metrics.append(line)
            if not len(self.metrics) % (1 + len(self.metrics) // 500):  # each look reads all the lines
                self._watch()
            if "held_out_td" in line and not self.job.evaluates:
                self.remark = f"held-out TD error {line['held_out_td']:.4g}"
        if report.snapshot and self.job.evaluates:
            self.writer.snapshot_file(step).write(report.snapshot)
            self.pool.submit(step, self.writer.snapshot_file(step).read)
        if files := report.checkpoint:
            if self.experience:
                self.experience.commit(step, lambda more: self.writer.add_checkpoint(step, files | more))
            else:
                self.writer.add_checkpoint(step, files)
            self.committed = step
            self.gauges.checkpoint()
        for line in self.pool.finished():
            self._add_evaluation(line)
        self.status.step = step
        self.gauges.refresh(step)

    def _add_evaluation(self, line: Line) -> None:
        self.writer.add_evaluation(line)
        self.gauges.evaluation(line)
        self.status.evaluations.append(line)
        self.remark = f"score {line['mean']:.4g} at {line['step']:,}"
        self._watch()

    @contextmanager
    def _waiting_for_data(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.gauges.waited += time.monotonic() - began

    def _watch(self) -> None:
        """Each kind of trouble is told once. The run's summary tells what is left of it."""
        for kind, text in alarms(self.settings, self.metrics, self.status.evaluations).items():
            if kind not in self.alarmed:
                logger.warning("%s", text)
                self.alarmed.add(kind)

    def _finish_evaluations(self) -> None:
        if len(self.pool):
            with progress.track("Evaluating", "snapshots", len(self.pool)) as show:
                for done, line in enumerate(self.pool.finished(until=self.status.stop), start=1):
                    self._add_evaluation(line)
                    self.gauges.refresh(self.committed)
                    show(done, "")

    def _record_video(self) -> None:
        run = self.job.run
        file = run.clip_file(self.committed)
        if not file.exists():
            try:
                with progress.track("Filming", "clips", 1) as show:
                    file.write(
                        *self.pool.ask("record_video", self.committed, lambda: run.weights()[1], [(_CLIP_SECONDS,)])
                    )
                    show(1, "")
            except RenderingUnavailable as error:
                logger.warning("No clip. %s", error)

    def _plot_curve(self) -> None:
        from tdjepa_ray.reporting.pages.curves import learning_curve

        run, source = self.job.run, self.job.run.config.data.source
        title = f"{run.config.method} on {'self-collected ' * source.self_collected}{source.domain or 'imported'} data"
        run.curve_file.write(
            learning_curve(title, self.job.tasks.score_name, self.status.evaluations, run.metrics.read())
        )
