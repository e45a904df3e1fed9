"""What the commands that make a dataset share."""

from typing import Any

from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.writer import DatasetWriter, Recipe
from tdjepa_ray.storage import Location, Where


def write_dataset(recipe: Recipe, out: Where, label: str, address: str | None) -> dict[str, Any]:
    """Make or continue the dataset, and return its `summary`."""
    with DatasetWriter.open(Location.of(out), recipe) as writer:
        if writer.remaining_jobs():
            from tdjepa_ray.runtime.cluster.connection import connect
            from tdjepa_ray.runtime.data.pipelines import write_shards

            with connect(address):
                write_shards(writer, label)
        return summary(writer.finish())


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
