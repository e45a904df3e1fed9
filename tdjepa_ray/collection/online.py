"""A learner whose data grows as it learns. The explorers that learn share it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import safetensors.torch
import torch

from tdjepa_ray.collection.recording import Episode
from tdjepa_ray.errors import TdjepaError
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.training.acceleration import accelerate
from tdjepa_ray.training.replay.buffer import ReplayBuffer, Store
from tdjepa_ray.training.replay.fragments import Fragments
from tdjepa_ray.training.update import Update


class OnlineLearner:
    def __init__(self, agent: Agent, rows: int, episodes: int, seed: int, device: str = "cpu") -> None:
        """With room for that many `rows` and `episodes`."""
        self.agent = agent.to(device)
        self.store = Store(rows, (agent.observation_size,), agent.action_size, device)
        self.lengths = np.zeros(0, np.int64)
        generator = torch.Generator(device).manual_seed(derive_seed(seed, "batches"))
        self._buffer = ReplayBuffer(self.store, generator, episodes, horizon=1)

    @property
    def rows(self) -> int:
        return int(np.sum(self.lengths + 1))

    def add(self, episodes: Sequence[Episode]) -> None:
        """Their actions lie in [-1, 1]."""
        for episode in episodes:
            size = len(episode["action"])
            columns = {name: episode[name] for name in self.store.columns if name in episode}
            columns["action"] = self.agent.choices.encode(torch.tensor(episode["action"])).numpy()
            self.store.fill(self.rows + np.arange(size), {"terminated": np.zeros(size, bool)} | columns)
            self.lengths = np.append(self.lengths, size - 1)
        self._buffer.draw_from(Fragments.of_episodes(self.lengths))

    def train(self, updates: int) -> None:
        for _ in range(updates):
            self._step()
        if not self.update.metric_sums.isfinite().all():
            raise TdjepaError("The explorer's loss is not finite, so it cannot go on. Try another --seed.")

    @cached_property
    def update(self) -> Update:
        """Made once there is data, which it draws from to learn its metrics' names."""
        return Update(self.agent, partial(self.agent.new_batch, self._buffer), self._buffer.generator)

    @cached_property
    def _step(self) -> Callable[[], None]:
        return accelerate(self.update, bf16=False, compiled=self._buffer.device.type == "cuda")

    def weights(self) -> bytes:
        return safetensors.torch.save({name: value.cpu() for name, value in self.agent.weights().items()})
