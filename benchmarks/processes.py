"""Running what is measured, each time in a new process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

TDJEPA = [sys.executable, "-m", "tdjepa_ray"]
BARE = [sys.executable, "-m", "benchmarks.bare"]


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int  # of all the command's processes together, with shared pages counted once


def on_one_core(command: Sequence[object]) -> dict[str, float]:
    """The JSON that `command` prints last."""
    pinned = _pinned(command, max(os.sched_getaffinity(0)))
    printed = subprocess.run(pinned, check=True, stdout=subprocess.PIPE, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return json.loads(printed.stdout.splitlines()[-1])


def tdjepa(
    *words: object, core: int | None = None, memory: bool = False, until: Callable[[], bool] | None = None
) -> Measured:
    """Time the command to its end, or to the moment when `until` first holds."""
    with tempfile.TemporaryFile("w+") as log:
        start, peak, reached = time.perf_counter(), 0, None
        process = psutil.Popen(_pinned([*TDJEPA, *words], core), stdout=log, stderr=log)
        while process.poll() is None:
            if until and reached is None and until():
                reached = time.perf_counter()
            peak = max(peak, _memory(process)) if memory else 0
            time.sleep(1 if memory else 0.1)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"tdjepa {words} failed:\n{log.read()}")
    return Measured((reached or time.perf_counter()) - start, peak)


def _pinned(command: Sequence[object], core: int | None) -> list[str]:
    return [str(word) for word in (command if core is None else ("taskset", "--cpu-list", core, *command))]


def _memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total
