"""`tdjepa sweep`."""

import dataclasses
import shlex
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.columns import plain
from tdjepa_ray.cli.options import Address, Json
from tdjepa_ray.errors import TdjepaError

if TYPE_CHECKING:
    from tdjepa_ray.api.sweep import SweepResult

_LISTED_ONE_BY_ONE, _FAILURES_SHOWN = 60, 20


def sweep(
    config: Annotated[str, Argument(metavar="CONFIG.yaml", help="The sweep file. See docs/sweeps.md.")],
    out: Annotated[str, Option(metavar="DIR", help="The sweep's folder. The same command continues it.")],
    data: Annotated[str | None, Option(metavar="DIR", help="Where the file's datasets lie, if not beside it.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the trials and missing data, and price the sweep.")
    ] = False,
    cpus: Annotated[int | None, Option(help="Price a dry run for a cluster with so many in all.")] = None,
    gpus: Annotated[int | None, Option(help="Likewise.")] = None,
    as_json: Json = False,
    address: Address = None,
) -> None:
    """Train a grid of methods, datasets, settings and seeds on Ray Tune."""
    result = tdj.sweep(config, out, data=data, dry_run=dry_run, cpus=cpus, gpus=gpus, address=address)
    if as_json:
        tables.show_json(dataclasses.asdict(result))
    else:
        _show_trials(result)
        _show_plan(result) if dry_run else tables.show_facts(
            {"Sweep": result.folder, "Next": f"tdjepa report {shlex.quote(result.folder)}"}
        )
    if result.failed and not dry_run:
        for trial in result.failed[:_FAILURES_SHOWN]:
            typer.echo(f"{trial['name']}: {trial['message']}", err=True)
        raise TdjepaError(
            f"{len(result.failed)} of {len(result.trials)} trials failed. The same command tries them again."
        )


def _show_trials(result: SweepResult) -> None:
    """One by one if they are few, and otherwise by dataset and method. --json always has all."""
    trials, groups = result.trials, defaultdict(list)
    for trial in trials:
        method = " ".join(filter(None, ["finetune" * trial["finetunes"], trial["method"], trial["task"]]))
        point = " ".join(f"{key}={value}" for key, value in trial["point"].items())
        key: tuple[str, ...] = (trial["dataset"], "pixels" if trial["pixels"] else "states", method)
        groups[(*key, point, str(trial["seed"])) if len(trials) <= _LISTED_ONE_BY_ONE else key].append(trial)
    rows = []
    for key, group in groups.items():
        if len(key) == 3:
            points, seeds = ({str(trial[name]) for trial in group} for name in ("point", "seed"))
            rows.append([*key, f"{len(points)} points", f"{len(seeds)} seeds", _states(group), ""])
        else:
            rows.append([*key, group[0]["state"], "" if group[0]["score"] is None else f"{group[0]['score']:.4g}"])
    print(plain(["dataset", "input", "method", "settings", "seed", "state", "score"], rows))
    print(f"\n{len(trials):,} trials: {_states(trials)}")


def _states(trials: list[dict]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in Counter(trial["state"] for trial in trials).items())


def _show_plan(result: SweepResult) -> None:
    if (each := result.resources) and (price := result.price):
        actors = ", ".join(f"{role}: {each[role]:g}" for role in ("learners", "evaluators", "workers") if each[role])
        basis = "an assumed 100 TFLOP/s for each GPU" if each["gpus"] else "the speed of this machine's cores"
        work = f"{_rounded(price.gpu_hours)} GPU-hours and " * bool(price.gpu_hours)
        cluster = f"{each['cluster_cpus']:,g} CPUs" + f" and {each['cluster_gpus']:,g} GPUs" * bool(each["gpus"])
        on_gpu = f", and {_gigabytes(price.gpu_memory_bytes)} of its GPU" * bool(price.gpu_memory_bytes)
        tables.show_facts(
            {
                "Each trial": f"{each['cpus']:g} CPUs and {each['gpus']:g} GPUs ({actors})",
                "At once": f"{each['at_once']:,g}",
                "Compute": f"about {work}{_rounded(price.core_hours)} core-hours, at {basis}",
                "Wall time": f"about {_duration(price.wall_hours)} on {cluster}",
                "Memory": f"{_gigabytes(price.memory_bytes)} for the largest trial{on_gpu}",
                "Disk": _gigabytes(price.disk_bytes),
                "Download": _gigabytes(price.download_bytes) if price.download_bytes else "nothing",
                "Not counted": ", ".join(f"the data of {name}" for name in price.unsized),
            }
        )
    for title, own in (("The sweep will collect", True), ("Missing datasets", False)):
        if commands := [command for name, command in result.missing.items() if (name in result.to_collect) == own]:
            print(f"\n{title}:", *commands, sep="\n  ")


def _rounded(value: float) -> str:
    """An estimate has two digits."""
    return f"{float(f'{value:.2g}'):,.10g}"


def _gigabytes(size: int) -> str:
    return f"{_rounded(size / 1e12)} TB" if size >= 1e12 else f"{_rounded(size / 1e9)} GB"


def _duration(hours: float) -> str:
    units = {"years": 24 * 365, "days": 24, "hours": 1}
    unit, length = next(((unit, each) for unit, each in units.items() if hours >= 2 * each), ("minutes", 1 / 60))
    return f"{_rounded(hours / length)} {unit}"
