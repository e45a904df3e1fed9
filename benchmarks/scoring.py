"""How soon `small` scores, and what its tuning, weighted inference and the search add. No seed here was tuned on."""

from statistics import mean

import tdjepa_ray as tdj
from benchmarks.processes import BARE, on_one_core
from benchmarks.suite import Bench, Table
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.methods.td_jepa import TUNED, TdJepa
from tdjepa_ray.policy.tasks import Tasks

SEEDS, DATA, TARGET = [11, 12, 13, 14], {"episodes": 200, "seed": 10}, 600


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
    usual = TdJepa.resolve(Situation(), {"decay_steps": settings["steps"]})
    shared = {key: str(getattr(usual, key)) for key in TUNED} | settings | {"inference": "paper"}
    untuned = bench.sweep("untuned", collect=dict.fromkeys(domains, DATA), seeds=SEEDS[:2], set=shared)
    data = [str(bench.scratch / "untuned" / "data" / domain) for domain in domains]
    tuned = bench.sweep("tuned", datasets=data, seeds=SEEDS[:2], set=TUNED | settings)
    for domain in domains:
        before, runs = ([run for run in each if run.config.data.source.domain == domain] for each in (untuned, tuned))
        searched = [tdj.eval(run.folder.path, search=50) for run in runs]
        own = Tasks.of(runs[0].config).data_scores(runs[0].sample(), 1000)
        columns = {
            "untuned": [tdj.eval(run.folder.path) for run in before],
            "untuned, weighted": [tdj.eval(run.folder.path, inference="weighted") for run in before],
            "paper's inference": [tdj.eval(run.folder.path, inference="paper") for run in runs],
            "weighted": searched,
            "searched": [line["search"] for line in searched],
        }
        shown = {name: ", ".join(f"{line['mean']:.0f}" for line in lines) for name, lines in columns.items()}
        yield {"domain": domain, "the data's": f"{mean(own.values()):.0f}"} | shown
