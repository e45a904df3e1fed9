"""What a run's update costs in arithmetic and memory, found by counting one on a tiny batch."""

import time
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from tdjepa_ray.config.settings import Settings
from tdjepa_ray.methods import method_class
from tdjepa_ray.methods.agent import Shape
from tdjepa_ray.methods.choices import ActionShape
from tdjepa_ray.networks.process import one_thread
from tdjepa_ray.training.buffer import ReplayBuffer, Store
from tdjepa_ray.training.stretches import Stretches

_ROWS = 2
_COPIES = 4  # of each trained weight: itself, its gradient and Adam's two moments


class Cost(NamedTuple):
    operations: float  # floating-point, in one update
    memory: int  # bytes, without the data


class _Counter(TorchDispatchMode):
    """torch's own formulas. Its FlopCounterMode takes a second for an update, and a sweep has dozens of shapes."""

    operations = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        if formula := flop_registry.get(operation.overloadpacket):
            self.operations += formula(*args, **(kwargs or {}), out_val=result)
        return result


@one_thread()
def update_cost(method: str, settings: Settings, observation: Shape, actions: ActionShape) -> Cost:
    agent = method_class(method)(settings.model_copy(update={"batch_size": _ROWS}), observation, actions)
    row = (observation,) if isinstance(observation, int) else (*observation, 3)
    store = Store(agent.horizon + 1, row, agent.action_size, "cpu")
    for column in store.columns.values():
        column.zero_()
    buffer = ReplayBuffer(store, torch.Generator(), 1, agent.horizon, settings.stack)
    buffer.draw_from(Stretches.of_episodes(np.array([agent.horizon])))
    weights = {weight.untyped_storage().data_ptr() for weight in agent.parameters()}
    kept: dict[int, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with _Counter() as counter, torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        agent.batch_losses(agent.new_batch(buffer)).total.backward()
    batches = settings.batch_size / _ROWS
    activations = 2 * batches * sum(size for place, size in kept.items() if place not in weights)  # and their gradients
    stored = sum(weight.nbytes * (_COPIES if weight.requires_grad else 1) for weight in agent.parameters())
    return Cost(counter.operations * batches, int(stored + activations))


@cache
def core_rate() -> float:
    """The operations a second of one of this machine's cores, in matrix products."""
    matrix, seconds = torch.ones(512, 512), []
    with one_thread(learns=True):
        for _ in range(10):
            began = time.perf_counter()
            matrix @ matrix
            seconds.append(time.perf_counter() - began)
    return 2 * 512**3 / min(seconds)
