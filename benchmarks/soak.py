"""Whether a long run leaks."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.processes import TDJEPA
from benchmarks.suite import Bench, Table
from tdjepa_ray.runs.run import Run

MINUTES, PERIOD = 30, 5
SMALL = {"batch_size": 32, "actor_width": 32, "successor_width": 32, "task_width": 32, "eval_episodes": 1}


def soak(bench: Bench) -> Table:
    """30 minutes of `train` through a window, checkpointed each 200 updates and evaluated each 1,000; medians"""
    run, settings = (
        bench.scratch / "run",
        [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")],
    )
    words = ["train", "--data", bench.cheetah(100), "--out", run, "--steps", 10**8, "--memory", "4MB", *settings]
    process = psutil.Popen(
        [*TDJEPA, *map(str, [*words, "--checkpoint-every", 200, "--eval-every", 1000])], stderr=subprocess.DEVNULL
    )
    try:
        while process.poll() is None and not (run / "evaluations.jsonl").exists():
            time.sleep(1)
        began = time.monotonic()
        for minute in range(PERIOD, MINUTES + 1, PERIOD):
            samples = []
            while time.monotonic() < began + 60 * minute:
                time.sleep(10)
                samples.append(_usage(process))
            assert process.poll() is None
            memory, store, descriptors = np.median(samples, axis=0)
            opened = Run.open(run)
            counts = {"checkpoints": len(opened.checkpoints.steps()), "evaluations": len(opened.evaluations.read())}
            used = {
                "private MB": f"{memory / 1e6:.0f}",
                "object store MB": f"{store / 1e6:.1f}",
                "descriptors": int(descriptors),
            }
            yield {"to minute": minute} | counts | used
    finally:
        process.terminate()
        process.wait()


def _usage(driver: psutil.Process) -> tuple[int, int, int]:
    """Of all processes. The object store is a file in shared memory, whose blocks are its high-water mark."""
    memory, store, descriptors = 0, 0, 0
    for each in (driver, *driver.children(recursive=True)):
        with suppress(psutil.Error, OSError):
            memory, descriptors = (
                memory + each.memory_info().rss - each.memory_info().shared,
                descriptors + each.num_fds(),
            )
            if each.name() == "raylet":
                files = [file for file in Path(f"/proc/{each.pid}/fd").iterdir() if "plasma" in str(file.readlink())]
                store = sum(512 * file.stat().st_blocks for file in files)
    return memory, store, descriptors
