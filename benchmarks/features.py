"""Every feature on a small and a large input, through the command line and through Python, beside its limit.

A limit is the part of the work that no implementation avoids, done by a bare library on the cores that could share it.
"""

import os
import subprocess
import sys
import timeit
import zipfile
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import yaml

import tdjepa_ray as tdj
from benchmarks.importing import WRITERS, walker_episodes
from benchmarks.made_up import write_table1
from benchmarks.processes import TDJEPA, tdjepa
from benchmarks.suite import Bench, Table
from tdjepa_ray.collection.noise import noise_actions
from tdjepa_ray.domains.engine import mujoco
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runtime.cluster.connection import connect
from tdjepa_ray.training.cost import core_rate, update_cost

CORES = len(os.sched_getaffinity(0))
OUT = object()  # stands for a new path
QUIET = {"eval_every": 0, "cpus": 1}


class Case(NamedTuple):
    feature: str
    size: str
    command: str
    first: object  # the positional argument, which `train` takes as --data
    options: dict[str, Any]
    limit: Callable[[Path], float]  # from the path that was written


def features(bench: Bench) -> Table:
    """seconds from a command to its exit, and for the function in a process that has Ray up and has called it before"""
    cases = list(_cases(bench.scratch))
    outs = [bench.scratch / str(number) for number in range(len(cases))]
    commands = [tdjepa(*_words(case, out)).seconds for case, out in zip(cases, outs, strict=True)]
    limits = [case.limit(out) for case, out in zip(cases, outs, strict=True)]
    with connect():
        called = set()
        for case, out, command, limit in zip(cases, outs, commands, limits, strict=True):
            if case.command not in called:
                _call(case, out.with_name(f"{out.name}-first"))
                called.add(case.command)
            seconds = {"command": command, "Python": _call(case, out.with_name(f"{out.name}-python")), "limit": limit}
            yield {"feature": case.feature, "input": case.size} | {key: f"{s:.3g}" for key, s in seconds.items()}


def answering(bench: Bench) -> Table:
    """seconds to the exit; the median of 11"""
    commands = {
        "tdjepa --help": [*TDJEPA, "--help"],
        "tdjepa train --help": [*TDJEPA, "train", "--help"],
        "tdjepa train --stepz 1": [*TDJEPA, "train", "--stepz", "1"],
        "import tdjepa_ray": [sys.executable, "-c", "import tdjepa_ray"],
        "an empty Python": [sys.executable, "-c", ""],
    }
    for name, words in commands.items():
        seconds = sorted(_seconds(subprocess.run, words, capture_output=True) for _ in range(11))
        yield {"command": name, "seconds": f"{seconds[5]:.2f}"}


def _cases(scratch: Path) -> Iterator[Case]:
    """Later ones read what earlier ones wrote, which lies in the folders 0, 1, 2…"""
    few, many, small, paper = (scratch / str(number) for number in (0, 1, 4, 5))
    for count in (10, 2000):
        options = {"episodes": count, "out": OUT}
        yield Case("collect", f"{count:,} episodes", "data collect", "cheetah", options, _physics(count / CORES))
    episodes = walker_episodes(8)
    for count in (10, 2000):
        WRITERS["exorl.zip"](file := scratch / f"{count}.zip", [episodes[k % 8] for k in range(count)])
        yield Case("import", f"{count:,} episodes", "data import", file, {"out": OUT}, _inflating(file))
    for preset in ("small", "paper"):
        options = {"out": OUT, "preset": preset, "steps": 20, "checkpoint_every": 1, "set": {"batch_size": 2}} | QUIET
        yield Case("21 checkpoints", f"`{preset}`", "train", few, options, _writing)
    for data, size in ((few, "10 episodes"), (many, "2,000 episodes")):
        yield Case("load, and one update", size, "train", data, {"out": OUT, "steps": 1} | QUIET, _reading(data))
    for run, preset, count in ((small, "small", 4), (paper, "paper", 80)):
        yield Case("evaluate", f"`{preset}`, {count} episodes", "eval", run, {"episodes": count // 4}, _physics(count))
    for run, preset in ((small, "small"), (paper, "paper")):
        options = {"task": "run", "force": True, "out": OUT}
        yield Case("prompt, to ONNX", f"`{preset}`", "prompt", run, options, _opening(run))
    for mode, steps in (("offline", 10), ("online", 1000)):
        options = {"task": "run", "mode": mode, "steps": steps, "set": {"batch_size": 256}, "out": OUT} | QUIET
        yield Case("fine-tune", f"{steps:,} updates, {mode}", "finetune", small, options, _arithmetic)
    for count in (2, 12):
        keys = {"datasets": str(few), "seeds": list(range(count)), "set": {"steps": 200, "eval_every": 0}}
        (file := scratch / f"{count}.yaml").write_text(yaml.safe_dump(keys))
        yield Case("sweep", f"{count} trials of 200 updates", "sweep", file, {"out": OUT}, _arithmetic)
    for runs, count in ((scratch / "15", 12), (scratch / "table1", write_table1(scratch / "table1"))):
        yield Case("report", f"{count:,} trials", "report", runs, {}, _parsing(runs))


def _words(case: Case, out: Path) -> Iterator[object]:
    yield from (*case.command.split(), *["--data"] * (case.command == "train"), case.first)
    for key, value in _options(case, out).items():
        for each in [f"{name}={setting}" for name, setting in value.items()] if key == "set" else [value]:
            yield from (f"--{key.replace('_', '-')}", *[each] * (each is not True))


def _call(case: Case, out: Path) -> float:
    function = reduce(getattr, case.command.replace("import", "import_").split(), tdj)
    return _seconds(function, case.first, **_options(case, out))


def _options(case: Case, out: Path) -> dict[str, Any]:
    out = out.with_suffix(".onnx") if case.command == "prompt" else out
    return {key: out if value is OUT else value for key, value in case.options.items()}


def _seconds(function: Callable[..., object], *arguments: object, **options: object) -> float:
    return timeit.timeit(lambda: function(*arguments, **options), number=1)


def _physics(episodes: float) -> Callable[[Path], float]:
    def limit(_: Path) -> float:
        from mujoco import rollout

        model, actions = tdj.domain("cheetah")._body().model, noise_actions(range(20), 1000, 6).swapaxes(0, 1)
        start = np.r_[0, model.qpos0, np.zeros(model.nv)]
        return _seconds(rollout.rollout, model, mujoco.MjData(model), start, actions) * episodes / len(actions)

    return limit


def _inflating(file: Path) -> Callable[[Path], float]:
    def inflate() -> None:
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                zipfile.ZipFile(archive.open(name)).testzip()

    return lambda _: _seconds(inflate) / CORES


def _writing(run: Path) -> float:
    def write(content: bytes) -> None:
        with (run / "limit").open("wb") as stream:
            stream.write(content)
            os.fsync(stream.fileno())

    return sum(_seconds(write, file.read_bytes()) for file in run.glob("checkpoints/*/*"))


def _reading(data: Path) -> Callable[[Path], float]:
    return lambda _: _seconds(pq.read_table, data)


def _parsing(runs: Path) -> Callable[[Path], float]:
    def parse() -> None:
        for run in (runs / "trials").iterdir():
            Run.open(run).evaluations.read()

    return lambda _: _seconds(parse)


def _opening(run: Path) -> Callable[[Path], float]:
    return lambda _: _seconds(tdj.load, run)


def _arithmetic(out: Path) -> float:
    configs = [Run.open(file.parent).config for file in out.rglob("config.json")]
    each = update_cost(configs[0].method, settings := configs[0].typed_settings(), *configs[0].network_sizes)
    return settings.steps * each.operations * len(configs) / min(len(configs), CORES) / core_rate()
