"""The learners that share a batch. Alone, which is how every process starts, nothing here changes a tensor."""

from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed
from torch.distributed.functional_collectives import all_gather_single, wait_tensor

_PATIENCE = timedelta(minutes=30)  # a learner may wait that long for another to load or compile


@dataclass
class _Member:
    rank: int = 0
    size: int = 1


team = _Member()


def join(store: distributed.Store, rank: int, size: int, gpu: bool) -> None:
    backend = "cpu:gloo,cuda:nccl" if gpu else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)
    team.rank, team.size = rank, size


def everyone(x: Tensor, dim: int = 0) -> Tensor:
    """All learners' rows of `x`, joined along `dim`. A loss that couples rows must read them through this.

    Each learner then computes the same term, and the mean of their gradients is that of one learner on the whole batch.
    """
    if team.size == 1:
        return x
    assert distributed.group.WORLD is not None
    return wait_tensor(all_gather_single(x.contiguous(), dim, distributed.group.WORLD))


def average(tensors: list[Tensor]) -> None:
    """Replace each by its mean over the learners, in one exchange."""
    if team.size > 1:
        distributed.all_reduce(flat := torch.cat([tensor.flatten() for tensor in tensors]))
        parts = flat.div_(team.size).split([tensor.numel() for tensor in tensors])
        torch._foreach_copy_(tensors, [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)])


def least(value: float) -> float:
    """The smallest of the learners' values."""
    return everyone(torch.tensor([value], dtype=torch.float64)).min().item()
