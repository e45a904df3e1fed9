"""What benchmarks share, and those of evaluation and of returns. Each yields the rows of one table."""

import os
import statistics
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from queue import Queue

import yaml

import tdjepa_ray as tdj
from benchmarks.processes import BARE, on_one_core, tdjepa
from tdjepa_ray.methods import method_class
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.runs.run import Run

Table = Iterator[dict[str, object]]
SEEDS = (0, 1, 2)
SCORED_AT_THE_END = {"eval_every": 10**9, "clip": False}


@dataclass(frozen=True)
class Bench:
    scratch: Path
    peer: list[str]
    device: str
    methods: list[str]
    runs: list[Path]
    data: list[Path]
    seeds: list[int]

    def cheetah(self, episodes: int) -> Path:
        tdjepa("data", "collect", "cheetah", "--episodes", episodes, "--out", self.scratch / "data")
        return self.scratch / "data"

    def side_by_side(self, key: str, *words: object) -> tuple[float, float | None]:
        """Our figure, and the peer's if there is a peer."""
        return on_one_core([*BARE, *words])[key], on_one_core([*self.peer, *words])[key] if self.peer else None

    def sweep(self, name: str, **keys: object) -> list[Run]:
        (file := self.scratch / f"{name}.yaml").write_text(yaml.safe_dump(keys))
        tdjepa("sweep", file, "--out", self.scratch / name)
        return [Run.open(folder) for folder in sorted((self.scratch / name / "trials").iterdir())]


def training_rate(run: Path) -> float:
    """Updates a second, from the first line of the run's metrics to the last."""
    first, *_, last = Run.open(run).metrics.read()
    return (last["step"] - first["step"]) / (last["time"] - first["time"])


def evaluation(bench: Bench) -> Table:
    """seconds for 4 tasks of 10 episodes with the paper's networks, on one core"""
    for domain in ("cheetah", "walker"):
        ours, theirs = bench.side_by_side("seconds", "evaluate", "--domain", domain)
        row = {"domain": domain, "ours": f"{ours:.1f}"}
        yield row | ({"authors'": f"{theirs:.1f}", "ratio": f"{theirs / ours:.1f}"} if theirs else {})


def quickstart(bench: Bench) -> Table:
    """`tdjepa quickstart` without its clip"""
    for seed in SEEDS:
        yield {"seed": seed} | _quickstart(bench.scratch / str(seed), seed)


def precision(bench: Bench) -> Table:
    """the quickstart in bf16 and in float32; needs a GPU"""
    for kind, seed in product(("bf16", "float32"), SEEDS) if bench.device == "cuda" else ():
        out = bench.scratch / f"{kind}-{seed}"
        yield {"precision": kind, "seed": seed} | _quickstart(out, seed, "--set", f"precision={kind}")


def _quickstart(out: Path, seed: int, *words: str) -> dict[str, object]:
    measured = tdjepa("quickstart", "--out", out, "--seed", seed, "--set", "clip=false", *words, memory=True)
    last = Run.open(out / "run").evaluations.read()[-1]
    scores = {name: f"{score:.0f}" for name, score in (last["tasks"] | {"mean": last["mean"]}).items()}
    return {"seconds": f"{measured.seconds:.0f}", "peak GB": f"{measured.peak_bytes / 1e9:.1f}"} | scores


def methods(bench: Bench) -> Table:
    """returns with the `small` preset on 1,000 self-collected cheetah episodes; one seed on a CPU, three on a GPU"""
    data, tasks, on_gpu = bench.cheetah(1000), tdj.domain("cheetah").tasks, bench.device == "cuda"
    cores: Queue[int | None] = Queue()
    for core in [None] if on_gpu else os.sched_getaffinity(0):
        cores.put(core)

    def train(method: str, task: str | None, seed: int) -> Run:
        out, core = bench.scratch / f"{method}-{task}-{seed}", cores.get()
        words = "--data", data, "--out", out, "--method", method, "--seed", seed, "--set", "clip=false"
        try:
            tdjepa("train", *words, *(("--task", task) if task else ()), core=core)
        finally:
            cores.put(core)
        return Run.open(out)

    def submit(method: str) -> list[Future[Run]]:
        cases = product(tasks if method_class(method).needs_reward else [None], SEEDS if on_gpu else SEEDS[:1])
        return [threads.submit(train, method, task, seed) for task, seed in cases]

    with ThreadPoolExecutor(cores.qsize()) as threads:
        for method, futures in {method: submit(method) for method in bench.methods}.items():
            runs = [future.result() for future in futures]
            scores = _task_means([run.evaluations.read()[-1]["tasks"] for run in runs], tasks)
            own = _task_means([Tasks.of(run.config).data_scores(run.sample(), 1000) for run in runs], tasks)
            yield _method_row(f"`{method}`", scores, own)
        yield _method_row("the data", own, own)


def _method_row(name: str, scores: dict[str, float], own: dict[str, float]) -> dict[str, object]:
    ratio = {"times the data's": f"{scores['mean'] / own['mean']:.1f}"}
    return {"method": name} | {task: f"{score:.0f}" for task, score in scores.items()} | ratio


def _task_means(scores: list[dict[str, float]], tasks: tuple[str, ...]) -> dict[str, float]:
    means = {task: statistics.mean(each[task] for each in scores if task in each) for task in tasks}
    return means | {"mean": statistics.mean(means.values())}
