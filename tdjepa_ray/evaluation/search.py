"""A better z for each task, from a few episodes in the simulator. Its scores are no longer zero-shot."""

from collections.abc import Mapping

import numpy as np

from tdjepa_ray.evaluation.rollouts import Vectors, score
from tdjepa_ray.policy.prompting.inference import on_sphere, regression
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.seeding import derive_seed

ROUND, MOST_EPISODES = 10, 1000  # of each task
_SHARES = np.array([0.5, 0.3, 0.2])  # of a round's best candidates in the next z
_FIRST_SPREAD, _NARROWING = 0.5, 0.84  # z's entries have a deviation of 1


def search(
    agent: TrainedAgent, tasks: Tasks, inferred: Vectors, labels: Mapping[str, np.ndarray], budget: int, seed: int
) -> Vectors:
    """The first round tries other readings of each reward. Later ones try opposite steps from the z so far."""
    found = dict(inferred)
    for number in range(budget // ROUND):
        round_seed, spread = derive_seed(seed, "search", number), _FIRST_SPREAD * _NARROWING ** (number - 1)
        candidates = {
            task: _around(z, spread, derive_seed(round_seed, task)) if number else _readings(z, agent, labels[task])
            for task, z in found.items()
        }
        # From one start, so that luck there favours no candidate.
        scores = score(agent, tasks, candidates, [0] * ROUND, round_seed)
        found = {task: _blend(z, candidates[task], np.array(scores[task])) for task, z in found.items()}
    return found


def _readings(z: np.ndarray, agent: TrainedAgent, reward: np.ndarray) -> np.ndarray:
    """`z`, and fits to the reward and to its powers, which care more for the best states."""
    unit = (reward - reward.min()) / np.ptp(reward) if np.ptp(reward) else np.sign(reward)
    ways = (False, False), (True, False), (True, True)
    fits = [regression(agent.features, unit**power, *way) for power in (1, 2, 4) for way in ways]
    return np.stack([z, *map(on_sphere, fits)])


def _around(z: np.ndarray, spread: float, seed: int) -> np.ndarray:
    steps = spread * np.random.default_rng(seed).standard_normal((ROUND // 2, len(z)))
    return np.stack([on_sphere(z + step) for step in (*steps, *-steps)])


def _blend(z: np.ndarray, candidates: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Only a candidate that beat another counts. With sparse successes, whole rounds tie."""
    best = np.argsort(-scores, kind="stable")[: len(_SHARES)]
    shares = _SHARES * (scores[best] > scores.min())
    return on_sphere(shares @ candidates[best]) if shares.any() else z
