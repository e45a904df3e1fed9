"""Driving the `rnd` explorer: one learner actor, and collectors that work while it learns."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import ray
import safetensors.torch
import torch

from tdjepa_ray import progress
from tdjepa_ray.collection.recording import Episode
from tdjepa_ray.collection.rnd import Exploration
from tdjepa_ray.compute.process import dedicate_process
from tdjepa_ray.datasets.rows import check_finite, join_episodes, read_parquet, split_episodes
from tdjepa_ray.datasets.writer import DatasetWriter, encode
from tdjepa_ray.jobs import Request
from tdjepa_ray.runtime.cluster.actors import retry
from tdjepa_ray.runtime.cluster.connection import get
from tdjepa_ray.runtime.cluster.placement import Options, evaluator_bundles, keep_to_own_gpu, learner_bundle, reserve

_COLLECTORS = 2  # fixed, so that the data does not depend on the cluster. The learner is the slower side.


@ray.remote
class ExplorerActor:
    def prepare(self, plan: Exploration, threads: int, gpu: bool) -> None:
        dedicate_process(threads)
        self.plan, self.device = plan, "cuda" if gpu and torch.cuda.is_available() else "cpu"

    def learn(self, round_: int, episodes: Sequence[Episode]) -> bytes:
        if self.plan.age(round_) == 0:
            self.learner = self.plan.new_learner(round_, self.device)
        return self.plan.learn(self.learner, episodes)

    def state(self) -> bytes:
        return safetensors.torch.save(self.learner.update.state())

    def restore(self, round_: int, episodes: Sequence[Episode], state: bytes) -> bytes:
        self.learner = self.plan.new_learner(round_, self.device)
        self.plan.remember(self.learner, episodes)
        self.learner.update.restore(safetensors.torch.load(state))
        return self.learner.weights()


@ray.remote
class CollectorActor:
    def __init__(self) -> None:
        dedicate_process(threads=1)
        keep_to_own_gpu()

    def collect(self, plan: Exploration, weights: bytes | None, episodes: range) -> list[Episode]:
        return plan.collect(weights, episodes)


def explore(writer: DatasetWriter, plan: Exploration) -> None:
    """Write the shards that are missing. The learner's state is saved before each, so that the work can continue."""
    bundle = learner_bundle(Request(cpus=1 if plan.size == "small" else None))
    with reserve([bundle, *evaluator_bundles(_COLLECTORS, taken=bundle["CPU"])]) as places:
        retry(partial(_explore, writer, plan, *places), "The explorer", lambda: len(writer.summaries), "files")


def _explore(writer: DatasetWriter, plan: Exploration, place: Options, *others: Options) -> None:
    learner = ExplorerActor.options(**place).remote()  # type: ignore[attr-defined]
    collectors = [CollectorActor.options(**other).remote() for other in others]  # type: ignore[attr-defined]
    try:
        get(learner.prepare.remote(plan, place["num_cpus"], place["num_gpus"] > 0))
        _Rounds(writer, plan, learner, collectors).run()
    finally:
        for actor in (learner, *collectors):
            ray.kill(actor)


class _Rounds:
    def __init__(self, writer: DatasetWriter, plan: Exploration, learner: Any, collectors: list[Any]) -> None:
        self.writer, self.plan, self.learner, self.collectors = writer, plan, learner, collectors
        self.weights: bytes | None = None
        self.unlearned: list[Episode] = []  # the last round

    def run(self) -> None:
        plan, done = self.plan, len(self.writer.summaries)
        if done:
            self._restore(done - 1)
        with progress.track("Exploring", "episodes", plan.episodes, self.writer.episodes_written) as report:
            for shard in range(done, plan.shards):
                episodes = []
                for round_ in plan.rounds_of(shard):
                    episodes += self._play(round_)
                    report(plan.episodes_of(round_).stop, "")
                rows = join_episodes(episodes, plan.episodes_of(round_).stop - len(episodes))
                check_finite(rows, plan.domain.name)
                if self.weights:
                    self.writer.notes(shard).write(get(self.learner.state.remote()))
                self.writer.add(shard, encode(rows))
                self.writer.notes(shard - 1).remove()

    def _play(self, round_: int) -> list[Episode]:
        if self.plan.age(round_) == 0:
            self.weights, self.unlearned = None, []
        learning = self.learner.learn.remote(round_ - 1, self.unlearned) if self.unlearned else None
        numbers = self.plan.episodes_of(round_)
        share = -(-len(numbers) // _COLLECTORS)
        calls = [
            self.collectors[k % len(self.collectors)].collect.remote(self.plan, self.weights, part)
            for k in range(_COLLECTORS)
            if (part := numbers[k * share :][:share])
        ]
        self.unlearned = [episode for call in calls for episode in get(call)]
        self.weights = get(learning) if learning else None
        return self.unlearned

    def _restore(self, shard: int) -> None:
        """Bring back the moment at which `shard` was written."""
        plan = self.plan
        last = plan.rounds_of(shard)[-1]
        episodes: list[Episode] = []
        for index in range((last - plan.age(last)) // plan.rounds_per_shard, shard + 1):
            episodes += split_episodes(read_parquet(self.writer.file(index)))
        count = len(plan.episodes_of(last))
        self.unlearned = episodes[-count:]
        if plan.age(last):
            self.weights = get(self.learner.restore.remote(last, episodes[:-count], self.writer.notes(shard).read()))
