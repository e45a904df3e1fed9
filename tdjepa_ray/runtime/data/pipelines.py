"""The Ray Data pipeline that makes a dataset's shards."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
import ray.data

from tdjepa_ray import progress
from tdjepa_ray.datasets.writer import DatasetWriter, WriteJob
from tdjepa_ray.runtime.cluster.nodes import seeing
from tdjepa_ray.runtime.cluster.placement import cluster_cpus, keep_to_own_gpu, reserve
from tdjepa_ray.runtime.cluster.ray_internals import map_without_restarts
from tdjepa_ray.runtime.data.streaming import quiet, stream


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
    pipeline = _encoding(jobs, set(writer.summaries), actors, nodes)
    with (
        progress.track(label, "episodes", writer.recipe.episodes, writer.episodes_written) as report,
        closing(stream(f"write-{writer.folder.name}", pipeline)) as tables,
    ):
        for block, _ in tables:
            for shard in ray.get(block).to_pylist():
                writer.add(shard["index"], shard["content"])
                report(writer.episodes_written, "")


@quiet()
def _encoding(
    jobs: list[WriteJob], done: set[int], actors: Actors | None, nodes: dict[str, str] | None
) -> ray.data.Dataset:
    """The files that are not `done`, from tasks, or from actors that each keep one copy of the jobs."""

    def encode(batch: pa.Table) -> Iterator[pa.Table]:
        for number in batch["item"].to_pylist():
            for index, content in jobs[number].encoded(done):
                yield pa.table({"index": [index], "content": pa.array([content], pa.large_binary())})

    class Encode:
        def __init__(self) -> None:
            keep_to_own_gpu()

        def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
            yield from encode(batch)

    # Unlike `range`, this source needs no task of its own, and so no CPU.
    numbers = ray.data.from_items(list(range(len(jobs))), override_num_blocks=len(jobs))
    options: dict[str, Any] = {"batch_size": 1, "batch_format": "pyarrow", "num_cpus": 1, "label_selector": nodes}
    if actors is None:
        tasks = ray.data.TaskPoolStrategy(size=min(cluster_cpus(), len(jobs)))
        return numbers.map_batches(encode, compute=tasks, **options)
    # A job may take minutes, and must not queue behind one actor while another is idle.
    pool = ray.data.ActorPoolStrategy(size=min(len(jobs), actors.count), max_tasks_in_flight_per_actor=1)
    return map_without_restarts(numbers, Encode, compute=pool, num_gpus=actors.gpus, **options)
