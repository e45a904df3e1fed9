"""A domain's named tasks, labelled on a run's sample."""

import logging
from collections.abc import Sequence

import numpy as np

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.domains import Domain
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import method_class
from tdjepa_ray.policy.inference import ZeroReward, checked_reward
from tdjepa_ray.runs.config import RunConfig

logger = logging.getLogger(__name__)


def required_domain(config: RunConfig) -> Domain:
    if config.domain is None:
        raise UserError("The data is of no known domain, so it has no named tasks. Import it with --domain.")
    return config.domain


def named_tasks(config: RunConfig, names: Sequence[str] | str | None) -> list[str] | None:
    """The tasks in their own spelling, each once. None stands for all of the domain's."""
    names = [names] if isinstance(names, str) else names
    own = config.tasks if method_class(config.method).needs_reward else None
    if not names:
        return own
    tasks = list(dict.fromkeys(required_domain(config).task(name) for name in names))
    if own and own != tasks:
        raise UserError(f"This {config.method} run learned only the task {own[0]}. Train another for {tasks[-1]}.")
    return tasks


def task_rewards(config: RunConfig, sample: Rows, tasks: Sequence[str] | None) -> dict[str, np.ndarray]:
    """The rewards that z is inferred from, shifted as the suite prescribes.

    A task that no sampled state rewards is an error if it was named. Otherwise it is left out, with a warning.
    """
    domain = required_domain(config)
    raw = domain.rewards(sample["physics"], sample["action"])
    rewards, unrewarded = {}, []
    for task in tasks or domain.tasks:
        try:
            rewards[task] = checked_reward(raw[task] + domain.reward_shift, len(raw[task]), f"of {task}")
        except ZeroReward:
            unrewarded.append(task)
            if tasks or len(unrewarded) == len(domain.tasks):
                raise
    if unrewarded:
        logger.warning("Leaving out %s: the reward is zero on every sampled state.", ", ".join(unrewarded))
    return rewards


def data_scores(config: RunConfig, sample: Rows, tasks: Sequence[str]) -> dict[str, float]:
    """What the data itself earns: its mean reward over a full episode, or the share of its states that succeed."""
    domain = required_domain(config)
    raw = domain.rewards(sample["physics"], sample["action"])
    if domain.score_name == "success":
        return {task: float((raw[task] == 0).mean()) for task in tasks}
    return {task: float(raw[task].mean() * domain.time_limit) for task in tasks}
