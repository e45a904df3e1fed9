"""`tdjepa eval`."""

import os
import sys
from contextlib import closing
from threading import Event

from tdjepa_ray.errors import check_count
from tdjepa_ray.evaluation.evaluator import Evaluator
from tdjepa_ray.evaluation.rollouts import summarise
from tdjepa_ray.methods import method_class
from tdjepa_ray.networks.process import one_thread
from tdjepa_ray.policy.rewards import Rewards
from tdjepa_ray.policy.tasks import Names, Tasks
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runs.run import Run
from tdjepa_ray.storage import Where


def evaluate(
    run: Where,
    *,
    tasks: Names = None,
    rewards: Rewards | None = None,
    env: str | None = None,
    checkpoint: int | None = None,
    episodes: int | None = None,
    video: bool = False,
    seed: int | None = None,
    address: str | None = None,
) -> Line:
    """Score a checkpoint zero-shot. By default: the latest, on every task, with the run's episodes and seed.

    Returns `step`, `mean`, `tasks`, `episodes`, `score_name` and `self_collected`, and with `video` that file's path.
    """
    opened = Run.open(run)
    config, settings = opened.config, opened.config.typed_settings()
    episodes = check_count("--episodes", settings.eval_episodes if episodes is None else episodes, 1, 1000)
    seed = check_count("--seed", settings.seed if seed is None else seed, 0)
    asked = Tasks.of(config, tasks, rewards, env)
    domain = asked.simulated
    step, weights = opened.weights(checkpoint)
    evaluator = Evaluator(config, opened.sample(), asked, episodes, seed)
    if (video or config.pixels) and domain.physics_size:
        from tdjepa_ray.domains.rendering import backend

        backend()

    groups = evaluator.groups
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    if len(groups) > 1 or connected or address or os.environ.get("RAY_ADDRESS"):
        line, film = _on_ray(evaluator, opened.name, step, weights, video, address)
    else:  # starting a cluster for one batch would take longer than the batch
        with one_thread():
            line = summarise(step, evaluator.score(step, weights, groups[0]))
            film = evaluator.film(step, weights, None) if video else None
    line |= {"score_name": asked.score_name, "self_collected": config.data.source.self_collected}
    line |= {"zero_shot": False} if method_class(config.method).needs_reward else {}
    if film:
        file = opened.video_file(step, seed, asked.names if asked.chosen else None)
        file.write(film)
        line["video"] = str(file)
    return line


def _on_ray(
    evaluator: Evaluator, name: str, step: int, weights: bytes, video: bool, address: str | None
) -> tuple[Line, bytes | None]:
    from tdjepa_ray.runtime.cluster import connect
    from tdjepa_ray.runtime.evaluators import EvaluatorPool
    from tdjepa_ray.runtime.placement import drawing, evaluator_bundles, free_gpus, reserve

    with connect(address):
        bundles = evaluator_bundles(len(evaluator.groups))
        bundles = drawing(bundles) if evaluator.config.pixels and free_gpus() >= 1 else bundles
        with reserve(bundles) as places, closing(EvaluatorPool(places, name)) as pool:
            pool.serve(evaluator, name)
            pool.submit(step, lambda: weights)
            [line] = pool.finished(until=Event())
            return line, pool.film(step, lambda: weights, None) if video else None
