"""`tdjepa data collect`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tdjepa_ray import domains
from tdjepa_ray.api.data.rendering import FRAME_SIZES, rendered
from tdjepa_ray.api.data.writing import summary, write_dataset
from tdjepa_ray.collection import noise, scripted
from tdjepa_ray.collection.recording import Episode
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.rows import Rows, check_finite, join_episodes
from tdjepa_ray.datasets.writer import SHARD_BYTES, DatasetWriter, Recipe, WriteJob
from tdjepa_ray.errors import UserError, check_count, unknown
from tdjepa_ray.storage import Location, Where

_MAZE_EXPLORERS = ("navigate", "stitch", "explore")
_EXPLORERS = ("noise", "rnd", "scripted", *_MAZE_EXPLORERS)
_RND_SIZES = ("small", "paper")
_EPISODES_PER_SHARD = {"scripted": 10}
_USUAL_EPISODES_PER_SHARD = 50
_ROWS_PER_SHARD = 50_000
_MOST_EPISODES = 1_000_000
_WALKING_STEPS = 400_000
_FRAME_SIZE = 64


def collect(
    domain: str,
    episodes: int,
    out: Where,
    *,
    explorer: str = "noise",
    preset: str | None = None,
    walking_steps: int | None = None,
    pixels: bool = False,
    size: int | None = None,
    seed: int = 0,
    address: str | None = None,
) -> dict[str, Any]:
    """Collect reward-free episodes in parallel, and return the dataset's summary.

    `preset` is the size of the `rnd` explorer, and `walking_steps` the training of the ant that maze explorers steer.
    """
    system, explorer = domains.domain(domain), explorer.strip().lower()
    episodes, seed = check_count("--episodes", episodes, 1, _MOST_EPISODES), check_count("--seed", seed, 0)
    details = {"explorer": explorer, "episodes": episodes, "seed": seed}
    details |= _explorer_details(system, explorer, preset, walking_steps)
    pixels = pixels or not system.observation_size
    if size is not None and not pixels:
        raise UserError("--size is the size of frames. Add --pixels, or leave it out.")
    size = check_count("--size", _FRAME_SIZE if size is None else size, *FRAME_SIZES)
    if pixels and system.physics_size:
        states, request = partial(_collect, system, details, address), details | {"domain": system.name}
        return rendered(states, out, size=size, address=address, request=request)
    return _collect(system, details | ({"size": size} if pixels else {}), address, out)


def _explorer_details(domain: domains.Domain, explorer: str, preset: str | None, steps: int | None) -> dict[str, Any]:
    if explorer not in _EXPLORERS:
        raise unknown("explorer", explorer, _EXPLORERS)
    own = () if domain.suite != "ogbench" else _MAZE_EXPLORERS if domain.name.startswith("antmaze") else ("scripted",)
    suited = ["noise", *["rnd"] * bool(domain.observation_size), *own]
    if explorer not in suited:
        raise UserError(f"The explorer {explorer} does not work in {domain.name}. Choose from: {', '.join(suited)}.")
    if preset is not None and explorer != "rnd":
        raise UserError("--preset is the size of the rnd explorer. Add --explorer rnd, or leave it out.")
    if steps is not None and explorer not in _MAZE_EXPLORERS:
        raise UserError(f"--walking-steps is for the explorers {', '.join(_MAZE_EXPLORERS)}. Leave it out.")
    if explorer in _MAZE_EXPLORERS:
        return {"walking_steps": check_count("--walking-steps", _WALKING_STEPS if steps is None else steps, 1, 10**7)}
    if (size := (preset or "small").strip().lower()) not in _RND_SIZES:
        raise unknown("preset", size, _RND_SIZES)
    return {"preset": size} if explorer == "rnd" else {}


def _collect(domain: domains.Domain, details: dict[str, Any], address: str | None, out: Where) -> dict[str, Any]:
    origin = Origin(kind="collected", self_collected=True, domain=domain.name, details=details)
    explorer, episodes, size = details["explorer"], details["episodes"], details.get("size")
    if explorer == "rnd":
        return _explore_by_rnd(domain, origin, out, address)
    rows = min(_ROWS_PER_SHARD, SHARD_BYTES // (3 * size**2)) if size else _ROWS_PER_SHARD
    count = max(1, min(_EPISODES_PER_SHARD.get(explorer, _USUAL_EPISODES_PER_SHARD), rows // domain.time_limit))
    batches = [range(episodes)[start : start + count] for start in range(0, episodes, count)]

    def recipe(play: Callable[[range], list[Episode]]) -> Recipe:
        jobs = [WriteJob(range(k, k + 1), partial(_shard, domain.name, play, batch)) for k, batch in enumerate(batches)]
        return Recipe(origin, episodes, jobs, domain.action_bounds, action_levels=domain.action_levels)

    # The folder is checked before the ant is trained, and a finished dataset needs no ant.
    with DatasetWriter.open(Location.of(out), recipe(lambda _: [])) as writer:
        if not writer.remaining_jobs():
            return summary(writer.finish())
    return write_dataset(recipe(_player(domain, details)), out, "Collecting", address)


def _player(domain: Any, details: dict[str, Any]) -> Callable[[range], list[Episode]]:
    explorer, seed = details["explorer"], details["seed"]
    if explorer == "noise":
        return partial(noise.explore, domain, seed, frame_size=details.get("size"))
    if explorer == "scripted":
        return partial(scripted.play, domain, seed)

    from tdjepa_ray.collection.walking import walking_weights

    return partial(scripted.steer, domain, explorer, walking_weights(details["walking_steps"]), seed)


def _shard(name: str, play: Callable[[range], list[Episode]], episodes: range) -> Iterator[Rows]:
    rows = join_episodes(play(episodes), episodes.start)
    check_finite(rows, name)
    yield rows


def _explore_by_rnd(domain: domains.Domain, origin: Origin, out: Where, address: str | None) -> dict[str, Any]:
    from tdjepa_ray.collection.rnd import Exploration
    from tdjepa_ray.runtime.cluster.connection import connect
    from tdjepa_ray.runtime.online.exploring import explore

    details = origin.details
    plan = Exploration(domain, details["preset"], details["seed"], details["episodes"], details.get("size"))
    # Each shard depends on those before it, so the explorer's own loop makes them, and the job only names them.
    jobs = [WriteJob(range(plan.shards), tuple)]
    recipe = Recipe(origin, plan.episodes, jobs, domain.action_bounds, action_levels=domain.action_levels)
    with DatasetWriter.open(Location.of(out), recipe) as writer:
        if writer.remaining_jobs():
            with connect(address):
                explore(writer, plan)
        return summary(writer.finish())
