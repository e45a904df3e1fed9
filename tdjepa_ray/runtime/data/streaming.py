"""Running a Ray Data pipeline, and handing on its blocks without fetching them."""

import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager

import ray
import ray.data

from tdjepa_ray.runtime.cluster.actors import ray_name
from tdjepa_ray.runtime.cluster.connection import own_errors
from tdjepa_ray.runtime.cluster.ray_internals import executing

Blocks = Generator[tuple[ray.ObjectRef, int]]  # each Arrow table, and its number of rows


def stream(name: str, pipeline: ray.data.Dataset) -> Blocks:
    """In any order. Closing the generator stops the pipeline."""
    context = pipeline.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True
    pipeline.set_name(ray_name(name))
    with quiet(), own_errors(), executing(pipeline) as bundles:
        for bundle in bundles:
            yield from zip(bundle.block_refs, (each.num_rows or 0 for each in bundle.metadata), strict=True)


def warm_up() -> None:
    """Start Ray Data's own actors and a worker, which the first pipeline would otherwise wait for."""
    with quiet():
        pipeline = ray.data.from_items([0]).map_batches(lambda batch: batch, batch_format="pyarrow", num_cpus=0)
    list(stream("warm-up", pipeline))


@contextmanager
def quiet() -> Iterator[None]:
    """Ray Data's messages still reach its log file."""
    consoles = [handler for handler in logging.getLogger("ray.data").handlers if handler.name == "console"]
    with ExitStack() as stack:
        for console in consoles:
            console.addFilter(mute := lambda record: False)
            stack.callback(console.removeFilter, mute)
        yield
