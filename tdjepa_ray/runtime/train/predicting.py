"""Learning a run's predictors in its driver, which otherwise waits for the learner."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import safetensors.torch

from tdjepa_ray.jobs import Job
from tdjepa_ray.planning.dynamics import stored
from tdjepa_ray.policy.controller import acting_agent

logger = logging.getLogger(__name__)


@contextmanager
def learning_predictors(job: Job) -> Iterator[Callable[[], None]]:
    """Gives what stores them once training has ended. From states they are learned meanwhile, and from pixels then.

    A run of fewer updates than they take leaves them until they are needed, or they would be most of its time.
    """
    run, config, settings, abandoned = job.run, job.run.config, job.settings, Event()

    def check(done: int) -> None:
        if abandoned.is_set():
            raise CancelledError

    def learn() -> bytes | None:
        if stored.model_file(run, settings.steps).exists():
            return None
        agent = acting_agent(config) if config.pixels else None
        if agent:
            agent.load_state_dict(safetensors.torch.load(run.weights()[1]))
        return stored.learn_model(config, job.dataset, agent, check).to_bytes()

    def store() -> None:
        try:
            if due and (made := early.result() if early else learn()):
                stored.model_file(run, settings.steps).write(made)
        except stored.NoModel as error:
            logger.warning("The run has no predictors. %s", error)

    due = settings.steps >= settings.predictor_updates
    with ThreadPoolExecutor(1) as thread:
        early = thread.submit(learn) if due and not config.pixels else None
        try:
            yield store
        finally:
            abandoned.set()
