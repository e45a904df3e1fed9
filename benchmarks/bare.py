"""Our update and evaluation without Ray, on one thread. Takes the peer command's arguments, and answers like it."""

import argparse
import json
import statistics
import time

import numpy as np
import torch

from tdjepa_ray.api.configuring import situation_of
from tdjepa_ray.collection.noise import explore
from tdjepa_ray.compute.process import dedicate_process
from tdjepa_ray.datasets.manifest import Origin, Statistics
from tdjepa_ray.datasets.rows import join_episodes
from tdjepa_ray.datasets.sample import Sampler
from tdjepa_ray.domains import domain
from tdjepa_ray.evaluation.evaluator import Evaluator
from tdjepa_ray.methods import method_class
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.runs.config import DataFacts, RunConfig
from tdjepa_ray.training.learner import Learner
from tdjepa_ray.training.replay.layout import MemoryBudget, plan_layout

SUITES = {
    "dmc-state": "walker",
    "ogbench-state": "antmaze-large",
    "dmc-pixels": "walker",
    "ogbench-pixels": "antmaze-large",
}
LENGTHS = np.full(100, 1000)


def learner_on_random_data(
    method: str, preset: str, name: str, device: str, pixels: bool = False, **asked: object
) -> Learner:
    lengths = LENGTHS[:4] if pixels else LENGTHS
    system, random, count = domain(name), np.random.default_rng(0), int((lengths + 1).sum())
    states = random.normal(size=(count, system.observation_size))
    rows = {
        "observation": random.integers(256, size=(count, 64, 64, 3), dtype=np.uint8) if pixels else states,
        "action": random.uniform(-1, 1, (count, system.action_size)),
        "terminated": np.zeros(count, bool),
        "reward": random.random(count),
    }
    data = DataFacts(
        location="",
        content_hash="",
        source=Origin(kind="random", self_collected=True, domain=name, details={}),
        observation_size=system.observation_size,
        frame_shape=(64, 64),
        action_low=[-1] * system.action_size,
        action_high=[1] * system.action_size,
    )
    settings = method_class(method).resolve(situation_of(preset, name, pixels), asked).model_dump()
    config = RunConfig(method=method, preset=preset, settings=settings, tasks=None, data=data, versions={})
    layout = plan_layout(lengths, config.typed_settings(), row_bytes=1, available=MemoryBudget(2**40))
    learner = Learner(config, layout, Statistics.of(states), device)
    learner.fill(np.arange(count), rows)
    return learner


def update_rate(learner: Learner, updates: int, rounds: int = 5) -> float:
    """Of a learner that has started: the median of some rounds, after one that warms up."""
    rates = []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        for _ in range(updates):
            learner.run_update()
        if learner.agent.device.type == "cuda":
            torch.cuda.synchronize()
        rates.append(updates / (time.perf_counter() - start))
    return statistics.median(rates[1:])


def time_updates(args: argparse.Namespace) -> dict[str, float]:
    name, pixels = args.domain or SUITES[args.suite], args.suite.endswith("pixels")
    asked = {"precision": args.precision} | dict(each.split("=") for each in args.set)
    learner = learner_on_random_data(args.method, args.preset, name, args.device, pixels, **asked)
    start = time.perf_counter()
    learner.start()
    return {"seconds_to_start": time.perf_counter() - start, "updates_per_second": update_rate(learner, args.updates)}


def time_evaluation(args: argparse.Namespace) -> dict[str, float]:
    """Labelling, loading the weights, inference and rollouts, for a sample of the size that runs keep."""
    learner = learner_on_random_data("td-jepa", "paper", args.domain, "cpu")
    weights, episodes = learner.start().snapshot, explore(domain(args.domain), 0, range(5))
    sampler = Sampler(LENGTHS[:50], at_least=1, seed=0)
    sampler.add(np.arange(50 * 1001), join_episodes(episodes * 10, 0))
    start = time.perf_counter()
    evaluator = Evaluator(learner.config, sampler.sample(), Tasks.of(learner.config), learner.settings.eval_episodes, 0)
    evaluator.score(0, weights, *evaluator.groups)
    return {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=["update", "evaluate"])
    parser.add_argument("--suite", choices=SUITES, default="dmc-state")
    parser.add_argument("--method", default="td-jepa")
    parser.add_argument("--preset", default="paper")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--domain")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--updates", type=int, default=2)
    arguments = parser.parse_args()
    dedicate_process(threads=1, learns=arguments.job == "update")
    print(json.dumps((time_updates if arguments.job == "update" else time_evaluation)(arguments)))
