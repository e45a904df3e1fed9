"""Filling the learners' stores from a dataset, keeping their windows turning, and taking the run's sample."""

import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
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
from tdjepa_ray.runtime.data.reading import LABEL, PLACE, ROW, DatasetReader
from tdjepa_ray.runtime.data.streaming import Blocks
from tdjepa_ray.runtime.learners.group import LearnerGroup
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.training.replay.buffer import Store
from tdjepa_ray.training.replay.layout import Layout, Load, MemoryBudget, plan_layout
from tdjepa_ray.training.replay.recent import ring_rows

logger = logging.getLogger(__name__)
_CALLS_IN_FLIGHT = 8  # bounds the tables that wait in the object store


def plan_layouts(job: Job, budgets: Sequence[MemoryBudget]) -> list[Layout]:
    """One for each learner. All plan with the least free memory, so that a run has one window size to store."""
    config, settings, lengths = job.run.config, job.settings, job.lengths
    row_bytes = Store.row_bytes(config.stored_shape, config.stored_action_size)
    online = ring_rows(settings) * row_bytes
    gpu = None if budgets[0].gpu is None else min(each.gpu or 0 for each in budgets) - online
    available = MemoryBudget(min(each.host for each in budgets) - online, gpu)
    layouts = [
        plan_layout(lengths, settings, row_bytes, available, job.dataset.first_rows, rank, len(budgets))
        for rank in range(len(budgets))
    ]
    logger.info(_describe(layouts[0], int(np.sum(lengths + 1)) * row_bytes, gpu is not None))
    return layouts


@dataclass
class _Shard:
    """One learner's part of the data."""

    rank: int
    layout: Layout
    turn: int = 0  # of the segment that a window takes next
    next: Future[list[ray.ObjectRef]] | None = None


class Loader:
    def __init__(self, job: Job, learners: LearnerGroup, layouts: Sequence[Layout], cache: Any = None) -> None:
        self._job, self._learners = job, learners
        self._shards = [_Shard(rank, layout) for rank, layout in enumerate(layouts)]
        self.window_bytes = max(layout.budget for layout in layouts)  # 0: all the data is resident
        self._cache: Any = None if self.window_bytes else cache
        columns = ["pixels" if job.settings.pixels else "observation", "action", "terminated"]
        self._reader = DatasetReader(job.dataset, columns, job.labeller, seeing(job.dataset.folder))
        self._spare_cpus = max(1, cluster_cpus() - sum(place["num_cpus"] for place in learners.places))
        self._background = ThreadPoolExecutor(1)

    def load(self, step: int, sample: bool) -> Rows:
        """Give the learners all that they hold at `step`. Returns the sample if one is asked for, otherwise nothing."""
        job, settings = self._job, self._job.settings
        sampler = Sampler(job.lengths, settings.inference_samples, derive_seed(settings.seed, "sample"), settings.stack)
        every_column = [name for name in job.dataset.manifest.columns if name != "pixels" or settings.pixels]
        whole = replace(self._reader, columns=every_column)
        in_one_pass = sample and not self.window_bytes and len(self._shards) == 1
        if sample and not in_one_pass:
            rows = sampler.rows
            spans = np.stack([rows, rows + 1, rows], 1)
            self._deliver("Sampling", spans, replace(whole, label=None).read(spans), sampler)
        reader = whole if in_one_pass or self._cache else self._reader
        for shard in self._shards:
            spans = _spans(shard.layout.loads(step))
            blocks = self._from_cache(reader, spans) if self._cache else reader.read(spans)
            self._deliver("Loading", spans, blocks, sampler if in_one_pass else None, shard)
            shard.turn = shard.layout.turns(step).stop
        self.read_ahead()
        return sampler.sample()

    def turn(self, step: int) -> None:
        """Send the next segment to each learner whose window turns at `step`."""
        for shard in self._shards:
            if shard.next and shard.layout.turns(step).stop != shard.turn:
                for block in shard.next.result():
                    self._learners.fill(shard.rank, block)
                shard.turn, shard.next = shard.turn + 1, None

    def read_ahead(self) -> None:
        self._learners.settle()  # a segment has left the object store before the next is read
        for shard in self._shards:
            if shard.layout.period and shard.next is None:
                shard.next = self._background.submit(self._read_segment, shard.layout.load(shard.turn))

    def close(self) -> None:
        self._background.shutdown()

    def _deliver(
        self, label: str, spans: np.ndarray, blocks: Blocks, sampler: Sampler | None, shard: _Shard | None = None
    ) -> None:
        total, done = int(np.sum(spans[:, 1] - spans[:, 0])), 0
        with progress.track(label, "rows", total) as report, closing(blocks):
            for block, count in blocks:
                if shard:
                    self._learners.fill(shard.rank, block)
                if sampler:
                    rows = from_table(ray.get(block))
                    sampler.add(rows[ROW], {name: rows[name] for name in rows if name not in (ROW, PLACE, LABEL)})
                self._learners.settle(leave=_CALLS_IN_FLIGHT)
                report(done := done + count, "")

    def _from_cache(self, reader: DatasetReader, spans: np.ndarray) -> Blocks:
        config, labeller = self._job.run.config, self._job.labeller
        label = repr((config.tasks, config.rewards, config.env, labeller.shifted)) if labeller else ""
        yield from get(self._cache.read.remote(reader, spans, label))

    def _read_segment(self, load: Load) -> list[ray.ObjectRef]:
        return [block for block, _ in self._reader.read(_spans([load]), self._spare_cpus)]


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
