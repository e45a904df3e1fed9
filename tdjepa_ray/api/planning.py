"""From a command's words to a run's configuration, for a new run or a continued one."""

from collections.abc import Mapping, Sequence
from typing import Any

from tdjepa_ray import domains
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.config.settings import FREE_ON_RESUME
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import method_class, method_name
from tdjepa_ray.policy.tasks import named_tasks
from tdjepa_ray.runs.config import DataFacts, RunConfig
from tdjepa_ray.runs.run import CONFIG, Run
from tdjepa_ray.storage import Location
from tdjepa_ray.versions import installed_versions


def plan_run(
    folder: Location,
    dataset: Dataset,
    method: str | None,
    preset: str | None,
    tasks: Sequence[str] | str | None,
    explicit: Mapping[str, Any],
) -> Run:
    """What is None, or not in `explicit`, comes from the run in `folder` if there is one, or else from the preset."""
    method = method and method_name(method)
    preset = preset and Situation(preset.strip().lower()).preset
    if (folder / CONFIG).exists():
        config = _continued(Run.open(folder.path), dataset, method, preset, explicit)
    else:
        config = _new(dataset, method or "td-jepa", preset or "small", explicit)
    config = config.model_copy(update={"tasks": named_tasks(config, tasks) or config.tasks})
    if method_class(config.method).needs_reward and len(config.tasks or ()) != 1:
        raise UserError(f"{config.method} learns one task from that task's rewards. Name exactly one with --task.")
    longest, horizon = dataset.lengths(config.settings["episodes"]).max(), config.settings.get("horizon", 1)
    if horizon > longest:
        raise UserError(f"horizon={horizon} is more than the longest episode's {longest} steps. Set a smaller one.")
    return Run(folder, config)


def merge_settings(options: Mapping[str, Any], settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """The named options that were given, with those of `--set`. One that is in both must agree with itself."""
    merged = {key.strip().lower().replace("-", "_"): value for key, value in (settings or {}).items()}
    for key, value in options.items():
        if value is not None and str(merged.setdefault(key, value)) != str(value):
            raise UserError(f"{key} is given twice, as {value} and as {merged[key]}. Keep one.")
    return merged


def situation_of(preset: str, domain: str | None) -> Situation:
    return Situation(preset, domain, ogbench=domain is not None and domains.domain(domain).suite == "ogbench")


def _new(dataset: Dataset, method: str, preset: str, explicit: Mapping[str, Any]) -> RunConfig:
    situation = situation_of(preset, dataset.manifest.source.domain)
    return RunConfig(
        method=method,
        preset=preset,
        settings=method_class(method).resolve(situation, dict(explicit)).model_dump(mode="json"),
        tasks=None,
        data=DataFacts.of(dataset),
        versions=installed_versions(),
    )


def _continued(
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
    return stored.model_copy(update={"settings": settings.model_dump(mode="json"), "data": data})


def _refuse_changes(run: Run, values: Mapping[str, tuple[Any, Any]]) -> None:
    changes = [f"{key} was {old} and would be {new}" for key, (old, new) in values.items() if old != new]
    if changes:
        raise UserError(
            f"{run.folder} holds another run: {'; '.join(changes)}. Leave that as it was to continue the run, "
            "or name a new folder with --out."
        )
