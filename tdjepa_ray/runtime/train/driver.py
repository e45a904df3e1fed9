"""Driving one run. This process is the run's only writer: actors return bytes, and never touch the folder."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from tdjepa_ray.evaluation.rollouts import task_groups
from tdjepa_ray.jobs import Job, Request, RunStatus
from tdjepa_ray.runtime.cluster.actors import retry
from tdjepa_ray.runtime.cluster.placement import Roles, reserve, run_bundles
from tdjepa_ray.runtime.data.streaming import warm_up
from tdjepa_ray.runtime.learners.allocator import SharedLearnerClient
from tdjepa_ray.runtime.learners.group import LearnerGroup
from tdjepa_ray.runtime.online.rollouts import Rollouts
from tdjepa_ray.runtime.train.evaluators import EvaluatorPool
from tdjepa_ray.runtime.train.figures import plot_curve, record_clip
from tdjepa_ray.runtime.train.loading import Loader, plan_layouts
from tdjepa_ray.runtime.train.loop import training_loop
from tdjepa_ray.runtime.train.predicting import learning_predictors
from tdjepa_ray.runtime.train.recorder import Recorder
from tdjepa_ray.storage.outages import waiting_out_outages
from tdjepa_ray.training.base_learner import Diverged

logger = logging.getLogger(__name__)


class ActorGroup:
    """A run's actors and places. In a sweep they serve one trial after another, and read through its cache."""

    def __init__(self, places: Roles, owner: str, cache: Any = None, allocator: Any = None) -> None:
        """With an `allocator`, the learner is a slot in one that other trials share."""
        self.learners = (
            SharedLearnerClient(places.learners, owner, allocator)
            if allocator
            else LearnerGroup(places.learners, owner, shares_node=cache is not None)
        )
        self.evaluators = EvaluatorPool(places.evaluators, owner)
        self.worker_places, self.cache = places.workers, cache

    def close(self) -> None:
        self.learners.stop()
        self.evaluators.close()


def train(job: Job, request: Request) -> None:
    """Bring the run to its last step, with every score written. The caller is connected, and holds the folder."""
    pixels, tasks = job.run.config.pixels, job.tasks
    evaluators = max(2, len(task_groups(tasks, tasks.names, pixels))) if job.evaluates else 0
    bundles = run_bundles(request, evaluators, (request.workers or 1) * job.online, pixels)
    with reserve(bundles.flat()) as places, closing(ActorGroup(bundles.holding(places), job.run.name)) as actors:
        Driver(job, actors, RunStatus()).drive()


class Driver:
    def __init__(self, job: Job, actors: ActorGroup, status: RunStatus) -> None:
        self.job, self.actors, self.status = job, actors, status
        self.recorder = Recorder(job, actors.evaluators, status)

    def drive(self) -> None:
        job, recorder = self.job, self.recorder
        with waiting_out_outages(), learning_predictors(job) as store_predictors:
            try:
                retry(self._train_from_checkpoint, "The learner", lambda: recorder.committed, "updates")
            except Diverged as error:
                raise Diverged(
                    f"{error}, so training has stopped. The checkpoint at step {recorder.committed} is kept. "
                    "Train into a new folder with a lower learning_rate, or with standardise=true."
                ) from None
            if recorder.committed == job.settings.steps:
                store_predictors()
            recorder.finish_evaluations()
            if job.evaluates and job.settings.clip and not self.status.stop.is_set():
                record_clip(job.run, recorder.committed, self.actors.evaluators)
            plot_curve(job, self.status.evaluations)

    def _train_from_checkpoint(self) -> None:
        job, recorder, learners = self.job, self.recorder, self.actors.learners
        with ExitStack() as stack:
            stack.push(lambda failure, *_: learners.stop() if failure else None)
            # Nothing is written for a new run until its data and its tasks have proved sound.
            loader = None if job.run.sample_file.exists() else self._build_learners(stack)
            with recorder.gauges.waiting_for_data():
                sample = loader.load(0, sample=True) if loader else job.run.sample()
            checkpoint = recorder.open(sample)
            if checkpoint and recorder.committed == job.settings.steps:
                return
            if recorder.committed:
                logger.info("Continuing from step %d.", recorder.committed)
            rollouts = None
            if experience := recorder.experience:
                rollouts = stack.enter_context(closing(Rollouts(job, experience, learners, self.actors.worker_places)))
            if loader is None or recorder.committed:
                loader = loader or self._build_learners(stack)
                with recorder.gauges.waiting_for_data():
                    loader.load(recorder.committed, sample=False)
            for pieces in experience.latest() if experience else ():
                learners.add(pieces)
                learners.settle()
            if loader.window_bytes and job.settings.memory is None:
                # Free memory varies from start to start, and a window of another size would hold other episodes.
                config = job.run.config.with_settings(memory=loader.window_bytes)
                self.job = replace(job, run=replace(job.run, config=config))
                recorder.replace_config(self.job.run)
            training_loop(learners.start(checkpoint, job.initial), learners, loader, rollouts, recorder)

    def _build_learners(self, stack: ExitStack) -> Loader:
        """Each gets a layout that suits its memory. Returns what feeds them."""
        job, learners, cache = self.job, self.actors.learners, self.actors.cache
        if not cache:
            learners.launch()
            warm_up()  # while they import torch
        layouts = plan_layouts(job, learners.prepare(job.run.name))
        learners.build(job.run.config, layouts, job.dataset.manifest.statistics.get("observation"))
        return stack.enter_context(closing(Loader(job, learners, layouts, cache)))
