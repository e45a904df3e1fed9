"""`tdjepa eval`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from tdjepa_ray.api.forecast import forecasts
from tdjepa_ray.compute.process import one_thread
from tdjepa_ray.errors import UserError, check_count
from tdjepa_ray.evaluation.evaluator import Evaluator
from tdjepa_ray.evaluation.rollouts import joined, summarise
from tdjepa_ray.evaluation.search import MOST_EPISODES, ROUND
from tdjepa_ray.methods import Method, method_class
from tdjepa_ray.policy.prompting.demands import Bounds, Holds, Rates
from tdjepa_ray.policy.prompting.rewards import Rewards
from tdjepa_ray.policy.tasks import Names, Tasks
from tdjepa_ray.policy.trained import load
from tdjepa_ray.runs.logs import Line, encode_lines
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runtime.cluster.address import has_cluster
from tdjepa_ray.storage import Where

# Takes a method of the evaluator, and the further arguments of each call.
Ask = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], list[Any]]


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
    inference: str | None = None,
    search: int | None = None,
    plan: bool = False,
    refine: bool | None = None,
    goal: Any = None,
    hold: Holds | None = None,
    limits: Bounds | None = None,
    rates: Rates | None = None,
    method: Method | None = None,
    address: str | None = None,
) -> Line:
    """Score a checkpoint zero-shot. By default: the latest, on every task, with the run's episodes and seed.

    Returns `step`, `mean`, `tasks`, `episodes`, `score_name` and `self_collected`, and with `video` that file's path.
    With `search`, that key holds the same scores for the `z` found in so many episodes of each task. So do `plan`
    and `refine`, for those ways to use the model.

    Without a simulator, or with `goal`, `hold`, `limits` or `rates`, it returns `step`, `prediction` and `forecasts`.
    """
    opened = Run.open(run, method)
    config, settings = opened.config.inferring(inference), opened.config.typed_settings()
    zero_shot = not method_class(config.method).needs_reward
    if search is not None:
        search = check_count("--search", search, ROUND, MOST_EPISODES)
        if not zero_shot:
            raise UserError(f"{config.method} is not zero-shot, so it has no z to search for. Leave out --search.")
    episodes = check_count("--episodes", settings.eval_episodes if episodes is None else episodes, 1, 1000)
    seed = check_count("--seed", settings.seed if seed is None else seed, 0)
    asked = Tasks.of(config, tasks, rewards, env)
    prompts: dict[str, dict[str, Any]] = {name: {"task": name} for name in asked.named if asked.chosen}
    prompts |= {name: {"reward": reward} for name, reward in asked.own.items()}
    prompts = prompts if zero_shot else {name: {} for name in prompts}
    prompts |= {kind: {kind: value} for kind, value in (("goal", goal), ("hold", hold)) if value is not None}
    if asked.domain is None or goal is not None or hold is not None or limits or rates:
        if not prompts:
            raise UserError(f"{asked.absence} For a forecast, give --hold, --reward, --goal or --task.".lstrip())
        if video or search:
            raise UserError(f"{asked.absence} A forecast has no --video and no --search.".lstrip())
        options = {"limits": limits, "rates": rates, "refine": refine, "plan": plan, "env": env, "seed": seed}
        return forecasts(load(run, checkpoint, inference), prompts, **options)
    domain, ways = asked.simulated, [way for way, wanted in (("plan", plan), ("refine", refine)) if wanted]
    step, weights = opened.weights(checkpoint)
    if step == 0 and checkpoint is None and config.start is None:
        raise UserError(f"{opened.folder} is untrained. Run its `tdjepa train` command, or give --checkpoint 0.")
    predictors = load(run, step).modelling.model.to_bytes() if ways else None
    evaluator = Evaluator(config, opened.sample(), asked, episodes, seed, predictors)
    if (video or config.pixels) and domain.physics_size:
        from tdjepa_ray.domains.rendering.cameras import backend

        backend()

    groups = evaluator.groups
    with _evaluating(evaluator, opened.name, step, weights, address) as ask:
        line = summarise(step, joined(ask(Evaluator.score, [(group,) for group in groups])))
        [recorded] = ask(Evaluator.record_video, [(None,)]) if video else [None]
        for way in ways:
            line[way] = summarise(step, joined(ask(Evaluator.improved, [(task, way) for task in evaluator.labels])))
            if not (asked.chosen or env or inference):  # then they are comparable with the run's own scores
                opened.improved_file(way, step).write(encode_lines([line[way]]))
        if search is not None:
            searched = ask(Evaluator.search, [(group, search) for group in groups])
            found, scores = map(joined, zip(*searched, strict=True))
            vectors = {task: z.tolist() for task, z in found.items()}
            line["search"] = summarise(step, scores) | {"searched_episodes": search // ROUND * ROUND, "z": vectors}
    line |= {"score_name": asked.score_name, "self_collected": config.data.source.self_collected}
    line |= {} if zero_shot else {"zero_shot": False}
    if recorded:
        file = opened.video_file(step, seed, [*asked.names * asked.chosen, *filter(None, [inference])])
        file.write(recorded)
        line["video"] = str(file)
    return line


@contextmanager
def _evaluating(evaluator: Evaluator, name: str, step: int, weights: bytes, address: str | None) -> Iterator[Ask]:
    if len(evaluator.groups) == 1 and not has_cluster(address):
        with one_thread():  # starting a cluster for one batch would take longer than the batch
            yield lambda method, calls: [method(evaluator, step, weights, *each) for each in calls]
        return

    from tdjepa_ray.runtime.cluster.connection import connect
    from tdjepa_ray.runtime.cluster.placement import evaluator_bundles, free_gpus, on_gpu_slivers, reserve
    from tdjepa_ray.runtime.train.evaluators import EvaluatorPool

    with connect(address):
        bundles = evaluator_bundles(len(evaluator.groups))
        bundles = on_gpu_slivers(bundles) if evaluator.config.pixels and free_gpus() >= 1 else bundles
        with reserve(bundles) as places, closing(EvaluatorPool(places, name)) as pool:
            pool.serve(evaluator, name)
            yield lambda method, calls: pool.ask(method, step, lambda: weights, calls)
