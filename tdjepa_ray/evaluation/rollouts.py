"""Zero-shot evaluation: infer each task's z, then step all episodes as one batch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np

from tdjepa_ray.domains import Domain, Outcome, Simulator
from tdjepa_ray.policy.tasks import required_domain
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.seeding import derive_seed

Scores = dict[str, list[float]]


def task_groups(domain: Domain, tasks: Sequence[str]) -> list[list[str]]:
    """The tasks that share a batch. This never depends on the cluster, so neither do the scores.

    In DMC the policy is the larger cost, and one batch runs it once a step. In OGBench the simulator is.
    """
    return [list(tasks)] if domain.suite == "dmc" else [[task] for task in tasks]


def roll_out(
    agent: TrainedAgent, rewards: Mapping[str, np.ndarray], episodes: int, seed: int
) -> Iterator[tuple[Simulator, Outcome]]:
    """Yield after each step of `episodes` episodes of each task in `rewards`, task by task along the batch."""
    domain = required_domain(agent.config)
    z = np.stack([agent.infer(task, reward, seed) for task, reward in rewards.items()]).repeat(episodes, axis=0)
    policy = agent.policy_for(z, derive_seed(seed, agent.step, *rewards))
    seeds = [derive_seed(seed, "episode", agent.step, task, k) for task in rewards for k in range(episodes)]
    with closing(domain.simulator(seeds, [task for task in rewards for _ in range(episodes)])) as simulator:
        for _ in range(domain.time_limit):
            outcome = simulator.step(policy(simulator.observation()))
            yield simulator, outcome
            if outcome.done.all():
                break


def score(agent: TrainedAgent, rewards: Mapping[str, np.ndarray], episodes: int, seed: int) -> Scores:
    totals = np.sum([outcome.score for _, outcome in roll_out(agent, rewards, episodes, seed)], axis=0)
    return dict(zip(rewards, totals.reshape(-1, episodes).tolist(), strict=True))


def summarise(step: int, scores: Scores) -> Line:
    """A line of evaluations.jsonl."""
    tasks = {task: float(np.mean(episodes)) for task, episodes in scores.items()}
    return {"step": step, "mean": float(np.mean(list(tasks.values()))), "tasks": tasks, "episodes": scores}
