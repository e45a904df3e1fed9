"""`tdjepa eval`."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import torch

from tdjepa_ray.errors import check_count
from tdjepa_ray.evaluation.evaluator import Evaluator
from tdjepa_ray.evaluation.rollouts import summarise, task_groups
from tdjepa_ray.policy.tasks import named_tasks, required_domain, task_rewards
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.runs.run import Run
from tdjepa_ray.storage import Where


def evaluate(
    run: Where,
    *,
    tasks: Sequence[str] | str | None = None,
    checkpoint: int | None = None,
    episodes: int | None = None,
    video: bool = False,
    seed: int | None = None,
    address: str | None = None,
) -> Line:
    """Score a checkpoint zero-shot. By default: the latest, on every task, with the run's episodes and seed.

    Returns `step`, `mean`, `tasks`, `episodes` and `score_name`, and with `video` that file's path.
    """
    opened = Run.open(run)
    config, domain, settings = opened.config, required_domain(opened.config), opened.config.typed_settings()
    episodes = check_count("--episodes", settings.eval_episodes if episodes is None else episodes, 1, 1000)
    seed = check_count("--seed", settings.seed if seed is None else seed, 0)
    names = named_tasks(config, tasks)
    step, weights = opened.weights(checkpoint)
    sample = opened.sample()
    evaluator = Evaluator(config, sample, task_rewards(config, sample, names), episodes, seed)
    if video:
        from tdjepa_ray.domains.rendering import backend

        backend()

    groups = task_groups(domain, list(evaluator.rewards))
    connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    if len(groups) > 1 or connected or address or os.environ.get("RAY_ADDRESS"):
        line, film = _on_ray(evaluator, step, weights, len(groups), video, address)
    else:  # starting a cluster for one batch would take longer than the batch
        with _one_thread():
            line = summarise(step, evaluator.score(step, weights, groups[0]))
            film = evaluator.film(step, weights, None) if video else None
    line["score_name"] = domain.score_name
    if film:
        file = opened.video_file(step, seed, names)
        file.write(film)
        line["video"] = file.path
    return line


def _on_ray(
    evaluator: Evaluator, step: int, weights: bytes, actors: int, video: bool, address: str | None
) -> tuple[Line, bytes | None]:
    from tdjepa_ray.runtime.cluster import connect
    from tdjepa_ray.runtime.evaluators import EvaluatorPool
    from tdjepa_ray.runtime.placement import evaluator_bundles, reserve

    with connect(address), reserve(evaluator_bundles(actors)) as places, closing(EvaluatorPool(places)) as pool:
        pool.serve(evaluator)
        pool.submit(step, lambda: weights)
        [line] = pool.finished(wait=True)
        return line, pool.film(step, lambda: weights, None) if video else None


@contextmanager
def _one_thread() -> Iterator[None]:
    """As in an evaluator actor, so that the scores are the same."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
