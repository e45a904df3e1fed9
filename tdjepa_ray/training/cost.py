"""What a run's update costs: its arithmetic and memory, counted on a tiny batch, and its time on a core."""

import statistics
import time
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from tdjepa_ray.compute.process import one_thread
from tdjepa_ray.config.settings import Settings
from tdjepa_ray.methods import method_class
from tdjepa_ray.methods.agent import Shape
from tdjepa_ray.methods.choices import ActionShape
from tdjepa_ray.training.stand_in import random_buffer
from tdjepa_ray.training.update import Update

_ROWS = 2
_COPIES = 4  # of each trained weight: itself, its gradient and Adam's two moments
_LONGEST_TIMED, _WARM_UP, _TIMED = 0.05, 2, 7  # seconds of arithmetic; updates
_EFFICIENCY, _OVERHEAD_SECONDS = 0.75, 0.011  # fitted to the `paper` rates of docs/performance.md


class Cost(NamedTuple):
    operations: float  # floating-point, in one update
    memory: int  # bytes, without the data
    checkpoint: int  # bytes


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
    buffer = random_buffer(agent, torch.Generator())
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
    gradients = sum(weight.nbytes for weight in agent.parameters() if weight.requires_grad)
    return Cost(counter.operations * batches, int(stored + activations), stored - gradients)


@one_thread(learns=True)
def cpu_seconds(method: str, settings: Settings, observation: Shape, actions: ActionShape, cost: Cost) -> float:
    """Of an update on one of this machine's cores. A small one is timed, since its arithmetic is the lesser part."""
    if (arithmetic := cost.operations / core_rate()) > _LONGEST_TIMED:
        return _OVERHEAD_SECONDS + arithmetic / _EFFICIENCY
    agent, generator, seconds = method_class(method).fresh(settings, observation, actions, 0), torch.Generator(), []
    update = Update(agent, partial(agent.new_batch, random_buffer(agent, generator)), generator)
    for _ in range(_WARM_UP + _TIMED):
        began = time.thread_time()  # which leaves out the turns of other processes
        update()
        seconds.append(time.thread_time() - began)
    return statistics.median(seconds[_WARM_UP:])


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
