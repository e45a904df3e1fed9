"""Stepping the episodes of several tasks as one batch, and their scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing

import numpy as np

from tdjepa_ray.domains import Simulator
from tdjepa_ray.evaluation.frames import check_frames
from tdjepa_ray.policy.forecasting import simulated_arrivals
from tdjepa_ray.policy.policy import Policy
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.seeding import derive_seed

Scores = dict[str, list[float]]
Vectors = Mapping[str, np.ndarray]  # each task's z, or one for each of its episodes


def task_groups(tasks: Tasks, names: Sequence[str], pixels: bool) -> list[list[str]]:
    """The tasks that share a batch. This never depends on the cluster, so neither do the scores.

    In DMC from states the policy is the larger cost, and one batch runs it once a step. Elsewhere the simulator is.
    """
    if tasks.simulated.suite != "dmc" or pixels:
        return [[name] for name in names]
    return [group for own in (False, True) if (group := [name for name in names if (name in tasks.own) == own])]


def roll_out(
    agent: TrainedAgent, tasks: Tasks, vectors: Vectors, starts: Sequence[int], seed: int, policy: Policy | None = None
) -> Iterator[tuple[Simulator, np.ndarray, bool]]:
    """Step an episode from each of the numbered `starts` for each task of one group, task by task along the batch.

    Yields the scores of each step, and whether it ended them all. A `policy` acts in place of π_z.
    """
    domain, shape, episodes = tasks.simulated, agent.network.frame_shape, len(starts)
    z = np.concatenate([np.broadcast_to(each, (episodes, each.shape[-1])) for each in vectors.values()])
    policy = policy or agent.policy_for(z, derive_seed(seed, agent.step, *vectors))
    seeds = [derive_seed(seed, "episode", agent.step, task, k) for task in vectors for k in starts]
    own = [tasks.own[task] for task in vectors if task in tasks.own]
    with ExitStack() as stack:
        names = None if own else [task for task in vectors for _ in starts]
        simulator = stack.enter_context(closing(domain.simulator(seeds, names)))
        done, frames = np.zeros(len(seeds), bool), {}
        if shape:
            view = stack.enter_context(domain.view(shape, for_learning=True))
            frames["pixels"] = np.stack([view(simulator, k) for k in range(len(seeds))])
            check_frames(domain, frames["pixels"][0], agent.sample)
        for step in range(1, domain.time_limit + 1):
            action, running = policy(frames["pixels"] if shape else simulator.observation()), ~done
            scores, done = simulator.step(action)
            for k in np.flatnonzero(running).tolist() if shape else ():
                frames["pixels"][k] = view(simulator, k)
            if own:
                arrivals = simulated_arrivals(simulator, action, step) | frames
                each = np.array([reward(arrivals, "the simulator") for reward in own])
                scores = running * each[np.arange(len(seeds)) // episodes, np.arange(len(seeds))]
            yield simulator, scores, bool(done.all())
            if done.all():
                break


def score(
    agent: TrainedAgent, tasks: Tasks, vectors: Vectors, starts: Sequence[int], seed: int, policy: Policy | None = None
) -> Scores:
    totals = np.sum([scores for _, scores, _ in roll_out(agent, tasks, vectors, starts, seed, policy)], axis=0)
    return dict(zip(vectors, totals.reshape(-1, len(starts)).tolist(), strict=True))


def joined[T](groups: Iterable[Mapping[str, T]]) -> dict[str, T]:
    return {task: value for group in groups for task, value in group.items()}


def summarise(step: int, scores: Scores) -> Line:
    """A line of evaluations.jsonl."""
    tasks = {task: float(np.mean(episodes)) for task, episodes in scores.items()}
    return {"step": step, "mean": float(np.mean(list(tasks.values()))), "tasks": tasks, "episodes": scores}
