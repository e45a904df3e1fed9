"""What a sweep costs beyond its training, how long a plan takes, and the demo with and without kills."""

import os
import subprocess
import time
from pathlib import Path

import tdjepa_ray as tdj
from benchmarks.processes import TDJEPA, tdjepa
from benchmarks.suite import Bench, Table, training_rate

CONFIGS = Path(__file__).parents[1] / "tune_configs"
TRIALS = 12


def overhead(bench: Bench) -> Table:
    """12 trials of one minute with evaluation off, from the command to its exit, against their training time"""
    data, slots = bench.cheetah(200), len(os.sched_getaffinity(0))
    # Busy cores slow each other, so the length of a minute is found with every slot at work.
    short = bench.sweep("short", datasets=str(data), seeds=list(range(slots)), set={"steps": 500, "eval_every": 0})
    steps = int(round(60 * training_rate(Path(short[0].folder.path)), -2))
    began = time.perf_counter()
    runs = bench.sweep("long", datasets=str(data), seeds=list(range(TRIALS)), set={"steps": steps, "eval_every": 0})
    seconds = time.perf_counter() - began
    training = sum(100 / line["updates_per_second"] for run in runs for line in run.metrics.read())
    yield {
        "updates a trial": steps,
        "seconds": f"{seconds:.0f}",
        "training / slots": f"{training / slots:.0f}",
        "ratio": f"{seconds * slots / training:.3f}",
    }


def planning(bench: Bench) -> Table:
    """`tdjepa sweep --dry-run`, from the command to its exit"""
    for name in ("demo", "table1"):
        seconds = tdjepa("sweep", CONFIGS / f"{name}.yaml", "--out", bench.scratch / name, "--dry-run").seconds
        yield {"file": name, "seconds": f"{seconds:.1f}"}


def demo(bench: Bench) -> Table:
    """tune_configs/demo.yaml left alone, and killed twice with SIGKILL"""
    tables, priced = [], tdj.sweep(CONFIGS / "demo.yaml", bench.scratch / "demo-0", dry_run=True).hours * 3600
    for kills in ((), (16, 38)):
        out, began = bench.scratch / f"demo-{len(kills)}", time.perf_counter()
        words = ["sweep", CONFIGS / "demo.yaml", "--out", out]
        for checkpoints in kills:
            with subprocess.Popen([*TDJEPA, *words], stderr=subprocess.DEVNULL) as process:
                while (
                    process.poll() is None and len(list(out.glob("trials/*/checkpoints/*/complete.json"))) < checkpoints
                ):
                    time.sleep(1)
                assert process.poll() is None
                process.kill()
        tdjepa(*words)
        seconds = time.perf_counter() - began
        tdjepa("report", out)
        tables.append((out / "report.csv").read_bytes())
        times = {"seconds": f"{seconds:.0f}", "priced at": f"{priced:.0f}"}
        yield {"kills": len(kills), **times, "same report.csv": tables[-1] == tables[0]}
