"""Prompts: how long they and an exported action take, and whether goals and demonstrations are followed.

`python -m benchmarks.prompting PRESET states|pixels` prints one row of the timings.
"""

import json
import sys
import tempfile
import time
import timeit
from collections.abc import Sequence
from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime

import tdjepa_ray as tdj
from benchmarks.bare import learner_on_random_data
from benchmarks.processes import on_one_core, tdjepa
from benchmarks.suite import SEEDS, Bench, Table
from tdjepa_ray.collection.noise import explore
from tdjepa_ray.datasets.rows import join_episodes
from tdjepa_ray.datasets.sample import Sampler, observations
from tdjepa_ray.policy.policy import Policy
from tdjepa_ray.policy.trained import TrainedAgent

EPISODES, STARTS = 10, 3  # for each demonstration, and for each goal
# The first room holds the start and nearly all of the noise data.
_ROOM = [(x, y) for x in (-0.26, -0.19, -0.12, -0.05) for y in (0.26, 0.19, 0.12, 0.05)]
GOALS = {"first room": _ROOM, "next rooms": [(0.05, 0.24), (0.15, 0.24), (-0.24, -0.05), (-0.24, -0.15)]}
REACHED = 0.05  # metres; the arena is 0.6 wide
FOR_GOALS = ["task_size=16", "ortho_weight=0.3", "saturation_weight=0.3", "batch_size=128"]
FOR_GOALS += ["learning_rate=0.001", "task_learning_rate=0.001"]


def prompting(bench: Bench) -> Table:
    """seconds for a prompt after loading, and milliseconds for one action in onnxruntime; cheetah, one core"""
    for preset, inputs in product(("small", "paper"), ("states", "pixels")):
        timed = on_one_core([sys.executable, "-m", "benchmarks.prompting", preset, inputs])
        yield {"preset": preset, "from": inputs} | {name: f"{value:.2g}" for name, value in timed.items()}


def goals(bench: Bench) -> Table:
    """metres from a pointmass to its goal prompt, with the `small` preset on 500 self-collected episodes"""
    tdjepa("data", "collect", "pointmass", "--episodes", 500, "--out", bench.scratch / "data")
    tuned = ["--method", "td-jepa-sym", *(word for setting in FOR_GOALS for word in ("--set", setting))]
    for name, options in {"default": [], "for goals": tuned}.items():
        for row in goal_rows(_trained(bench.scratch / "data", bench.scratch / name, *options)):
            yield {"settings": name} | row


def demonstrations(bench: Bench) -> Table:
    """a `small` cheetah that is shown one episode of walking backwards, by the agent of the next seed"""
    yield from demonstration_rows(_trained(bench.cheetah(1000), bench.scratch / "runs"))


def goal_rows(agents: Sequence[TrainedAgent]) -> Table:
    for agent, (place, spots) in product(agents, GOALS.items()):
        z = np.stack([agent.policy(goal=[*spot, 0, 0]).z for spot in spots]).repeat(STARTS, axis=0)
        states, _ = _episodes("pointmass", agent.policy_for(z, 0), len(z))
        distances = np.linalg.norm(states[..., :2] - np.repeat(spots, STARTS, axis=0)[:, None], axis=-1)
        yield {
            "seed": agent.settings.seed,
            "goals": place,
            "at the start": f"{distances[:, 0].mean():.3f}",
            "nearest": f"{distances.min(1).mean():.3f}",
            "at the end": f"{distances[:, -1].mean():.3f}",
            f"start within {REACHED}": f"{(distances[:, 0] < REACHED).mean():.0%}",
            f"come within {REACHED}": f"{(distances.min(1) < REACHED).mean():.0%}",
            f"end within {REACHED}": f"{(distances[:, -1] < REACHED).mean():.0%}",
        }


def demonstration_rows(agents: Sequence[TrainedAgent]) -> Table:
    named = [_episodes("cheetah", agent.policy("walk_backward"), EPISODES, "walk_backward") for agent in agents]
    for agent, (_, own), (shown, theirs) in zip(agents, named, [*named[1:], named[0]], strict=True):
        policy = agent.policy(demo=shown[0])
        states, returns = _episodes("cheetah", policy, EPISODES, "walk_backward")
        yield {
            "seed": agent.settings.seed,
            "return": f"{returns.mean():.0f}",
            "forward speed": f"{states[..., 8].mean():.1f}",
            "the demonstration's return": f"{theirs[0]:.0f}",
            "the named task's": f"{own.mean():.0f}",
            "R²": f"{policy.r_squared:.2f}",
            "rewarded": policy.rewarded,
        }


def _trained(data: Path, out: Path, *options: str) -> list[TrainedAgent]:
    for seed in SEEDS:
        words = "--seed", seed, "--eval-every", 0, "--set", "clip=false", *options
        tdjepa("train", "--data", data, "--out", out / str(seed), *words)
    return [tdj.load(out / str(seed)) for seed in SEEDS]


def _episodes(name: str, policy: Policy, count: int, task: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The observations [episodes, steps, size], and the returns."""
    domain = tdj.domain(name)
    with closing(domain.simulator(range(count), [task] * count if task else None)) as simulator:
        states, returns = [simulator.observation()], np.zeros(count)
        for _ in range(domain.time_limit):
            returns += simulator.step(policy(states[-1])).score
            states.append(simulator.observation())
    return np.stack(states, axis=1), returns


def _untrained(preset: str, pixels: bool) -> TrainedAgent:
    """With a sample of the size that runs keep."""
    learner = learner_on_random_data("td-jepa", preset, "cheetah", "cpu", pixels)
    settings, count = learner.settings, 10 if pixels else 50
    rows = join_episodes(explore(tdj.domain("cheetah"), 0, range(5)) * (count // 5), 0)
    if pixels:
        rows["pixels"] = np.random.default_rng(0).integers(256, size=(count * 1001, 64, 64, 3), dtype=np.uint8)
    sampler = Sampler(np.full(count, 1000), settings.inference_samples, 0, settings.frame_stack * pixels)
    sampler.add(np.arange(count * 1001), rows)
    return TrainedAgent(learner.config, 0, learner.start().snapshot, sampler.sample())


def _timings(preset: str, pixels: bool) -> dict[str, float]:
    """In the process's own CPU time. Each prompt runs once, since a user's first one is what counts."""
    agent = _untrained(preset, pixels)
    shown = agent.sample["pixels" if pixels else "observation"][:1000]
    jobs = {
        "features, on loading": lambda: agent.features,
        "task": lambda: agent.policy("run"),
        "reward": lambda: agent.policy(reward=lambda batch: batch["observation"][:, 8]),
        "goal": lambda: agent.policy(goal=shown[0]),
        "demo of 1,000": lambda: agent.policy(demo=shown),
        "1,000 labels": lambda: agent.policy(labels=(shown, agent.sample["observation"][:1000, 8])),
    }
    seconds = {name: timeit.timeit(job, number=1, timer=time.process_time) for name, job in jobs.items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        agent.export(agent.policy("run"), Path(folder) / "policy.onnx", force=True)
        session = onnxruntime.InferenceSession(Path(folder) / "policy.onnx", options)
    one = {"observation": observations(agent.sample, np.arange(1), pixels)}
    actions = timeit.repeat(lambda: session.run(None, one), number=1, repeat=1000, timer=time.process_time)
    return seconds | {"action, ms": 1000 * float(np.median(actions))}


if __name__ == "__main__":
    print(json.dumps(_timings(sys.argv[1], sys.argv[2] == "pixels")))
