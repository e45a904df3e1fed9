"""`tdjepa data …`, known in Python as `tdjepa_ray.data`."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

from tdjepa_ray import domains
from tdjepa_ray.collection.noise import explore
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.exorl import exorl_source
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.ogbench import is_ogbench, ogbench_source
from tdjepa_ray.datasets.rows import Rows, join_episodes
from tdjepa_ray.datasets.source import Source
from tdjepa_ray.datasets.writer import DatasetWriter, Job, Recipe
from tdjepa_ray.errors import UserError, check_count, unknown
from tdjepa_ray.storage import Location, Where

__all__ = ["collect", "import_", "info"]

logger = logging.getLogger(__name__)
_EXPLORERS = ("noise",)
_EPISODES_PER_SHARD = 50
_MOST_EPISODES = 1_000_000


def collect(
    domain: str, episodes: int, out: Where, *, explorer: str = "noise", seed: int = 0, address: str | None = None
) -> dict[str, Any]:
    """Collect reward-free episodes in parallel, and return the dataset's `info`."""
    name = domains.domain(domain).name
    if explorer not in _EXPLORERS:
        raise unknown("explorer", explorer, _EXPLORERS)
    episodes, seed = check_count("--episodes", episodes, 1, _MOST_EPISODES), check_count("--seed", seed, 0)
    batches = [
        range(episodes)[start : start + _EPISODES_PER_SHARD] for start in range(0, episodes, _EPISODES_PER_SHARD)
    ]
    jobs = [Job(range(k, k + 1), partial(_explored, name, seed, batch)) for k, batch in enumerate(batches)]
    details = {"explorer": explorer, "episodes": episodes, "seed": seed}
    origin = Origin(kind="collected", self_collected=True, domain=name, details=details)
    return _write(Recipe(origin, episodes, jobs), out, "Collecting", address)


def import_(path: Where, out: Where, *, domain: str | None = None, address: str | None = None) -> dict[str, Any]:
    """Convert ExoRL episodes (a folder or a zip) or an OGBench .npz file, and return the dataset's `info`."""
    named = None if domain is None else domains.domain(domain)
    place = Location.of(path)
    if not place.exists():
        raise UserError(f"{place} does not exist. Name ExoRL's zip or its buffer folder, or an OGBench .npz file.")
    source = ogbench_source(place) if is_ogbench(place) else exorl_source(place)
    origin = Origin(
        kind=source.kind,
        self_collected=False,
        domain=_domain_of(source, place, named),
        details={"episodes": source.episodes, "fingerprint": source.fingerprint},
        original_names=source.original_names,
    )
    return _write(Recipe(origin, source.episodes, source.jobs), out, "Importing", address)


def info(data: Where) -> dict[str, Any]:
    """What a dataset holds, from its manifest."""
    dataset = Dataset.open(data)
    manifest, lengths = dataset.manifest, dataset.lengths()
    return {
        "path": dataset.folder.path,
        "domain": manifest.source.domain,
        "episode_length": {"min": int(lengths.min()), "mean": float(lengths.mean()), "max": int(lengths.max())},
        "files": len(manifest.shards),
        "bytes": sum((dataset.folder / shard.file).size() for shard in manifest.shards),
    } | manifest.model_dump(mode="json", exclude={"shards", "episode_lengths"})


def _explored(domain: str, seed: int, episodes: range) -> Iterator[Rows]:
    yield join_episodes(explore(domains.domain(domain), seed, episodes), episodes.start)


def _write(recipe: Recipe, out: Where, label: str, address: str | None) -> dict[str, Any]:
    with DatasetWriter.open(Location.of(out), recipe) as writer:
        if writer.remaining_jobs():
            from tdjepa_ray.runtime.cluster import connect
            from tdjepa_ray.runtime.pipelines import write_shards

            with connect(address):
                write_shards(writer, label)
        writer.finish()
    return info(out)


def _domain_of(source: Source, place: Location, named: domains.Domain | None) -> str | None:
    """The named domain if the data fits it. Otherwise the one that fits, told from its twins by the file's name."""

    def sizes(domain: domains.Domain) -> dict[str, int]:
        return {"observation": domain.observation_size, "action": domain.action_size, "physics": domain.physics_size}

    if named is not None:
        for column, size in sizes(named).items():
            if source.sizes.get(column) != size:
                found = f"has {source.sizes[column]} entries" if column in source.sizes else "is missing"
                raise UserError(f"In {place}, {column} {found}, but {named.name} has {size}. Check --domain.")
        return named.name
    fitting = [
        name for name, each in domains.DOMAINS.items() if (each.suite, sizes(each)) == (source.suite, source.sizes)
    ]
    if not fitting:
        logger.warning("The data fits no built-in domain. It will train, but has no named tasks to be evaluated on.")
        return None
    chosen = fitting if len(fitting) == 1 else [name for name in fitting if name in place.name.lower()]
    if len(chosen) != 1:
        raise UserError(f"{place} could be from {' or '.join(fitting)}. Say which with --domain.")
    logger.info("The data has the shapes of %s, and is taken to be from there.", chosen[0])
    return chosen[0]
