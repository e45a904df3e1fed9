"""The Ray Data stage that renders a dataset's frames."""

import logging
from functools import partial

import ray

from tdjepa_ray.datasets.writer import DatasetWriter
from tdjepa_ray.domains.rendering.cameras import renders_on_gpu
from tdjepa_ray.runtime.cluster.actors import retry
from tdjepa_ray.runtime.cluster.connection import get
from tdjepa_ray.runtime.cluster.placement import cluster_cpus, free_gpus, reserve
from tdjepa_ray.runtime.data.pipelines import Actors, write_shards

logger = logging.getLogger(__name__)

_ACTORS_PER_GPU = 4  # small frames leave a GPU idle while one actor poses its scene and reads the pixels back


def render_shards(writer: DatasetWriter) -> None:
    actors = rendering_actors()
    logger.info("Rendering %s.", "on GPUs" if actors.gpus else "in software, which is slow")
    render = partial(write_shards, writer, "Rendering", actors)
    retry(render, "A rendering actor", lambda: len(writer.summaries), "files")


def rendering_actors() -> Actors:
    """Shares of the free GPUs if EGL can use them. Otherwise one actor for each CPU, in software."""
    shares = min(int(free_gpus() * _ACTORS_PER_GPU), cluster_cpus())
    if shares:
        with reserve([{"CPU": 0, "GPU": 1 / _ACTORS_PER_GPU}]) as [options]:
            if get(ray.remote(renders_on_gpu).options(**options).remote()):
                return Actors(shares, 1 / _ACTORS_PER_GPU)
        logger.warning(
            "EGL cannot use the cluster's GPUs. Install NVIDIA's EGL library (libegl-nvidia0 on Debian), "
            "or start the container with NVIDIA_DRIVER_CAPABILITIES=all."
        )
    return Actors(cluster_cpus(), 0)
