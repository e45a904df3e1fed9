"""`tdjepa data collect`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tdjepa_ray import domains
from tdjepa_ray.api.data.writing import write_dataset
from tdjepa_ray.collection.noise import explore
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.rows import Rows, join_episodes
from tdjepa_ray.datasets.writer import Job, Recipe
from tdjepa_ray.errors import check_count, unknown
from tdjepa_ray.storage import Where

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
    return write_dataset(Recipe(origin, episodes, jobs, domains.domain(name).action_bounds), out, "Collecting", address)


def _explored(domain: str, seed: int, episodes: range) -> Iterator[Rows]:
    yield join_episodes(explore(domains.domain(domain), seed, episodes), episodes.start)
