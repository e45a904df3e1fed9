"""What the commands that make a dataset share."""

from typing import Any

from tdjepa_ray import progress
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.writer import DatasetWriter, Recipe
from tdjepa_ray.runtime.cluster.address import has_cluster
from tdjepa_ray.storage import Location, Where


def write_dataset(recipe: Recipe, out: Where, label: str, address: str | None, here: bool = False) -> dict[str, Any]:
    """Make or continue the dataset, and return its `summary`. With `here`, no cluster is used."""
    with DatasetWriter.open(Location.of(out), recipe) as writer:
        jobs = writer.remaining_jobs()
        # One job runs no sooner on a cluster that has yet to be started.
        if jobs and (here or (len(jobs) == 1 and not has_cluster(address))):
            _write_here(writer, label)
        elif jobs:
            from tdjepa_ray.runtime.cluster.connection import connect
            from tdjepa_ray.runtime.data.pipelines import write_shards

            with connect(address):
                write_shards(writer, label)
        return summary(writer.finish())


def _write_here(writer: DatasetWriter, label: str) -> None:
    with progress.track(label, "episodes", writer.recipe.episodes, writer.episodes_written) as report:
        for job in writer.remaining_jobs():
            for index, content in job.encoded(set(writer.summaries)):
                writer.add(index, content)
                report(writer.episodes_written, "")


def summary(dataset: Dataset) -> dict[str, Any]:
    """What a dataset holds, from its manifest."""
    manifest, lengths = dataset.manifest, dataset.lengths()
    return {
        "path": str(dataset.folder),
        "domain": manifest.source.domain,
        "episode_length": {"min": int(lengths.min()), "mean": float(lengths.mean()), "max": int(lengths.max())},
        "files": len(manifest.shards),
        "bytes": sum((dataset.folder / shard.file).size() for shard in manifest.shards),
    } | manifest.model_dump(mode="json", exclude={"shards", "episode_lengths"})
