"""Running work through Ray Data, and the pipeline that writes a dataset's shards."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import pyarrow as pa
import ray
import ray.data

from tdjepa_ray import progress
from tdjepa_ray.datasets.writer import DatasetWriter, Job
from tdjepa_ray.runtime.cluster import own_errors
from tdjepa_ray.runtime.placement import cluster_cpus, reserve

Blocks = Iterator[tuple[ray.ObjectRef, int]]  # each table, and its number of rows


def write_shards(writer: DatasetWriter, label: str) -> None:
    """Tasks make and compress the shards. Only this process writes, so no task that outlives it can."""
    jobs = writer.remaining_jobs()
    with reserve([{"CPU": 1}]):
        pass  # Ray Data would wait for a free CPU in silence
    encode = partial(_encode, jobs, set(writer.summaries))
    with progress.track(label, "episodes", writer.recipe.episodes, writer.episodes_written) as report:
        for block, _ in blocks("write-dataset", encode, len(jobs), cpus=1):
            for shard in ray.get(block).to_pylist():
                writer.add(shard["index"], shard["content"])
                report(writer.episodes_written, "")


def _encode(jobs: list[Job], done: set[int], number: int) -> Iterator[pa.Table]:
    for index, content in jobs[number].encoded(done):
        yield pa.table({"index": [index], "content": pa.array([content], pa.large_binary())})


def blocks(name: str, make: Callable[[int], Iterator[pa.Table]], count: int, cpus: int) -> Blocks:
    """Run `make` on each number below `count`, in parallel."""

    def shard(batch: pa.Table) -> Iterator[pa.Table]:
        for number in batch["item"].to_pylist():
            yield from make(number)

    with _quiet(), own_errors():
        # Unlike `range` and `read_parquet`, this source needs no task or actor of its own, and so no CPU.
        numbers = ray.data.from_items(list(range(count)), override_num_blocks=count)
        context = numbers.context
        context.enable_progress_bars = context.print_on_execution_start = False
        context.raise_original_map_exception = True
        pool = ray.data.TaskPoolStrategy(size=min(count, cluster_cpus()))
        tables = numbers.map_batches(shard, batch_size=1, batch_format="pyarrow", compute=pool, num_cpus=cpus)
        tables.set_name(name)
        for bundle in tables.iter_internal_ref_bundles():
            yield from zip(bundle.block_refs, (each.num_rows or 0 for each in bundle.metadata), strict=True)


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray Data's messages still reach its log file."""
    consoles = [handler for handler in logging.getLogger("ray.data").handlers if handler.name == "console"]
    with ExitStack() as stack:
        for console in consoles:
            console.addFilter(mute := lambda record: False)
            stack.callback(console.removeFilter, mute)
        yield
