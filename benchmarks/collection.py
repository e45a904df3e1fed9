"""Collecting data and labelling it. Run as a module, it times one domain in its own process."""

import json
import os
import sys
import time

import numpy as np

import tdjepa_ray as tdj
from benchmarks.processes import on_one_core, tdjepa
from benchmarks.suite import SEEDS, Bench, Table
from tdjepa_ray.collection.noise import explore, noise_actions
from tdjepa_ray.datasets.dataset import arrivals
from tdjepa_ray.datasets.rows import join_episodes
from tdjepa_ray.datasets.writer import encode
from tdjepa_ray.runs.run import Run

# The stock task whose loop is timed. The maze is not among them, and has walls that the stock point mass lacks.
STOCK_TASKS = {
    "cheetah": ("cheetah", "run"),
    "pointmass": ("point_mass", "easy"),
    "walker": ("walker", "walk"),
    "quadruped": ("quadruped", "walk"),
}
SHARD, STOCK_EPISODES = 50, 10
RND_EPISODES = 600


def collection(bench: Bench) -> Table:
    """steps and labelled states a second of one core"""
    for name in STOCK_TASKS:
        rates = on_one_core([sys.executable, "-m", __name__, name])
        row = {"domain": name} | {key: f"{rate:,.0f}" for key, rate in rates.items()}
        yield row | {"ratio": f"{rates['ours'] / rates['dm_control']:.1f}"}


def explorers(bench: Bench) -> Table:
    """walker returns with the `small` preset, on as much `rnd` data as noise data; about 35 minutes"""
    for explorer in ("rnd", "noise"):
        data = bench.scratch / explorer
        spent = tdjepa("data", "collect", "walker", "--explorer", explorer, "--episodes", RND_EPISODES, "--out", data)
        for seed in SEEDS[:2]:
            out = bench.scratch / f"{explorer}-{seed}"
            tdjepa("train", "--data", data, "--out", out, "--seed", seed, "--eval-every", 7000, "--set", "clip=false")
            last = Run.open(out).evaluations.read()[-1]
            scores = {name: f"{score:.0f}" for name, score in (last["tasks"] | {"mean": last["mean"]}).items()}
            yield {"explorer": explorer, "minutes to collect": f"{spent.seconds / 60:.1f}", "seed": seed} | scores


def _stock_loop(name: str) -> float:
    os.environ["MUJOCO_GL"] = "disable"
    from dm_control import suite

    env = suite.load(*STOCK_TASKS[name], task_kwargs={"random": 0})
    actions = noise_actions(range(STOCK_EPISODES), 1000, tdj.domain(name).action_size)
    env.reset()
    start = time.process_time()
    for episode in actions.swapaxes(0, 1):
        env.reset()
        kept = []
        for action in episode:
            seen = env.step(action).observation
            kept.append((np.hstack([np.ravel(part) for part in seen.values()]), env.physics.get_state()))
    return STOCK_EPISODES * 1000 / (time.process_time() - start)


def _rates(name: str) -> dict[str, float]:
    """Ours is all that a task does for one shard: stepping, checksums and Parquet."""
    domain = tdj.domain(name)
    encode(join_episodes(explore(domain, 1, range(1)), 0))  # the first call compiles the model and imports libraries
    start = time.process_time()
    rows = join_episodes(explore(domain, 0, range(SHARD)), 0)
    encode(rows)
    collected = time.process_time()
    domain.label(arrivals(rows))
    labelling = len(rows["step"]) / (time.process_time() - collected)
    return {"labelled": labelling, "ours": SHARD * 1000 / (collected - start), "dm_control": _stock_loop(name)}


if __name__ == "__main__":
    print(json.dumps(_rates(sys.argv[1])))
