"""Training on ten times the data that the memory setting allows, beside training with all of it in memory."""

import runpy
from itertools import product
from pathlib import Path

import tdjepa_ray as tdj
from benchmarks.processes import tdjepa
from benchmarks.suite import SEEDS, Bench, Table, training_rate
from tdjepa_ray.training.replay.buffer import Store

EPISODES = 1000


def window(bench: Bench) -> Table:
    """the quickstart's training, scored at its end only, with a tenth of its data in memory and with all"""
    data, tenth = bench.cheetah(EPISODES), EPISODES * 1001 * Store.row_bytes((17,), 6) // 10
    for seed, memory in product(SEEDS, (tenth, None)):
        out = bench.scratch / f"{seed}-{memory}"
        words = "--seed", seed, "--eval-every", 0, *(("--memory", memory) if memory else ())
        tdjepa("train", "--data", data, "--out", out, *words)
        row = {"seed": seed, "--memory": memory or "none", "updates a second": f"{training_rate(out):.1f}"}
        yield row | {"mean return": f"{tdj.eval(out)['mean']:.0f}"}


def window_memory(bench: Bench) -> Table:
    """300 `small` updates on 1.2 GB of frames: with all in memory, through a window, and on a tenth of the episodes"""
    runpy.run_path(str(Path(__file__).parents[1] / "docs" / "example-env" / "puck.py"))
    data = tdj.data.collect("Puck-v0", EPISODES, bench.scratch / "data", pixels=True)["path"]
    tenth = EPISODES * 101 * Store.row_bytes((64, 64, 3), 2) // 10
    for number, option in enumerate([(), ("--memory", tenth), ("--episodes", EPISODES // 10)]):
        out = bench.scratch / str(number)
        words = "--pixels", "--steps", 300, "--eval-every", 0, "--set", "log_every=20", *option
        peak = tdjepa("train", "--data", data, "--out", out, *words, memory=True).peak_bytes
        row = {"option": " ".join(map(str, option)) or "none", "updates a second": f"{training_rate(out):.2f}"}
        yield row | {"peak GB": f"{peak / 1e9:.2f}"}
