"""The rate of updates: beside the authors' and the hardware's limit, through Ray, and of trials that share a GPU."""

import os
import timeit
from itertools import product
from unittest import mock

import numpy as np
import torch

from benchmarks.bare import learner_on_random_data, update_rate
from benchmarks.processes import BARE, on_one_core, tdjepa
from benchmarks.suite import Bench, Table, training_rate
from tdjepa_ray.compute.process import dedicate_process
from tdjepa_ray.training.cost import core_rate, update_cost


def update(bench: Bench) -> Table:
    """updates a second at the `paper` preset, with one CPU core"""
    yield from _updates(bench, ("td_jepa", "td_jepa_sym", "fb"), ("dmc-state", "ogbench-state"))


def pixel_update(bench: Bench) -> Table:
    """updates a second from pixels at the `paper` preset, with one CPU core"""
    methods = ("td_jepa", "fb") if bench.device == "cuda" else ("td_jepa",)
    yield from _updates(bench, methods, ("dmc-pixels", "ogbench-pixels"))


def _updates(bench: Bench, methods: tuple[str, ...], suites: tuple[str, ...]) -> Table:
    for method, suite in product(methods, suites):
        updates = 200 if bench.device == "cuda" else {"ogbench-state": 4}.get(suite, 1)
        words = "update", "--suite", suite, "--method", method, "--device", bench.device, "--updates", updates
        ours, theirs = bench.side_by_side("updates_per_second", *words)
        rates = {"ours": ours}
        if bench.device == "cpu":
            rates["with precision=bf16"] = on_one_core([*BARE, *words, "--precision", "bf16"])["updates_per_second"]
        row = {"method": method.replace("_", "-"), "suite": suite} | {key: f"{rate:.3g}" for key, rate in rates.items()}
        if theirs:
            row |= {"authors'": f"{theirs:.3g}", "ratio": ", ".join(f"{rate / theirs:.2f}" for rate in rates.values())}
        yield row


def method_updates(bench: Bench) -> Table:
    """updates a second on walker's shapes, and the share of the device's best matrix rate that their products make"""
    dedicate_process(threads=1, learns=True)
    on_gpu = bench.device == "cuda"
    limit = _gpu_rate() if on_gpu else core_rate()
    for method in bench.methods:
        row: dict[str, object] = {"method": f"`{method}`"}
        for preset, updates in (("small", 20), ("paper", 1)):
            learner = learner_on_random_data(method, preset, "walker", bench.device)
            learner.start()
            rate = update_rate(learner, 200 if on_gpu else updates, rounds=3)
            operations = update_cost(method, learner.settings, *learner.config.network_sizes).operations
            row |= {f"`{preset}`": f"{rate:.3g}", f"`{preset}`, of the limit": f"{rate * operations / limit:.0%}"}
        yield row


def _gpu_rate() -> float:
    matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
    return 2 * 8192**3 / min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=10))


def compilation(bench: Bench) -> Table:
    """seconds to prove, and on a GPU to compile and capture, the `paper` update: with an empty cache, and again"""
    for suite in ("dmc-state", "ogbench-state", "dmc-pixels"):
        words = [*BARE, "update", "--suite", suite, "--device", bench.device, "--updates", 1, "--precision", "bf16"]
        with mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=str(bench.scratch / suite)):
            first, again = (on_one_core(words)["seconds_to_start"] for _ in range(2))
        yield {"suite": suite, "first": f"{first:.1f}", "again": f"{again:.1f}"}


def ray_overhead(bench: Bench) -> Table:
    """updates a second through `tdjepa train` with two evaluations and checkpoints, and in a bare loop around it"""
    data, scale = bench.cheetah(100), (100, 1000) if bench.device == "cuda" else (1, 1)
    for preset, window in (("small", 200 * scale[0]), ("paper", 3 * scale[1])):
        bare = [*BARE, "update", "--preset", preset, "--domain", "cheetah", "--device", bench.device]
        before = on_one_core([*bare, "--updates", window])["updates_per_second"]
        settings = ["--steps", 11 * window, "--set", f"log_every={window}", "--set", "clip=false", "--cpus", 1]
        settings += ["--eval-every", 5 * window, "--checkpoint-every", 5 * window]
        tdjepa("train", "--data", data, "--out", bench.scratch / preset, "--preset", preset, *settings)
        after = on_one_core([*bare, "--updates", window])["updates_per_second"]
        rate, alone = training_rate(bench.scratch / preset), (before + after) / 2
        yield {"preset": preset, "through Ray": f"{rate:.3g}", "bare": f"{alone:.3g}", "share": f"{rate / alone:.1%}"}


def sharing(bench: Bench) -> Table:
    """total updates a second of `paper` trials on antmaze's states, while they all train in one learner"""
    on_gpu, data, alone = bench.device == "cuda", bench.scratch / "data", None
    tdjepa("data", "collect", "antmaze-medium", "--explorer", "noise", "--episodes", 4, "--out", data)
    steps = 30_000 if on_gpu else 60
    for count in (1, 2, 4, 8) if on_gpu else (1, 2):
        runs = bench.sweep(
            str(count),
            datasets=str(data),
            preset="paper",
            seeds=list(range(count)),
            set={"steps": steps, "log_every": steps // 30, "eval_every": 0},
            resources={"trials_per_learner": count, "concurrent": count},
        )
        logs = [np.array([(line["time"], line["step"]) for line in run.metrics.read()]).T for run in runs]
        together = max(times[0] for times, _ in logs), min(times[-1] for times, _ in logs)
        assert together[0] < together[1], "the trials never all ran at once"
        rate = sum(np.ptp(np.interp(together, *log)) for log in logs) / np.ptp(together)
        alone = alone or rate
        yield {"trials": count, "updates a second": f"{rate:.4g}", "times one by one": f"{rate / alone:.2f}"}
