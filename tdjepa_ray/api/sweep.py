"""`tdjepa sweep`."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tdjepa_ray.api.data.collecting import collect
from tdjepa_ray.api.sweeps.checking import Checked, best_runs, check
from tdjepa_ray.api.sweeps.estimate import Estimator
from tdjepa_ray.api.sweeps.pricing import Price, price
from tdjepa_ray.api.sweeps.spec import Spec
from tdjepa_ray.api.sweeps.trials import expand, listed
from tdjepa_ray.errors import UserError, check_count
from tdjepa_ray.jobs import Resources
from tdjepa_ray.runs.sweep import SWEEP, Listing, SweepFolder, TrialStatus
from tdjepa_ray.storage import Location, Where
from tdjepa_ray.sweeps.file import SweepFile, read_sweep
from tdjepa_ray.sweeps.inputs import Inputs

if TYPE_CHECKING:
    from tdjepa_ray.runtime.tune.capacity import TrialCapacity

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepResult:
    folder: str
    trials: list[dict[str, Any]]  # as in sweep.json, each with its `state`, `step`, `score` and `message`
    missing: dict[str, str]  # the command that gets each missing dataset
    to_collect: list[str]  # those of them that the sweep makes itself
    resources: dict[str, float] | None = None  # of a dry run: what a trial reserves, and how many run at once
    hours: float | None = None  # of a dry run: the wall time that is left
    price: Price | None = None  # of a dry run

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [trial for trial in self.trials if trial["state"] == "failed"]


def sweep(
    config: Where,
    out: Where,
    *,
    data: Where | None = None,
    dry_run: bool = False,
    cpus: int | None = None,
    gpus: int | None = None,
    address: str | None = None,
) -> SweepResult:
    """Run those trials of a sweep file that `out` has not finished. One that fails is in the result, and not raised.

    `data` replaces the folder that the file's datasets are relative to. A dry run writes nothing, and prices the
    sweep for this cluster, or for one with `cpus` and `gpus` in all.
    """
    for name, count in (("cpus", cpus), ("gpus", gpus)):
        if count is not None and check_count(f"--{name}", count, 1, 100_000) and not dry_run:
            raise UserError(f"--{name} is for --dry-run. What a trial gets is the `resources` of the sweep file.")
    file, folder = read_sweep(config), SweepFolder(Location.of(out))
    folder.check_ours()
    inputs = Inputs(folder.folder, None if data is None else Location.of(data))
    specs = expand(file, inputs)
    if dry_run:
        return _dry_run(file, folder, specs, address, cpus, gpus)
    if missing := {name: command for name, command in _missing(specs).items() if not inputs.all[name].collect}:
        more = f" --dry-run lists all {len(missing)}." * (len(missing) > 1)
        name, command = next(iter(missing.items()))
        raise inputs.all[name].node.mistake(f"The dataset {name} is missing. Get it with `{command}`.{more}")
    with folder.folder.claim((SWEEP,), "sweep"):
        return _run(file, folder, specs, address)


def _run(file: SweepFile, folder: SweepFolder, specs: list[Spec], address: str | None) -> SweepResult:
    resources = file.resources
    trials = _check(specs, folder, resources)
    with ExitStack() as stack:
        if any(trial.to_run for trial in trials):
            from tdjepa_ray.runtime.cluster.connection import connect

            stack.enter_context(connect(address, dashboard=True))
            for stage in _stages(trials):
                _capacity(stage, resources)
        _write_listing(file, folder, trials)
        for each in {spec.data for spec in specs if spec.data.collect}:
            collect(out=each.folder, **each.collect)  # this also refuses a folder that holds other data
        if _missing(specs):
            for each in {spec.data for spec in specs}:
                each.look()
            trials = _check(specs, folder, resources)
        for finetunes in (False, True):
            if finetunes and (outdated := [trial for trial in trials if trial.outdated]):
                for trial in outdated:
                    name, target = trial.spec.name, folder.set_aside(trial.spec.name)
                    logger.warning("%s begins again, since its parent trained further. It is kept in %s.", name, target)
                trials = _check(specs, folder, resources)
            stage = [trial for trial in trials if trial.spec.finetunes == finetunes]
            if any(trial.to_run for trial in stage):
                _run_stage(stage, folder, file)
                trials = _check(specs, folder, resources)
                _write_listing(file, folder, trials)
    return SweepResult(str(folder.folder), _described(trials, folder), {}, [])


def _run_stage(stage: list[Checked], folder: SweepFolder, file: SweepFile) -> None:
    from tdjepa_ray.runtime.tune.capacity import gpu_memory
    from tdjepa_ray.runtime.tune.trackers import tracker_callbacks
    from tdjepa_ray.runtime.tune.tuning import run_trials

    resources = file.resources
    for trial in stage:
        if trial.to_run and trial.job is None:
            status = TrialStatus(state="failed", message="No zero-shot trial that it could start from has finished.")
            folder.status_file(trial.spec.name).write_model(status)
    if ready := [trial for trial in stage if trial.to_run and trial.job]:
        capacity = _capacity(ready, resources)
        if capacity.gpus and resources.trials_per_learner > 1:
            Estimator().check_gpu_memory(ready, resources.trials_per_learner, gpu_memory())
        past = [(trial.trial_spec(folder), trial.scores) for trial in stage if not trial.to_run and trial.spec.asha]
        inputs = list({trial.spec.data.name: trial.spec.data.folder for trial in ready}.values())
        inputs += [trial.start.folder for trial in ready if trial.start]
        with tracker_callbacks(file.trackers, file.title, folder.folder) as callbacks:
            run_trials(
                [trial.trial_spec(folder) for trial in ready], past, folder, inputs, capacity, resources, callbacks
            )


def _dry_run(
    file: SweepFile, folder: SweepFolder, specs: list[Spec], address: str | None, cpus: int | None, gpus: int | None
) -> SweepResult:
    from tdjepa_ray.runtime.tune.capacity import dry_run_nodes, gpu_memory

    resources, estimator = file.resources, Estimator()
    trials = _check(specs, folder, resources)
    with dry_run_nodes(resources, address, cpus, gpus) as (nodes, real):
        stages = [(stage, _capacity(stage, resources, nodes)) for stage in _stages(trials)]
        for stage, capacity in stages:
            if real and capacity.gpus and resources.trials_per_learner > 1:
                estimator.check_gpu_memory(stage, resources.trials_per_learner, gpu_memory())
    missing, found = _missing(specs), price(stages, estimator)
    to_collect = list({spec.data.name: None for spec in specs if spec.data.collect and spec.data.name in missing})
    cluster = {f"cluster_{kind}": sum(getattr(node, kind) * node.count for node in nodes) for kind in ("cpus", "gpus")}
    shown = stages[0][1].described() | cluster if stages else None
    return SweepResult(
        str(folder.folder), _described(trials, folder), missing, to_collect, shown, found.wall_hours, found
    )


def _check(specs: list[Spec], folder: SweepFolder, resources: Resources) -> list[Checked]:
    learners = resources.request.learners
    first = check([spec for spec in specs if not spec.finetunes], folder, learners, {})
    tuning = [spec for spec in specs if spec.finetunes]
    return first + (check(tuning, folder, learners, best_runs(first, folder)) if tuning else [])


def _stages(trials: list[Checked]) -> list[list[Checked]]:
    stages = ([each for each in trials if each.to_run and each.spec.finetunes == second] for second in (False, True))
    return [stage for stage in stages if stage]


def _capacity(stage: list[Checked], resources: Resources, nodes: Any = None) -> TrialCapacity:
    """All trials of a stage reserve the same, so that each can take over another's actors."""
    from tdjepa_ray.runtime.tune.capacity import plan_capacity

    evaluates = any(each.job.evaluates if each.job else each.spec.point.resolved["eval_every"] for each in stage)
    online = any(each.spec.point.resolved.get("mode") == "online" for each in stage)
    try:
        return plan_capacity(resources, evaluates, online, any(each.spec.pixels for each in stage), nodes)
    except UserError as error:
        raise UserError(f"The sweep's `resources` cannot be scheduled. {error}") from None


def _missing(specs: list[Spec]) -> dict[str, str]:
    needs: dict[str, list[Spec]] = {}
    for spec in specs:
        if spec.data.dataset is None:
            needs.setdefault(spec.data.name, []).append(spec)
    commands = {}
    for name, users in needs.items():
        caps = {spec.point.resolved["episodes"] for spec in users if not spec.finetunes} or {None}
        commands[name] = users[0].data.command(any(spec.pixels for spec in users), None if None in caps else max(caps))
    return commands


def _listing(trials: list[Checked]) -> list[Any]:
    pairs = zip(listed([trial.spec for trial in trials]), trials, strict=True)
    return [entry.model_copy(update={"steps": trial.steps}) for entry, trial in pairs]


def _write_listing(file: SweepFile, folder: SweepFolder, trials: list[Checked]) -> None:
    folder.listing_file.write_model(Listing(title=file.title, trials=_listing(trials)))


def _described(trials: list[Checked], folder: SweepFolder) -> list[dict[str, Any]]:
    statuses = folder.statuses()
    if others := folder.begun() - {trial.spec.name for trial in trials}:
        logger.info("%s also holds %d trials that this file does not list. They are kept.", folder.folder, len(others))
    return [
        entry.model_dump()
        | {"state": trial.state, "step": trial.step, "score": trial.scores[-1][1] if trial.scores else None}
        | {"message": statuses[entry.name].message if trial.state in ("failed", "stopped") else None}
        for entry, trial in zip(_listing(trials), trials, strict=True)
    ]
