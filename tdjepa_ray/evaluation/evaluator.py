"""What an evaluator does, as a plain object."""

from collections.abc import Sequence

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.evaluation.rollouts import Scores, Vectors, score, task_groups
from tdjepa_ray.evaluation.search import search
from tdjepa_ray.policy.prompting.demands import Demands
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.runs.config import RunConfig


class Evaluator:
    """Scores, searches and records videos of any weights of one run."""

    def __init__(
        self, config: RunConfig, sample: Rows, tasks: Tasks, episodes: int, seed: int, predictors: bytes | None = None
    ) -> None:
        self.config, self.sample, self.tasks = config, sample, tasks
        self.episodes, self.seed, self.predictors = episodes, seed, predictors
        self.labels = tasks.rewards(sample)
        self.groups = task_groups(tasks, list(self.labels), config.pixels)

    def score(self, step: int, weights: bytes, group: Sequence[str]) -> Scores:
        agent = TrainedAgent(self.config, step, weights, self.sample)
        return score(agent, self.tasks, self._inferred(agent, group), range(self.episodes), self.seed)

    def search(self, step: int, weights: bytes, group: Sequence[str], budget: int) -> tuple[Vectors, Scores]:
        """The z found in `budget` episodes a task, and its scores on `score`'s episodes, which the search never saw."""
        agent = TrainedAgent(self.config, step, weights, self.sample)
        found = search(agent, self.tasks, self._inferred(agent, group), self.labels, budget, self.seed)
        return found, score(agent, self.tasks, found, range(self.episodes), self.seed)

    def improved(self, step: int, weights: bytes, task: str, way: str) -> Scores:
        """On `score`'s episodes, with `plan` or with `refine`."""
        agent = TrainedAgent(self.config, step, weights, self.sample, self.predictors)
        vectors, answer = self._inferred(agent, [task]), agent.task_answer(self.tasks, task, self.labels[task])
        policy = agent.policy_from(
            vectors[task], [answer], Demands(), self.seed, self.tasks.domain, way == "refine", way == "plan"
        )
        return score(agent, self.tasks, vectors, range(self.episodes), self.seed, policy)

    def record_video(self, step: int, weights: bytes, seconds: float | None) -> bytes:
        from tdjepa_ray.evaluation.video import record_video

        agent = TrainedAgent(self.config, step, weights, self.sample)
        return record_video(
            agent, self.tasks, [self._inferred(agent, group) for group in self.groups], self.seed, seconds
        )

    def _inferred(self, agent: TrainedAgent, group: Sequence[str]) -> Vectors:
        return {task: agent.infer(task, self.labels[task], self.seed) for task in group}
