"""What an evaluator does, as a plain object."""

from collections.abc import Sequence

import numpy as np

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.evaluation.rollouts import Scores, score
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.runs.config import RunConfig


class Evaluator:
    """Scores and films any weights of one run. `rewards` label the run's `sample`, by task."""

    def __init__(self, config: RunConfig, sample: Rows, rewards: dict[str, np.ndarray], episodes: int, seed: int):
        self.config, self.sample, self.rewards = config, sample, rewards
        self.episodes, self.seed = episodes, seed

    def score(self, step: int, weights: bytes, tasks: Sequence[str]) -> Scores:
        agent = TrainedAgent(self.config, step, weights, self.sample)
        return score(agent, {task: self.rewards[task] for task in tasks}, self.episodes, self.seed)

    def film(self, step: int, weights: bytes, seconds: float | None) -> bytes:
        from tdjepa_ray.evaluation.video import film

        return film(TrainedAgent(self.config, step, weights, self.sample), self.rewards, self.seed, seconds)
