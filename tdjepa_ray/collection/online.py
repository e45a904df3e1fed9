"""A learner whose data grows as it learns. The explorers that learn share it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from tdjepa_ray.collection.recording import Episode
from tdjepa_ray.errors import TdjepaError
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.training.acceleration import accelerate
from tdjepa_ray.training.base_learner import BaseLearner, Diverged
from tdjepa_ray.training.replay.buffer import ReplayBuffer, Store
from tdjepa_ray.training.replay.fragments import Fragments
from tdjepa_ray.training.update import Update


class OnlineLearner(BaseLearner):
    def __init__(self, agent: Agent, rows: int, episodes: int, seed: int, device: str = "cpu") -> None:
        """With room for that many `rows` and `episodes`."""
        super().__init__(agent.to(device), Store(rows, (agent.observation_size,), agent.action_size, device), seed)
        self.lengths = np.zeros(0, np.int64)
        self._buffer = ReplayBuffer(self.store, self.generator, episodes, horizon=1)

    @property
    def rows(self) -> int:
        return int(np.sum(self.lengths + 1))

    def add(self, episodes: Sequence[Episode]) -> None:
        """Their actions lie in [-1, 1]."""
        for episode in episodes:
            size = len(episode["action"])
            columns = {name: episode[name] for name in self.store.columns if name in episode}
            self._store(self.rows + np.arange(size), {"terminated": np.zeros(size, bool)} | columns)
            self.lengths = np.append(self.lengths, size - 1)
        self._buffer.draw_from(Fragments.of_episodes(self.lengths))

    def train(self, updates: int) -> None:
        try:
            self._run_updates(range(updates))
        except Diverged:
            raise TdjepaError("The explorer's loss is not finite, so it cannot go on. Try another --seed.") from None

    @cached_property
    def update(self) -> Update:  # type: ignore[override]
        """Made once there is data, which it samples to learn its metrics' names."""
        return Update(self.agent, partial(self.agent.new_batch, self._buffer), self.generator)

    @cached_property
    def run_update(self) -> Callable[[], None]:  # type: ignore[override]
        return accelerate(self.update, bf16=False, compiled=self._buffer.device.type == "cuda")
