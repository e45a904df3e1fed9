"""As many results as Table 1 has, for timing a report. The scores are made up."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from tdjepa_ray.api.configuring import situation_of
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.domains import DOMAINS
from tdjepa_ray.importing.fetching.published import PUBLISHED, Published
from tdjepa_ray.methods import method_class
from tdjepa_ray.reporting.statistics import paper
from tdjepa_ray.runs.config import DataFacts, RunConfig
from tdjepa_ray.runs.sweep import SWEEP, Listing, Trial
from tdjepa_ray.versions import installed_versions


def write_table1(folder: Path) -> int:
    random, versions, trials = np.random.default_rng(0), installed_versions(), []
    for dataset, pixels, method in product(PUBLISHED.values(), (False, True), paper.METHODS):
        skill = random.uniform(0.2, 0.8)
        for point, settings in _grid(dataset, pixels, method):
            level = skill * random.uniform(0.7, 1)
            for seed in range(5 if dataset.exorl_folder else 10):
                name = f"trial-{len(trials)}"
                place = {"dataset": dataset.name, "pixels": pixels, "method": method, "point": point}
                trials.append(Trial(name=name, seed=seed, steps=settings["steps"], **place))
                config = RunConfig(
                    method=method,
                    preset="paper",
                    settings=settings | {"seed": seed},
                    tasks=None,
                    data=_facts(dataset),
                    versions=versions,
                )
                (run := folder / "trials" / name).mkdir(parents=True)
                (run / "config.json").write_text(config.model_dump_json(indent=1))
                (run / "evaluations.jsonl").write_text("".join(_evaluations(dataset, settings, level, random)))
    (folder / SWEEP).write_text(Listing(title="Table 1, made up", trials=trials).model_dump_json(indent=1))
    return len(trials)


def _grid(dataset: Published, pixels: bool, method: str) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    situation = situation_of("paper", dataset.domain, pixels)
    grid: Mapping[str, Sequence[float]] = paper.grid(method, situation)
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        yield point, method_class(method).resolve(situation, point).model_dump(mode="json")


def _facts(dataset: Published) -> DataFacts:
    exorl, domain = dataset.exorl_folder is not None, DOMAINS[dataset.domain]
    details = {"dataset": dataset.name, "replayed": exorl, "episodes": 5000 if exorl else 1000}
    return DataFacts(
        location=dataset.name,
        content_hash=hashlib.sha256(dataset.name.encode()).hexdigest(),
        source=Origin(kind="made up", self_collected=False, domain=dataset.domain, details=details),
        observation_size=domain.observation_size,
        frame_shape=(64, 64),
        action_low=domain.action_bounds[0],
        action_high=domain.action_bounds[1],
    )


def _evaluations(
    dataset: Published, settings: Mapping[str, Any], level: float, random: np.random.Generator
) -> Iterator[str]:
    tasks, level = DOMAINS[dataset.domain].tasks, level * random.uniform(0.85, 1.15)
    for step in range(0, settings["steps"] + 1, settings["eval_every"]):
        draws, share = random.random((len(tasks), settings["eval_episodes"])), level * (1 - np.exp(-step / 4e5))
        episodes = 1000 * share * (0.9 + 0.2 * draws) if dataset.exorl_folder else (draws < share).astype(float)
        line = {"step": step, "mean": episodes.mean(), "tasks": dict(zip(tasks, episodes.mean(1), strict=True))}
        yield json.dumps(line | {"episodes": dict(zip(tasks, episodes.tolist(), strict=True))}) + "\n"
