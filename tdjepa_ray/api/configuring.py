"""From a command's words to a run's configuration, for a new run or a continued one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from tdjepa_ray import domains
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.config.settings import FREE_ON_RESUME
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.errors import UserError
from tdjepa_ray.jobs import Job
from tdjepa_ray.methods import FINETUNE, Method, method_class, method_name
from tdjepa_ray.methods.agent import new_trunk
from tdjepa_ray.policy.prompting.rewards import Rewards
from tdjepa_ray.policy.tasks import Names, Tasks
from tdjepa_ray.runs.config import DataFacts, RunConfig
from tdjepa_ray.runs.identity import method_digest, training_changes
from tdjepa_ray.runs.run import CONFIG, Run
from tdjepa_ray.storage import Location
from tdjepa_ray.training.traits import traits_of
from tdjepa_ray.versions import installed_versions


def plan_training(
    folder: Location,
    dataset: Dataset,
    method: Method | None,
    preset: str | None,
    explicit: Mapping[str, Any],
    names: Names,
    rewards: Rewards | None,
    env: str | domains.Domain | None,
) -> Job:
    config = _plan_run(folder, dataset, method_name(method) if method else None, preset, explicit)
    if config.method == FINETUNE:
        raise UserError(f"{FINETUNE} is a command of its own. Use `tdjepa finetune` to start or continue such a run.")
    config, tasks = plan_tasks(config, dataset, names, rewards, env)
    refuse_other_training(folder, config)
    return Job(Run(folder, config), dataset, tasks)


def _plan_run(
    folder: Location, dataset: Dataset, method: str | None, preset: str | None, explicit: Mapping[str, Any]
) -> RunConfig:
    """What is None, or not in `explicit`, comes from the run in `folder` if there is one, or else from the preset."""
    preset = preset and Situation(preset.strip().lower()).preset
    if (folder / CONFIG).exists():
        return continued(Run.open(folder), dataset, method, preset, explicit)
    return _new(dataset, method or "td-jepa", preset or "small", explicit)


def with_preset(job: Job, preset: str, explicit: Mapping[str, Any]) -> Job:
    """The job of a run that has not begun, with another preset beneath the user's settings."""
    config = job.run.config
    settings = _new(job.dataset, config.method, preset, explicit).settings
    return replace(job, run=Run(job.run.folder, config.model_copy(update={"preset": preset, "settings": settings})))


def plan_tasks(
    config: RunConfig, dataset: Dataset, names: Names, rewards: Rewards | None, env: str | domains.Domain | None
) -> tuple[RunConfig, Tasks]:
    """Those that are asked for, or else the run's, and the configuration that records them."""
    tasks = Tasks.of(config, names, rewards, env) if names or rewards else Tasks.stored(config, env)
    if method_class(config.method).needs_reward:
        if not tasks.chosen or len(tasks.names) != 1:
            raise UserError(
                f"{config.method} learns one task from that task's rewards. Name exactly one with --task or --reward."
            )
    elif tasks.own and tasks.domain is None:
        raise UserError(f"{tasks.absence} Or leave out --reward: training needs none.")
    if tasks.named and (column := tasks.simulated.label_column) not in dataset.manifest.columns:
        if tasks.chosen or env:
            raise UserError(f"The data has no column `{column}`, which the domain's tasks need. Use --reward.")
        tasks = replace(tasks, domain=None, named=[], absence=f"The data has no column `{column}`. Give a --reward.")
    asked = {
        "tasks": tasks.names if tasks.chosen else None,
        "rewards": {name: reward.source for name, reward in tasks.own.items()},
        "env": tasks.simulated.name if env else config.env,
        "reward_digests": {name: reward.digest for name, reward in tasks.own.items() if reward.digest},
        "method_digest": method_digest(config.method),
    }
    return config.model_copy(update=asked), tasks


def merge_settings(options: Mapping[str, Any], settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """The named options that were given, with those of `--set`. One that is in both must agree with itself."""
    merged = {key.strip().lower().replace("-", "_"): value for key, value in (settings or {}).items()}
    for key, value in options.items():
        if value is not None and str(merged.setdefault(key, value)) != str(value):
            raise UserError(f"{key} is given twice, as {value} and as {merged[key]}. Keep one.")
    return merged


def situation_of(preset: str, domain: str | None, pixels: bool = False) -> Situation:
    ogbench = domain in domains.DOMAINS and domains.DOMAINS[domain].suite == "ogbench"
    return Situation(preset, domain, ogbench and preset == "paper", pixels)


def _new(dataset: Dataset, method: str, preset: str, explicit: Mapping[str, Any]) -> RunConfig:
    columns, domain, resolve = dataset.manifest.columns, dataset.manifest.source.domain, method_class(method).resolve
    pixels = resolve(situation_of(preset, domain, "observation" not in columns), explicit).pixels
    if pixels and "pixels" not in columns:
        raise UserError(f"{dataset.folder} has no frames. Leave out --pixels, or add them with `tdjepa data render`.")
    if not pixels and "observation" not in columns:
        raise UserError(f"{dataset.folder} has only frames, so pixels=false is not possible. Leave it out.")
    situation = situation_of(preset, domain, pixels)
    situation = replace(situation, data=None if situation.paper else traits_of(dataset))
    settings, data = resolve(situation, explicit), DataFacts.of(dataset)
    dataset.lengths(settings.episodes)
    if pixels and data.frame_shape:
        with torch.device("meta"):  # frames too small for the trunk are found by building it
            new_trunk(settings, data.frame_shape)
    return RunConfig(
        method=method,
        preset=preset,
        settings=settings.model_dump(mode="json"),
        tasks=None,
        data=data,
        versions=installed_versions(),
    )


def continued(
    run: Run, dataset: Dataset, method: str | None, preset: str | None, explicit: Mapping[str, Any]
) -> RunConfig:
    stored, data = run.config, DataFacts.of(dataset)
    compared = {
        "method": (stored.method, method or stored.method),
        "preset": (stored.preset, preset or stored.preset),
        "the data's content_hash": (stored.data.content_hash[:12], data.content_hash[:12]),
        "the data's domain": (stored.data.source.domain, data.source.domain),
    }
    _refuse_changes(run, compared)
    before = stored.typed_settings()
    settings = before.checked(stored.settings | dict(explicit))
    _refuse_changes(run, {key: (old, getattr(settings, key)) for key, old in before if key not in FREE_ON_RESUME})
    reached = max(run.checkpoints.steps(), default=0)
    if settings.steps < reached:
        raise UserError(
            f"{run.folder} has reached step {reached}, so --steps {settings.steps} is too few. Ask for more."
        )
    data = stored.data.model_copy(update={"location": data.location, "source": data.source})
    return stored.model_copy(update={"settings": settings.model_dump(mode="json"), "data": data})


def refuse_other_training(folder: Location, config: RunConfig) -> None:
    """A run that has begun goes on only with the code and the environment that it has learned from."""
    if (folder / CONFIG).exists() and (changes := training_changes((run := Run.open(folder)).config, config)):
        _refuse_changes(run, changes if run.checkpoints.steps() else {})


def _refuse_changes(run: Run, values: Mapping[str, tuple[Any, Any]]) -> None:
    changes = [f"{key} was {old} and would be {new}" for key, (old, new) in values.items() if old != new]
    if changes:
        raise UserError(
            f"{run.folder} holds another run: {'; '.join(changes)}. Leave that as it was to continue the run, "
            "or name a new folder with --out."
        )
