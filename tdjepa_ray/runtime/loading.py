"""Filling a learner's store from a dataset, keeping its window turning, and drawing the run's sample."""

import logging
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import ray

from tdjepa_ray import progress
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.rows import Rows, from_table
from tdjepa_ray.datasets.sample import Sampler
from tdjepa_ray.methods import method_class
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runtime.cluster import get
from tdjepa_ray.runtime.placement import Options, cluster_cpus
from tdjepa_ray.runtime.reading import ROW, Reader
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.training.buffer import Store
from tdjepa_ray.training.layout import Layout, Load, plan_layout

logger = logging.getLogger(__name__)
_CALLS_IN_FLIGHT = 8  # bounds the tables that wait in the object store


class Loader:
    """Builds `learner` for a layout that suits its memory, and feeds it."""

    def __init__(self, learner: Any, place: Options, config: RunConfig, dataset: Dataset, tasks: Tasks) -> None:
        self.learner, self._dataset, self._settings = learner, dataset, config.typed_settings()
        self._lengths = dataset.lengths(self._settings.episodes)
        room = get(learner.prepare.remote(place["num_cpus"], place["num_gpus"] > 0))
        row_bytes = Store.row_bytes(config.stored_shape, config.data.action_size)
        self.layout = plan_layout(self._lengths, self._settings, row_bytes, room, dataset.first_rows)
        logger.info(_describe(self.layout, int(np.sum(self._lengths + 1)), row_bytes, room.gpu is not None))
        self._calls = deque([learner.build.remote(config, self.layout, dataset.manifest.statistics.get("observation"))])
        labelled = method_class(config.method).needs_reward
        self._reader = Reader(
            dataset,
            ["pixels" if config.pixels else "observation", "action", "terminated"],
            (lambda arrivals: tasks.raw_rewards(arrivals)[tasks.names[0]]) if labelled else None,
        )
        self._spare_cpus = max(1, cluster_cpus() - place["num_cpus"])
        self._background = ThreadPoolExecutor(1)
        self._next: Future[list[ray.ObjectRef]] | None = None

    def load(self, step: int, sample: bool) -> Rows:
        """Give the learner all that it holds at `step`. Returns the sample if one is asked for, otherwise nothing."""
        settings, self._turn = self._settings, self.layout.turns(step).stop
        stack = settings.stack
        sampler = Sampler(self._lengths, settings.inference_samples, derive_seed(settings.seed, "sample"), stack)
        every_column = [name for name in self._dataset.manifest.columns if name != "pixels" or stack]
        in_one_pass = sample and self.layout.kind != "window"
        if sample and not in_one_pass:
            rows = sampler.rows
            self._read("Sampling", Reader(self._dataset, every_column), np.stack([rows, rows + 1, rows], 1), sampler)
        reader = replace(self._reader, columns=every_column) if in_one_pass else self._reader
        self._read("Loading", reader, _spans(self.layout.loads(step)), sampler if in_one_pass else None, fill=True)
        self._settle()
        self._read_ahead()
        return sampler.sample()

    def advance(self, step: int) -> ray.ObjectRef:
        """Have the learner go on from `step`, with the next pane if the window turns there."""
        if not self._next or self.layout.turns(step).stop == self._turn:
            return self.learner.advance.remote()
        self._calls += map(self.learner.fill.remote, self._next.result())
        self._turn, self._next = self._turn + 1, None
        call = self.learner.advance.remote()
        self._settle()  # the pane has left the object store before the next is read
        self._read_ahead()
        return call

    def close(self) -> None:
        self._background.shutdown()

    def _read(self, label: str, reader: Reader, spans: np.ndarray, sampler: Sampler | None, fill: bool = False) -> None:
        total, done = int(np.sum(spans[:, 1] - spans[:, 0])), 0
        with progress.track(label, "rows", total) as report, closing(reader.read(spans)) as tables:
            for block, count in tables:
                if fill:
                    self._calls.append(self.learner.fill.remote(block))
                if sampler:
                    table = ray.get(block)
                    sampler.add(table[ROW].to_numpy(), from_table(table.select(reader.columns)))
                self._settle(leave=_CALLS_IN_FLIGHT)
                report(done := done + count, "")

    def _settle(self, leave: int = 0) -> None:
        while len(self._calls) > leave:
            get(self._calls.popleft())

    def _read_ahead(self) -> None:
        if self.layout.period:
            spans = _spans([self.layout.load(self._turn)])
            self._next = self._background.submit(lambda: [b for b, _ in self._reader.read(spans, self._spare_cpus)])


def _spans(loads: Iterable[Load]) -> np.ndarray:
    parts = []
    for pane, row in loads:
        sizes = pane.spans[:, 1] - pane.spans[:, 0]
        parts.append(np.column_stack([pane.spans, row + np.cumsum(sizes) - sizes]))
    return np.concatenate(parts)


def _describe(layout: Layout, rows: int, row_bytes: int, gpu: bool) -> str:
    def size(count: int) -> str:
        return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"

    where = "on the GPU" if gpu else "in memory"
    if layout.kind == "window":
        return (
            f"The data's {size(rows * row_bytes)} pass through a window of {size(layout.budget)} {where}, "
            f"all of them once in {len(layout.panes) * layout.period:,} updates."
        )
    where = "in host memory, and batches are copied to the GPU ahead of time" if layout.kind == "host" else where
    return f"The data's {size(rows * row_bytes)} lie {where}."
