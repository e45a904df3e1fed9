"""Filling the learners' stores from a dataset, keeping their windows turning, and drawing the run's sample."""

import logging
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray

from tdjepa_ray import progress
from tdjepa_ray.datasets.rows import Rows, from_table
from tdjepa_ray.datasets.sample import Sampler
from tdjepa_ray.jobs import Job
from tdjepa_ray.runtime.cluster.connection import get
from tdjepa_ray.runtime.cluster.nodes import seeing
from tdjepa_ray.runtime.cluster.placement import cluster_cpus
from tdjepa_ray.runtime.data.pipelines import Blocks, warm_up
from tdjepa_ray.runtime.data.reading import ROW, DatasetReader
from tdjepa_ray.runtime.learners.group import Learners
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.training.replay.buffer import Store
from tdjepa_ray.training.replay.layout import Layout, Load, MemoryBudget, plan_layout
from tdjepa_ray.training.replay.recent import ring_rows

logger = logging.getLogger(__name__)
_CALLS_IN_FLIGHT = 8  # bounds the tables that wait in the object store


class _Shard:
    """One learner's part of the data."""

    def __init__(self, learners: Learners, rank: int, layout: Layout) -> None:
        self.send, self.layout = partial(learners.send, rank), layout
        self.turn = 0
        self.next: Future[list[ray.ObjectRef]] | None = None


class Loader:
    """Builds each learner for a layout that suits its memory, and feeds it."""

    def __init__(self, learners: Learners, job: Job, cache: Any = None) -> None:
        config, dataset = job.run.config, job.dataset
        self._job, self._cache, self._settings = job, cache, config.typed_settings()
        self._lengths = dataset.lengths(self._settings.episodes)
        row_bytes = Store.row_bytes(config.stored_shape, config.stored_action_size)
        if not cache:
            learners.start()
            warm_up()  # while they import torch
        budgets, online = learners.prepare(), ring_rows(self._settings) * row_bytes
        # All learners plan with the least, so that a run has one window size to store.
        gpu = None if budgets[0].gpu is None else min(each.gpu or 0 for each in budgets) - online
        available = MemoryBudget(min(each.host for each in budgets) - online, gpu)
        plan = partial(plan_layout, self._lengths, self._settings, row_bytes, available, dataset.first_rows)
        self._shards = [_Shard(learners, rank, plan(rank, len(budgets))) for rank in range(len(budgets))]
        self.budget = max(shard.layout.budget for shard in self._shards)
        logger.info(_describe(self._shards[0].layout, int(np.sum(self._lengths + 1)) * row_bytes, gpu is not None))
        statistics = dataset.manifest.statistics.get("observation")
        self._calls = deque(shard.send("build", config, shard.layout, statistics) for shard in self._shards)
        columns = ["pixels" if config.pixels else "observation", "action", "terminated"]
        self._reader = DatasetReader(dataset, columns, job.labeller, seeing(dataset.folder))
        self._spare_cpus = max(1, cluster_cpus() - sum(place["num_cpus"] for place in learners.places))
        self._background = ThreadPoolExecutor(1)

    def load(self, step: int, sample: bool) -> Rows:
        """Give the learners all that they hold at `step`. Returns the sample if one is asked for, otherwise nothing."""
        settings, stack = self._settings, self._settings.stack
        sampler = Sampler(self._lengths, settings.inference_samples, derive_seed(settings.seed, "sample"), stack)
        every_column = [name for name in self._job.dataset.manifest.columns if name != "pixels" or stack]
        whole = replace(self._reader, columns=every_column)
        cached = self._cache and not self.budget
        in_one_pass = sample and not self.budget and len(self._shards) == 1
        if sample and not in_one_pass:
            rows = sampler.rows
            self._read("Sampling", replace(whole, label=None), np.stack([rows, rows + 1, rows], 1), sampler)
        for shard in self._shards:
            reader, spans = whole if in_one_pass or cached else self._reader, _spans(shard.layout.loads(step))
            self._read("Loading", reader, spans, sampler if in_one_pass else None, shard, cached)
            shard.turn = shard.layout.turns(step).stop
        self._settle()
        for shard in self._shards:
            self._read_ahead(shard)
        return sampler.sample()

    def turn(self, step: int) -> None:
        """Send the next segment to each learner whose window turns at `step`."""
        for shard in self._shards:
            if shard.next and shard.layout.turns(step).stop != shard.turn:
                self._calls += [shard.send("fill", block) for block in shard.next.result()]
                shard.turn, shard.next = shard.turn + 1, None

    def read_ahead(self) -> None:
        self._settle()  # a segment has left the object store before the next is read
        for shard in self._shards:
            self._read_ahead(shard)

    def close(self) -> None:
        self._background.shutdown()

    def _read(
        self,
        label: str,
        reader: DatasetReader,
        spans: np.ndarray,
        sampler: Sampler | None,
        into: _Shard | None = None,
        cached: Any = False,
    ) -> None:
        total, done = int(np.sum(spans[:, 1] - spans[:, 0])), 0
        tables = self._from_cache(reader, spans) if cached else reader.read(spans)
        with progress.track(label, "rows", total) as report, closing(tables):
            for block, count in tables:
                if into:
                    self._calls.append(into.send("fill", block))
                if sampler:
                    table = ray.get(block)
                    sampler.add(table[ROW].to_numpy(), from_table(table.select(reader.columns)))
                self._settle(leave=_CALLS_IN_FLIGHT)
                report(done := done + count, "")

    def _from_cache(self, reader: DatasetReader, spans: np.ndarray) -> Blocks:
        config, labeller = self._job.run.config, self._job.labeller
        label = repr((config.tasks, config.rewards, config.env, labeller.shifted)) if labeller else ""
        yield from get(self._cache.read.remote(reader, spans, label))

    def _settle(self, leave: int = 0) -> None:
        while len(self._calls) > leave:
            get(self._calls.popleft())

    def _read_ahead(self, shard: _Shard) -> None:
        if shard.layout.period and shard.next is None:
            spans = _spans([shard.layout.load(shard.turn)])
            shard.next = self._background.submit(lambda: [b for b, _ in self._reader.read(spans, self._spare_cpus)])


def _spans(loads: Iterable[Load]) -> np.ndarray:
    parts = []
    for segment, row in loads:
        sizes = segment.spans[:, 1] - segment.spans[:, 0]
        parts.append(np.column_stack([segment.spans, row + np.cumsum(sizes) - sizes]))
    return np.concatenate(parts)


def _describe(layout: Layout, data_bytes: int, gpu: bool) -> str:
    def size(count: int) -> str:
        return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"

    where = "on the GPU" if gpu else "in memory"
    if layout.kind == "window":
        return (
            f"The data's {size(data_bytes)} pass through a window of {size(layout.budget)} {where}, "
            f"all of them once in {len(layout.segments) * layout.period:,} updates."
        )
    where = "in host memory, and batches are copied to the GPU ahead of time" if layout.kind == "host" else where
    return f"The data's {size(data_bytes)} lie {where}."
