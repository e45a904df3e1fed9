"""python -m benchmarks [--peer COMMAND] [NAME...]: prints Markdown tables."""

import argparse
import shlex
import tempfile
from pathlib import Path

import torch

from benchmarks import (
    collection,
    controlling,
    cube,
    features,
    finetuning,
    importing,
    prompting,
    rendering,
    scoring,
    soak,
    suite,
    sweeping,
    updating,
    window,
)
from tdjepa_ray.methods import BUILT_IN

BENCHMARKS = {
    "answering": features.answering,
    "features": features.features,
    "update": updating.update,
    "pixel-update": updating.pixel_update,
    "method-updates": updating.method_updates,
    "evaluation": suite.evaluation,
    "ray": updating.ray_overhead,
    "quickstart": suite.quickstart,
    "collection": collection.collection,
    "importing": importing.importing,
    "rendering": rendering.rendering,
    "prompting": prompting.prompting,
    "planning": sweeping.planning,
}
LONG = {
    "methods": suite.methods,
    "explorers": collection.explorers,
    "cube": cube.cube,
    "window": window.window,
    "window-memory": window.window_memory,
    "sweep-overhead": sweeping.overhead,
    "demo": sweeping.demo,
    "control": controlling.control,
    "plan": controlling.plan,
    "goals": prompting.goals,
    "demonstrations": prompting.demonstrations,
    "finetuning": finetuning.finetuning,
    "time-to-score": scoring.time_to_score,
    "returns": scoring.returns,
    "defaults": scoring.defaults,
    "soak": soak.soak,
    "compilation": updating.compilation,
    "sharing": updating.sharing,
    "precision": suite.precision,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", help=f"by default {', '.join(BENCHMARKS)}; also {', '.join(LONG)}")
parser.add_argument("--peer", type=shlex.split, default=[], help="a command that times the authors' code")
parser.add_argument("--methods", nargs="+", default=list(BUILT_IN), help="those in the table of methods")
parser.add_argument("--runs", nargs="+", type=Path, default=[], help="those that `plan` scores")
parser.add_argument("--data", nargs="+", type=Path, default=[], help="the datasets of `defaults`")
parser.add_argument("--seeds", nargs="+", type=int, default=scoring.SEEDS[:3], help="of `defaults`")
arguments = parser.parse_args()
names, BENCHMARKS = arguments.names or list(BENCHMARKS), BENCHMARKS | LONG
device = "cuda" if torch.cuda.is_available() else "cpu"
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(f"unknown benchmark {unknown.pop()}; choose from {', '.join(BENCHMARKS)}")

for name in names:
    print(f"\n## {name}: {BENCHMARKS[name].__doc__}\n", flush=True)
    with tempfile.TemporaryDirectory(prefix="tdjepa-bench-") as scratch:
        bench = suite.Bench(
            Path(scratch), arguments.peer, device, arguments.methods, arguments.runs, arguments.data, arguments.seeds
        )
        for number, row in enumerate(BENCHMARKS[name](bench)):
            if number == 0:
                print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
            print("|", " | ".join(map(str, row.values())), "|", flush=True)
