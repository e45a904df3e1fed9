"""Online fine-tuning on cheetah run, beside training from scratch."""

from pathlib import Path

import numpy as np

from benchmarks.suite import SCORED_AT_THE_END, SEEDS, Bench, Table
from tdjepa_ray.runs.run import Run

GAIN = 1.25


def finetuning(bench: Bench) -> Table:
    """returns on cheetah run, and the environment steps to 1.25 times the zero-shot return; `small`, online"""
    data = bench.cheetah(1000)
    starts = bench.sweep("starts", datasets=str(data), seeds=list(SEEDS), set=SCORED_AT_THE_END)
    yield from compare(bench, [Path(run.folder.path) for run in starts])


def compare(bench: Bench, starts: list[Path]) -> Table:
    settings = {"eval_every": 1000, "eval_episodes": 5, "clip": False}
    asked = {"runs": list(map(str, starts)), "task": "run", "mode": "online", "variant": ["full", "scratch"]}
    runs = bench.sweep("tuned", finetune=asked | {"set": settings})
    for run in sorted(runs, key=lambda run: (run.config.settings["variant"], run.config.settings["seed"])):
        s, lines = run.config.settings, run.evaluations.read()
        zero_shot = Run.open(run.config.start.run).evaluations.read()[-1]["tasks"]["run"]
        reached = [s["warmup_steps"] + line["step"] for line in lines if line["mean"] >= GAIN * zero_shot]
        ages = [line["weights_age_updates"] for line in run.metrics.read() if "weights_age_updates" in line]
        yield {
            "variant": s["variant"],
            "seed": s["seed"],
            "zero-shot": f"{zero_shot:.0f}",
            "at step 0": f"{lines[0]['mean']:.0f}",
            "at the end": f"{lines[-1]['mean']:.0f}",
            "steps to 1.25 times": reached[0] if reached else f"over {s['warmup_steps'] + s['steps']}",
            "mean age of the workers' weights": f"{np.mean(ages):.0f}",
        }
