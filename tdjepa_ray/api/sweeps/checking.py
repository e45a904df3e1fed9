"""Comparing a sweep's trials with their datasets and their folders, before anything starts."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from tdjepa_ray.api.configuring import plan_training
from tdjepa_ray.api.finetune import plan_finetuning
from tdjepa_ray.api.methods import try_own_method
from tdjepa_ray.api.running import check_batch, check_rendering
from tdjepa_ray.api.sweeps.spec import Spec
from tdjepa_ray.jobs import Job, TrialSpec
from tdjepa_ray.methods import own
from tdjepa_ray.runs.identity import scoring_changes
from tdjepa_ray.runs.run import CONFIG, Run
from tdjepa_ray.runs.sweep import SweepFolder

State = Literal["new", "begun", "finished", "stopped", "failed"]


@dataclass
class Checked:
    spec: Spec
    state: State = "new"
    step: int = 0
    job: Job | None = None  # of its grid point. None while its dataset, or the run that it starts from, is missing.
    scores: tuple[tuple[int, float], ...] = ()  # each evaluation's step and mean
    start: Run | None = None
    outdated: bool = False  # the run that it started from has trained further

    @property
    def settings(self) -> dict[str, Any]:
        return self.job.run.config.settings if self.job else self.spec.point.resolved

    @property
    def steps(self) -> int:
        return self.settings["steps"]

    @property
    def to_run(self) -> bool:
        return self.state not in ("finished", "stopped")

    def trial_spec(self, sweep: SweepFolder) -> TrialSpec:
        assert self.job
        spec, folder = self.spec, sweep.run_folder(self.spec.name)
        # An environment that only this process has registered travels whole.
        domain = self.job.tasks.domain
        env = domain if domain and domain.suite == "gymnasium" else spec.env
        shown = {"dataset": spec.data.name, "method": spec.method, "task": spec.task} | spec.explicit
        return TrialSpec(
            spec.name,
            folder,
            _planner(spec, sweep, self.start, env),
            shown,
            self.step,
            self.steps,
            spec.comparison_group,
            spec.asha,
        )


def check(specs: Sequence[Spec], sweep: SweepFolder, learners: int, starts: dict[tuple, Run]) -> list[Checked]:
    """`starts` are the best runs by dataset, input and method, once they are known."""
    begun, statuses = sweep.begun(), sweep.statuses()
    trials = [Checked(spec, start=spec.start or starts.get(spec.comparison_group[:3])) for spec in specs]

    def look(trial: Checked) -> None:
        spec, folder = trial.spec, sweep.run_folder(trial.spec.name)
        if spec.name in begun and (folder / CONFIG).exists() and spec.data.dataset:
            run = Run.open(folder)
            if run.config.start and not spec.start:  # more seeds may have made another run the best
                trial.start = Run.open(sweep.run_folder(run.config.start.run.partition("?")[0].rpartition("/")[2]))
            with spec.blamed():
                trial.job = _planner(spec, sweep, trial.start, spec.env)()
            trial.step, trial.state = max(run.checkpoints.steps(), default=0), "begun"
            if not scoring_changes(run.config, trial.job.run.config):
                trial.scores = tuple((line["step"], line["mean"]) for line in run.evaluations.read())
            scored = not trial.job.evaluates or trial.steps in dict(trial.scores)
            trial.state = "finished" if trial.step == trial.steps and scored else "begun"
            if trial.start and run.config.start and trial.start.checkpoints.steps()[-1] > run.config.start.step:
                trial.state, trial.scores, trial.outdated = "begun", (), True
        status = statuses.get(spec.name)
        if status and trial.state != "finished" and (status.state == "failed" or spec.asha):
            trial.state = status.state

    with ThreadPoolExecutor(1 if sweep.folder.is_local else 32) as threads:
        list(threads.map(look, trials))
    rendered, tried = set(), set()
    jobs: dict[tuple, Job] = {}
    for trial in trials:
        spec = trial.spec
        if trial.job is None and spec.data.dataset and (trial.start or not spec.finetunes):
            key = (spec.comparison_group, id(spec.point), trial.start and trial.start.name)
            with spec.blamed():
                trial.job = jobs[key] = jobs.get(key) or _planner(spec, sweep, trial.start, spec.env)()
        if trial.job and trial.to_run:
            with spec.blamed():
                check_batch(trial.job.run.config, learners)
                if (spec.method, spec.pixels) not in tried:
                    try_own_method(trial.job.run.config)
                    tried.add((spec.method, spec.pixels))
                if spec.pixels and spec.data.name not in rendered:
                    check_rendering(trial.job.run.config, trial.job.tasks)
                    rendered.add(spec.data.name)
    return trials


def best_runs(trials: Sequence[Checked], sweep: SweepFolder) -> dict[tuple, Run]:
    """For each dataset, input and method, the finished zero-shot trial with the highest last score."""
    best: dict[tuple, Checked] = {}
    finished = [trial for trial in trials if trial.state == "finished" and trial.spec.task is None]
    for trial in sorted(finished, key=lambda trial: -trial.scores[-1][1] if trial.scores else 0):
        best.setdefault(trial.spec.comparison_group[:3], trial)
    return {key: Run.open(sweep.run_folder(trial.spec.name)) for key, trial in best.items()}


def _planner(spec: Spec, sweep: SweepFolder, start: Run | None, env: object) -> partial[Job]:
    folder, rewards = sweep.run_folder(spec.name), list(spec.rewards)
    if spec.finetunes:
        task = next(iter(spec.tasks), None)
        return partial(plan_finetuning, folder, start, spec.data.folder, None, spec.explicit, task, rewards, env)  # type: ignore[arg-type]
    arguments = (
        spec.data.dataset,
        own.KNOWN.get(spec.method, spec.method),
        spec.preset,
        spec.explicit,
        spec.tasks,
        rewards,
        env,
    )
    return partial(plan_training, folder, *arguments)  # type: ignore[arg-type]
