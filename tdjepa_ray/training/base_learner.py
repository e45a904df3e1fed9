"""What a run's learner and an explorer's have in common."""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import safetensors.torch
import torch

from tdjepa_ray.errors import TdjepaError
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.training.replay.buffer import Store
from tdjepa_ray.training.update import Update


class Diverged(TdjepaError):
    pass


class BaseLearner:
    """An agent, the rows that it learns from, and the random stream of its batches."""

    update: Update
    run_update: Callable[[], None]  # `update`, accelerated

    def __init__(self, agent: Agent, store: Store, seed: int) -> None:
        self.agent, self.store, self.step = agent, store, 0
        self.generator = torch.Generator(store.device).manual_seed(derive_seed(seed, "batches"))

    def weights(self) -> bytes:
        self._check_finite(weights := self.agent.weights())
        return safetensors.torch.save(weights)

    def _store(self, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        """Their actions lie in [-1, 1]."""
        action = self.agent.choices.encode(torch.tensor(columns["action"]))
        self.store.fill(rows, {**columns, "action": action.numpy()})

    def _run_updates(self, batches: Iterable[object]) -> None:
        for _ in batches:
            self.run_update()
            self.step += 1
        sums = self.update.metric_sums.tolist()  # the only wait for the device
        for name, total in zip(self.update.metric_names, sums, strict=True):
            if not math.isfinite(total):
                raise Diverged(f"The loss term {name!r} is not finite at step {self.step} or just before")

    def _check_finite(self, tensors: Mapping[str, torch.Tensor]) -> None:
        for name, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise Diverged(f"The values of {name} are not finite at step {self.step}")
