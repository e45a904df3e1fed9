"""What `small` scores and how soon, and what weighted inference and the search add. No seed here was tuned on."""

from itertools import product
from statistics import mean

import tdjepa_ray as tdj
from benchmarks.processes import BARE, on_one_core, tdjepa
from benchmarks.suite import Bench, Table
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.runs.run import Run

SEEDS, DATA, TARGET = [11, 12, 13, 14], {"episodes": 200, "seed": 10}, 600
ENVIRONMENTS = {"Pendulum-v1": 200, "Reacher-v5": 1000, "MountainCarContinuous-v0": 100, "CartPole-v1": 1000}


def time_to_score(bench: Bench) -> Table:
    """CPU time to a mean return of 600 on 200 self-collected cheetah episodes, scored every 500 updates"""
    settings = {"steps": 6000, "decay_steps": 3000, "eval_every": 500, "clip": False}
    runs = bench.sweep("runs", collect={"cheetah": DATA}, seeds=SEEDS, set=settings)
    ours = on_one_core([*BARE, "update", "--preset", "small", "--domain", "cheetah", "--updates", 200])
    theirs = on_one_core([*bench.peer, "update", "--suite", "dmc-state", "--updates", 2]) if bench.peer else None
    for run in runs:
        lines = run.evaluations.read()
        below = [line["step"] for line in lines if line["mean"] < TARGET]
        reached = [line["step"] for line in lines if line["mean"] >= TARGET]
        row: dict[str, object] = {"seed": run.config.settings["seed"]}
        for name, steps in {"first": reached, "held from": [step for step in reached if step > below[-1]]}.items():
            seconds = steps[0] / ours["updates_per_second"] if steps else float("inf")
            row |= {f"{name}: updates": steps[0] if steps else "never", f"{name}: seconds": f"{seconds:.0f}"}
            if theirs:
                row[f"{name}: the authors' paper-size updates"] = f"{seconds * theirs['updates_per_second']:.0f}"
        yield row | {"means": " ".join(f"{line['mean']:.0f}" for line in lines)}


def returns(bench: Bench) -> Table:
    """mean returns after 4,000 `small` updates on 200 self-collected episodes, by seed"""
    domains = ("cheetah", "walker", "pointmass", "quadruped")
    settings = {"steps": 4000, "eval_every": 0}
    trained = bench.sweep("runs", collect=dict.fromkeys(domains, DATA), seeds=SEEDS[:2], set=settings)
    for domain in domains:
        runs = [run for run in trained if run.config.data.source.domain == domain]
        searched = [tdj.eval(run.folder.path, search=50) for run in runs]
        own = Tasks.of(runs[0].config).data_scores(runs[0].sample(), 1000)
        columns = {
            "paper's inference": [tdj.eval(run.folder.path, inference="paper") for run in runs],
            "weighted": searched,
            "searched": [line["search"] for line in searched],
        }
        shown = {name: ", ".join(f"{line['mean']:.0f}" for line in lines) for name, lines in columns.items()}
        yield {"domain": domain, "the data's": f"{mean(own.values()):.0f}"} | shown


def defaults(bench: Bench) -> Table:
    """`tdjepa train` with no setting, on --data or else on self-collected noise data of four Gymnasium environments"""
    collected = {} if bench.data else ENVIRONMENTS
    for name, episodes in collected.items():
        tdjepa("data", "collect", name, "--episodes", episodes, "--seed", DATA["seed"], "--out", bench.scratch / name)
    for data, seed in product(bench.data or [bench.scratch / name for name in collected], bench.seeds):
        out = bench.scratch / "runs" / f"{data.name}-{seed}"
        seconds = tdjepa("train", "--data", data, "--out", out, "--seed", seed, "--set", "clip=false").seconds
        run, info = Run.open(out), tdj.data.info(data)
        own = Tasks.of(run.config).data_scores(run.sample(), info["transitions"] / info["episodes"])
        means = [line["mean"] for line in run.evaluations.read()]
        scores = {"the data's": mean(own.values()), "last": means[-1], "best": max(means), "seconds": seconds}
        chosen = {key: run.config.settings[key] for key in ("seed", "steps", "discount", "bc_weight")}
        yield {"data": data.name} | chosen | {name: f"{value:.1f}" for name, value in scores.items()}
