"""Training on ten times the data that the memory setting allows, beside training with all of it in memory."""

from itertools import product

import tdjepa_ray as tdj
from benchmarks.processes import tdjepa
from benchmarks.suite import SEEDS, Bench, Table
from tdjepa_ray.runs.run import Run
from tdjepa_ray.training.buffer import Store

EPISODES = 1000


def window(bench: Bench) -> Table:
    """the quickstart's training, scored at its end only, with a tenth of its data in memory and with all"""
    data, tenth = bench.cheetah(EPISODES), EPISODES * 1001 * Store.row_bytes((17,), 6) // 10
    for seed, memory in product(SEEDS, (tenth, None)):
        out = bench.scratch / f"{seed}-{memory}"
        words = "--seed", seed, "--eval-every", 0, *(("--memory", memory) if memory else ())
        tdjepa("train", "--data", data, "--out", out, *words)
        first, *_, last = Run.open(out).metrics.read()
        rate = (last["step"] - first["step"]) / (last["time"] - first["time"])
        row = {"seed": seed, "--memory": memory or "none", "updates a second": f"{rate:.1f}"}
        yield row | {"mean return": f"{tdj.eval(out)['mean']:.0f}"}
