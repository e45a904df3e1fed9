"""What an evaluator does, as a plain object."""

from collections.abc import Sequence

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.evaluation.rollouts import Scores, score, task_groups
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.runs.config import RunConfig


class Evaluator:
    """Scores and films any weights of one run."""

    def __init__(self, config: RunConfig, sample: Rows, tasks: Tasks, episodes: int, seed: int) -> None:
        self.config, self.sample, self.tasks = config, sample, tasks
        self.episodes, self.seed = episodes, seed
        self.labels = tasks.rewards(sample)
        self.groups = task_groups(tasks, list(self.labels), config.pixels)

    def score(self, step: int, weights: bytes, group: Sequence[str]) -> Scores:
        agent = TrainedAgent(self.config, step, weights, self.sample)
        return score(agent, self.tasks, {task: self.labels[task] for task in group}, self.episodes, self.seed)

    def film(self, step: int, weights: bytes, seconds: float | None) -> bytes:
        from tdjepa_ray.evaluation.video import film

        groups = [{task: self.labels[task] for task in group} for group in self.groups]
        return film(TrainedAgent(self.config, step, weights, self.sample), self.tasks, groups, self.seed, seconds)
