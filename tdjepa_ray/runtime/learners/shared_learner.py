"""Several trials' learners in one process, so that their kernels overlap on a GPU. Processes would only take turns."""

import os
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from threading import Lock
from typing import Any

import ray
import torch

from tdjepa_ray.runtime.learners.learner_actor import LearnerActor

MOST_SLOTS = 16
# These draw from torch's global generator, compile, capture or synchronise the device, and so bear no company.
_ALONE = (LearnerActor.prepare, LearnerActor.build, LearnerActor.start)


def thread_of(slot: int) -> str:
    """A concurrency group of one: a thread that takes its calls in order."""
    return f"slot {slot}"


@ray.remote(num_cpus=0, concurrency_groups={thread_of(k): 1 for k in range(MOST_SLOTS)})  # type: ignore[call-overload]
class SharedLearner:
    """It reserves nothing itself: each trial's placement group holds that trial's share of the CPUs and the GPU."""

    def __init__(self, slots: int, gpu: str) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
        self._learners = [LearnerActor() for _ in range(slots)]
        self._locks = [Lock() for _ in range(slots)]
        self._streams = [torch.cuda.Stream() for _ in range(slots)] if gpu and torch.cuda.is_available() else []

    def ping(self) -> None:
        """Fails only if the actor is dead."""

    def run(self, slot: int, method: Callable[..., Any], *arguments: Any) -> Any:
        with ExitStack() as stack:
            for lock in self._locks if method in _ALONE else [self._locks[slot]]:
                stack.enter_context(lock)
            if self._streams:
                stack.enter_context(torch.cuda.stream(self._streams[slot]))
            try:
                return method(self._learners[slot], *arguments)
            except torch.AcceleratorError:  # CUDA stays broken for every slot, so all start again in a new process
                traceback.print_exc()
                os._exit(1)
