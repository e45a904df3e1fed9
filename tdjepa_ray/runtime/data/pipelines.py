"""Running work through Ray Data, and the pipeline that writes a dataset's shards."""

import logging
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import ray
import ray.data

from tdjepa_ray import progress
from tdjepa_ray.datasets.writer import DatasetWriter, WriteJob
from tdjepa_ray.runtime.cluster.connection import own_errors, ray_name
from tdjepa_ray.runtime.cluster.nodes import seeing
from tdjepa_ray.runtime.cluster.placement import cluster_cpus, keep_to_own_gpu, reserve

Blocks = Generator[tuple[ray.ObjectRef, int]]  # each table, and its number of rows


@dataclass(frozen=True)
class Actors:
    """Workers that keep their state from one job to the next. If one dies, the pipeline raises."""

    count: int
    gpus: float  # for each


def write_shards(writer: DatasetWriter, label: str, actors: Actors | None = None) -> None:
    """Workers make and compress the shards. Only this process writes, so no worker that outlives it can."""
    if not (jobs := writer.remaining_jobs()):
        return
    nodes = seeing(writer.recipe.reads)
    with reserve([{"CPU": 1, "GPU": actors.gpus if actors else 0}], nodes):
        pass  # Ray Data would wait for a free CPU in silence
    encode = partial(_encode, jobs, set(writer.summaries))
    with (
        progress.track(label, "episodes", writer.recipe.episodes, writer.episodes_written) as report,
        closing(blocks(f"write-{writer.folder.name}", encode, len(jobs), 1, actors, nodes=nodes)) as tables,
    ):
        for block, _ in tables:
            for shard in ray.get(block).to_pylist():
                writer.add(shard["index"], shard["content"])
                report(writer.episodes_written, "")


def _encode(jobs: list[WriteJob], done: set[int], number: int) -> Iterator[pa.Table]:
    for index, content in jobs[number].encoded(done):
        yield pa.table({"index": [index], "content": pa.array([content], pa.large_binary())})


def blocks(
    name: str,
    make: Callable[[int], Iterator[pa.Table]],
    count: int,
    cpus: int,
    actors: Actors | None = None,
    most: int | None = None,
    nodes: dict[str, str] | None = None,
) -> Blocks:
    """Run `make` on each number below `count`, in parallel: in tasks, or in actors that each keep one copy of it.

    At `most` that many tasks run at once; by default, one for each CPU. `nodes` is a label selector.
    """

    def shard(batch: pa.Table) -> Iterator[pa.Table]:
        for number in batch["item"].to_pylist():
            yield from make(number)

    class Shard:
        def __init__(self) -> None:
            keep_to_own_gpu()

        def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
            yield from shard(batch)

    with _quiet(), own_errors():
        # Unlike `range` and `read_parquet`, this source needs no task or actor of its own, and so no CPU.
        numbers = ray.data.from_items(list(range(count)), override_num_blocks=count)
        context = numbers.context
        context.enable_progress_bars = context.print_on_execution_start = False
        context.raise_original_map_exception = True
        # `map_batches` wraps this, and deprecates `max_restarts` with nothing in its place.
        stage = partial(
            numbers.map_batches_internal,
            batch_size=1,
            batch_format="pyarrow",
            num_cpus=cpus,
            label_selector=nodes or None,
        )
        if actors is None:
            tables = stage(shard, compute=ray.data.TaskPoolStrategy(size=min(count, most or cluster_cpus())))
        else:
            # A job may take minutes, and must not queue behind one actor while another is idle.
            pool = ray.data.ActorPoolStrategy(size=min(count, actors.count), max_tasks_in_flight_per_actor=1)
            # Ray's own restarts have no limit, and it prints an error about them at each start.
            tables = stage(Shard, compute=pool, num_gpus=actors.gpus, max_restarts=0)
        tables.set_name(ray_name(name))
        # Ray keeps the metrics of every id for good, and a window runs a pipeline for each segment.
        tables._set_uuid(f"{ray.get_runtime_context().get_job_id()}-{os.getpid()}")
        # The public iterator stops only once it is collected as garbage, and until then its actors hold their CPUs.
        bundles, _, executor = tables._execute_to_iterator(capture_executor=False)
        try:
            for bundle in bundles:
                yield from zip(bundle.block_refs, (each.num_rows or 0 for each in bundle.metadata), strict=True)
        finally:
            if executor:
                executor.shutdown(force=True)


def warm_up() -> None:
    """Start Ray Data's own actors and a worker, which the first pipeline would otherwise wait for."""
    list(blocks("warm-up", lambda _: iter(()), 1, 0))


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray Data's messages still reach its log file."""
    consoles = [handler for handler in logging.getLogger("ray.data").handlers if handler.name == "console"]
    with ExitStack() as stack:
        for console in consoles:
            console.addFilter(mute := lambda record: False)
            stack.callback(console.removeFilter, mute)
        yield
