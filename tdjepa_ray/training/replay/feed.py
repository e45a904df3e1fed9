"""Batches for a device whose data lies on the host."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from tdjepa_ray.methods.agent import Agent, Batch, Source

_AHEAD = 2


class HostFeed:
    """A thread draws each batch and copies it over while the update before it runs.

    The update reads `batch`, whose tensors stay where they are, so that a CUDA graph of it stays valid.
    """

    def __init__(self, agent: Agent, source: Source, device: torch.device) -> None:
        """`agent` is a copy on the host, which only draws."""
        self._agent, self._source, self._device = agent, source, device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._thread = ThreadPoolExecutor(1)
        self.batch = self._draw()

    def batches(self, count: int) -> Iterator[None]:
        """Put each of the next batches in place. None is drawn beyond them, so the random stream is left exact."""
        waiting: deque[Future[Batch]] = deque(self._thread.submit(self._draw) for _ in range(min(_AHEAD, count)))
        for number in range(count):
            for name, value in waiting.popleft().result().items():
                self.batch[name].copy_(value)
                if self._stream:
                    value.record_stream(torch.cuda.current_stream())
            if number + _AHEAD < count:
                waiting.append(self._thread.submit(self._draw))
            yield

    def _draw(self) -> Batch:
        batch = self._agent.new_batch(self._source)
        if self._stream is None:
            return batch
        with torch.cuda.stream(self._stream):
            batch = {name: value.pin_memory().to(self._device, non_blocking=True) for name, value in batch.items()}
        self._stream.synchronize()
        return batch
