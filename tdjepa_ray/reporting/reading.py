"""The results in a sweep, a run or a folder of runs."""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tdjepa_ray.config.shared import INCIDENTAL
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods.own import shown_names
from tdjepa_ray.reporting.results import Result
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.identity import code_of
from tdjepa_ray.runs.run import CONFIG, Run
from tdjepa_ray.runs.sweep import SWEEP, Listing, SweepFolder, Trial
from tdjepa_ray.storage import Location

_FINETUNE = "finetune"
_ONE_TASK = ("td3", _FINETUNE)
_DEEPEST = 4  # levels of folders in which runs are looked for
_LOCAL_THREADS, _REMOTE_THREADS = 2, 32  # on a disk the time goes to parsing, and more threads only get in its way


def grouped[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def in_threads[Item, Made](folder: Location, read: Callable[[Item], Made], items: Iterable[Item]) -> list[Made]:
    with ThreadPoolExecutor(_LOCAL_THREADS if folder.is_local else _REMOTE_THREADS) as pool:
        return list(pool.map(read, items))


def read_results(folder: Location) -> tuple[str | None, list[Result]]:
    """The title, which only a sweep has, and a result for each trial or run."""
    advice = "Name the folder that `tdjepa sweep` or `tdjepa train` wrote, or a folder of runs."
    if not folder.is_folder():
        raise UserError(f"{folder} {'is a file' if folder.exists() else 'does not exist'}. {advice}")
    sweep = SweepFolder(folder)
    if sweep.listing_file.exists():
        listing = sweep.listing_file.read_model(Listing)
        if not listing.trials:
            raise UserError(f"{sweep.listing_file} lists no trials. Run its `tdjepa sweep` command again.")
        return listing.title, _of_sweep(sweep, listing.trials)
    if not (runs := _find_runs(folder)):
        raise UserError(f"{folder} has no {SWEEP}, and no run's {CONFIG} within {_DEEPEST} levels. {advice}")
    return None, _of_runs(folder, runs)


def _of_sweep(sweep: SweepFolder, trials: Sequence[Trial]) -> list[Result]:
    begun, statuses = sweep.begun(), sweep.statuses()

    def read(trial: Trial) -> Result:
        folder = sweep.run_folder(trial.name)
        try:
            if trial.name not in begun or not (folder / CONFIG).exists():
                return Result(trial, "waiting")
            return Result.of(trial, Run.open(folder))
        except UserError as error:  # one spoilt trial must not hide thousands of sound ones
            return Result(trial, "unreadable", str(error))

    return [result.ended(statuses.get(result.trial.name)) for result in in_threads(sweep.folder, read, trials)]


def _find_runs(folder: Location) -> list[Run]:
    runs, level = [], [folder]
    for _ in range(_DEEPEST + 1):
        is_run = in_threads(folder, lambda place: (place / CONFIG).exists(), level)
        runs += in_threads(folder, Run.open, [place for place, found in zip(level, is_run, strict=True) if found])
        others = [place for place, found in zip(level, is_run, strict=True) if not found]
        level = [child for children in in_threads(folder, _subfolders, others) for child in children]
    return runs


def _subfolders(folder: Location) -> list[Location]:
    return [child for child in folder.children() if not child.name.startswith(".") and child.is_folder()]


def _of_runs(folder: Location, runs: Sequence[Run]) -> list[Result]:
    """Runs on the same data with the same method are grid points, told apart by the settings in which they differ."""
    names, pairs = _dataset_names([run.config for run in runs]), []
    methods = shown_names({(run.config.start or run.config).method for run in runs})

    def cell(run: Run) -> tuple[str, bool, str, str]:
        config = run.config
        shown = methods[(config.start or config).method]
        return names[config.data.content_hash] + _own_scoring(config), config.pixels, config.method, shown

    for (dataset, pixels, method, shown), comparison_group in grouped(runs, cell).items():
        described = _described([run.config for run in comparison_group])
        varied = _varied(described)
        for run, settings in zip(comparison_group, described, strict=True):
            tasks = run.config.tasks
            trial = Trial.model_construct(  # unchecked, since a user's folder may have any name
                name=run.folder.path.removeprefix(folder.path).strip("/") or folder.name,
                dataset=dataset,
                pixels=pixels,
                method=shown,
                task=tasks[0] if tasks and method in _ONE_TASK else None,
                finetunes=method == _FINETUNE,
                point={key: settings[key] for key in varied if key in settings},
                seed=settings["seed"],
                steps=settings["steps"],
            )
            pairs.append((trial, run))
    return _counted_once(in_threads(folder, lambda pair: Result.of(*pair), pairs))


def _dataset_names(configs: Sequence[RunConfig]) -> dict[str, str]:
    """For each content hash, its folder's name: with the start of the hash, where other data has the same."""
    names = {
        content: min(map(_dataset_name, users))
        for content, users in grouped(configs, lambda config: config.data.content_hash).items()
    }
    shared = [name for name, contents in grouped(names, names.__getitem__).items() if len(contents) > 1]
    return {content: f"{name} {content[:8]}" if name in shared else name for content, name in names.items()}


def _dataset_name(config: RunConfig) -> str:
    name = config.data.location.partition("?")[0].rstrip("/").rpartition("/")[2]
    return (config.data.source.domain or name) if name == "data" else name  # the quickstart's, which says nothing


def _own_scoring(config: RunConfig) -> str:
    """Runs that are scored on other tasks, or elsewhere, get rows of their own."""
    named = [] if config.method in _ONE_TASK and not config.rewards else sorted(config.tasks or ())
    parts = [*named, *([f"in {config.env}"] if config.env else [])]
    return f" ({', '.join(parts)})" if parts else ""


def _described(configs: Sequence[RunConfig]) -> list[dict[str, Any]]:
    """Each one's settings, and what else tells it from the others. Different seeds may have different parents."""
    repeats = grouped(configs, lambda config: json.dumps([config.settings, config.tasks], sort_keys=True))
    by_start = any(len({each.start and each.start.sha256 for each in same}) > 1 for same in repeats.values())
    return [
        config.settings
        | ({"code": code} if (code := code_of(config)) else {})
        | ({"start": config.start.sha256[:8]} if by_start and config.start else {})
        for config in configs
    ]


def _varied(settings: Sequence[dict[str, Any]]) -> list[str]:
    keys = {key for each in settings for key in each} - INCIDENTAL
    return sorted(key for key in keys if len({json.dumps(each[key]) for each in settings if key in each}) > 1)


def _counted_once(results: Sequence[Result]) -> list[Result]:
    """A copy of a run is not another seed."""
    first: dict[str, Result] = {}
    counted = []
    for result in results:
        key = result.trial.model_dump_json(exclude={"name"})
        if result.state == "finished" and first.setdefault(key, result) is not result:
            message = f"It has the settings and the seed of {first[key].trial.name}."
            result = replace(result, state="repeated", message=message)
        counted.append(result)
    return counted
