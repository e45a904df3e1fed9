"""`tdjepa finetune`."""

import hashlib
import logging
from collections.abc import Mapping
from functools import cache
from typing import Any

import safetensors.torch
import torch

from tdjepa_ray.api.configuring import continued, merge_settings, plan_tasks, refuse_other_training, situation_of
from tdjepa_ray.api.running import TrainResult, carry_out
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.likeness import move_alike
from tdjepa_ray.domains import Domain
from tdjepa_ray.errors import UserError
from tdjepa_ray.jobs import Job, Request
from tdjepa_ray.methods import FINETUNE, Method
from tdjepa_ray.methods.finetune import Finetune
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.networks import project
from tdjepa_ray.policy.prompting.rewards import Asked, Rewards
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.runs.config import DataFacts, RunConfig, Start
from tdjepa_ray.runs.run import CONFIG, Run
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.storage import Location, Where
from tdjepa_ray.versions import installed_versions

logger = logging.getLogger(__name__)


def finetune(
    run: Where,
    out: Where,
    *,
    task: str | None = None,
    reward: Asked | None = None,
    env: str | None = None,
    mode: str | None = None,
    variant: str | None = None,
    data: Where | None = None,
    force: bool = False,
    method: Method | None = None,
    checkpoint: int | None = None,
    steps: int | None = None,
    eval_every: int | None = None,
    checkpoint_every: int | None = None,
    seed: int | None = None,
    set: Mapping[str, Any] | None = None,
    memory: int | str | None = None,
    workers: int | None = None,
    learners: int = 1,
    cpus: int | None = None,
    gpus: int | None = None,
    address: str | None = None,
) -> TrainResult:
    """Adapt the zero-shot agent of `run` to one task, or continue doing so in `out`.

    By default: offline, with the `full` variant, from the latest checkpoint, on the data that `run` was trained on.
    With `force`, other `data` is taken even if it seems to be of another system.
    """
    options = {"mode": mode, "variant": variant, "steps": steps, "eval_every": eval_every, "seed": seed}
    explicit = merge_settings(options | {"checkpoint_every": checkpoint_every, "memory": memory}, set)
    request, start, folder = Request(cpus, gpus, learners, workers), Run.open(run, method), Location.of(out)
    if folder == start.folder:
        raise UserError(f"--out is the run that fine-tuning starts from, {folder}. Name a new folder.")
    with folder.claim((CONFIG,), "run"):
        job = plan_finetuning(folder, start, data, checkpoint, explicit, task, reward, env, force)
        if workers and not job.online:
            raise UserError("--workers collect for an online run. Add --mode online, or leave it out.")
        return carry_out(job, request, address)


def plan_finetuning(
    folder: Location,
    start: Run,
    data: Where | None,
    checkpoint: int | None,
    explicit: Mapping[str, Any],
    task: str | None,
    rewards: Rewards | None,
    env: str | Domain | None,
    force: bool = False,
) -> Job:
    stored = Run.open(folder) if (folder / CONFIG).exists() else None
    before = stored and stored.config.start
    if stored and not before:
        raise UserError(f"{folder} holds a run of `tdjepa train`. Name a new folder with --out.")
    step, weights = start.weights(before.step if before and checkpoint is None else checkpoint)
    origin = Start(
        run=str(start.folder), method=start.config.method, step=step, sha256=hashlib.sha256(weights).hexdigest()
    )
    if before and before.sha256 != origin.sha256:
        raise UserError(
            f"{folder} holds another run: it started from step {before.step} of {before.run}, whose weights differ. "
            "Name those to continue it, or a new folder with --out."
        )
    agent = cache(lambda: TrainedAgent(start.config, step, weights, start.sample()))  # a continued run needs none
    dataset = _dataset(data, stored or start)
    config = continued(stored, dataset, None, None, explicit) if stored else _new(agent(), origin, dataset, explicit)
    if not (stored or force):
        _check_system(start.config.data, dataset)
    config, tasks = plan_tasks(config, dataset, task, rewards, env)
    if config.online and tasks.domain is None:
        raise UserError(f"Online fine-tuning needs an environment. {tasks.absence}")
    refuse_other_training(folder, config)
    is_new = not (stored and stored.checkpoints.steps())
    return Job(Run(folder, config), dataset, tasks, _initial_weights(config, agent(), tasks) if is_new else None)


def _dataset(data: Where | None, run: Run) -> Dataset:
    try:
        return Dataset.open(run.config.data.location if data is None else data)
    except UserError as error:
        hint = f" If the data of {run.folder} has moved, name it with --data." * (data is None)
        raise UserError(f"{error}{hint}") from None


def _check_columns(trained: DataFacts, data: DataFacts) -> None:
    for column, size in (("observation", data.observation_size), ("action", data.action_size)):
        old, new = (facts.source.entry_names(column, size) for facts in (trained, data))
        if old and new and [name.casefold() for name in old] != [name.casefold() for name in new]:
            raise UserError(
                f"The {column} of {data.location} is {', '.join(new)}, but the agent's is {', '.join(old)}. "
                f"Import it with the same columns in that order: --column {column}={','.join(old)}."
            )


def _check_levels(trained: DataFacts, data: DataFacts) -> None:
    for k, known in enumerate(trained.action_levels):
        logged = data.action_levels[k] if data.action_levels else []
        constant = [data.action_low[k]] * (data.action_low[k] == data.action_high[k])
        if known and not ((values := logged or constant) and set(values) <= set(known)):
            raise UserError(
                f"The agent knows only the values {known} of {trained.names('action')[k]}, but in {data.location} it "
                f"takes {values or 'any number'}. Import it with --discrete if it has no others, or train a new agent."
            )


def _check_system(trained: DataFacts, dataset: Dataset) -> None:
    """Columns of the same sizes, and without names, may hold anything."""
    data = DataFacts.of(dataset)
    names = [facts.source.entry_names("observation", facts.observation_size) for facts in (trained, data)]
    domains = trained.source.domain, data.source.domain
    if data.content_hash == trained.content_hash:
        return
    if all(domains):
        cause = f"it is of {domains[1]}, not of {domains[0]}" if domains[0] != domains[1] else ""
    elif all(names):
        return
    else:
        alike = _moves_as_before(trained, dataset)
        if alike is None:
            logger.warning("Nothing shows that %s holds the agent's system. It is taken to.", data.location)
        cause = f"its states move by another law than those of {trained.location}" if alike is False else ""
    if cause:
        raise UserError(
            f"{data.location} seems to hold another system than the agent's: {cause}. Check --data, and the order "
            "and the units of its columns. --force fine-tunes on it all the same."
        )


def _moves_as_before(trained: DataFacts, dataset: Dataset) -> bool | None:
    try:
        before = Dataset.open(trained.location)
    except UserError:
        return None
    states = 0 < trained.observation_size == DataFacts.of(dataset).observation_size
    return move_alike(before, dataset) if states and before.manifest.content_hash == trained.content_hash else None


def _new(agent: TrainedAgent, origin: Start, dataset: Dataset, explicit: Mapping[str, Any]) -> RunConfig:
    before, data = agent.config, DataFacts.of(dataset)
    if not isinstance(agent.network, ZeroShotAgent):
        raise UserError(f"{origin.run} is a {before.method} run. Fine-tuning starts from a zero-shot agent.")
    if origin.step == 0:
        raise UserError(f"{origin.run} is untrained at step 0. Train it first, or name a later --checkpoint.")
    config = before.model_copy(update={"data": data})
    theirs, ours = ((each.network_sizes[0], each.data.action_size) for each in (config, before))
    if theirs != ours:
        raise UserError(
            f"The observations and actions of {dataset.folder} have the sizes {theirs}, "
            f"but the agent's have {ours}. Check --data."
        )
    _check_columns(before.data, data)
    _check_levels(before.data, data)
    other_data = {} if data.content_hash == before.data.content_hash else {"episodes": None}
    situation = situation_of(before.preset, before.data.source.domain, before.pixels)
    settings = Finetune.settings_after(agent.network, situation, other_data | dict(explicit))
    # The actor's outputs keep their meaning only within the bounds and levels that it was trained with.
    data = data.model_copy(update=before.data.model_dump(include={"action_low", "action_high", "action_levels"}))
    config = RunConfig(
        method=FINETUNE,
        preset=before.preset,
        settings=settings,
        tasks=None,
        env=before.env,
        data=data,
        start=origin,
        versions=installed_versions(),
    )
    dataset.lengths(config.typed_settings().episodes)
    return config


def _initial_weights(config: RunConfig, agent: TrainedAgent, tasks: Tasks) -> bytes:
    """z is what a zero-shot evaluation with this seed infers. From scratch it is random."""
    assert isinstance(agent.network, ZeroShotAgent)
    settings = config.finetune_settings()
    [(name, reward)] = tasks.rewards(agent.sample).items()
    if reward.max() <= 0:
        raise UserError(
            f"The reward {name} is at most {reward.max():g}, and the critic is scaled by its largest value. "
            "Add a constant that makes it positive somewhere."
        )
    if settings.variant == "scratch":
        generator = torch.Generator().manual_seed(derive_seed(settings.seed, "z"))
        z = project(torch.randn(settings.task_size, generator=generator))
    else:
        z = torch.from_numpy(agent.infer(name, reward, settings.seed))
    weights = Finetune(settings, *config.network_sizes).inheritance(agent.network)
    return safetensors.torch.save(weights | {"z": z, "largest_reward": torch.tensor(float(reward.max()))})
