"""The paper's own scores, and whether a run may be set beside them."""

import csv
from functools import cache
from importlib import resources
from typing import Any

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.config.shared import INCIDENTAL
from tdjepa_ray.domains import DOMAINS
from tdjepa_ray.methods import method_class
from tdjepa_ray.reporting.results import DMC, OGBENCH, Suite, suite_of
from tdjepa_ray.reporting.statistics.estimates import Estimate
from tdjepa_ray.runs.config import RunConfig

METHODS = ("laplacian", "icvf", "hilp", "fb", "rldp", "byol", "byol-gamma", "td-jepa")  # in the order of Table 1
AVERAGE = "average"
_EPISODES = {DMC: 5000, OGBENCH: 1000}
_FRAME = (64, 64)


@cache
def _table() -> dict[tuple[str, bool, str, str], Estimate]:
    lines = (resources.files(__package__) / "table1.csv").read_text().splitlines()
    return {
        (row["suite"], row["input"] == "pixels", row["dataset"], row["method"]): Estimate(
            float(row["mean"]),
            float(row["standard_error"]),
            seeds=0,  # the table does not count them
        )
        for row in csv.DictReader(line for line in lines if not line.startswith("#"))
    }


def score(suite: Suite, pixels: bool, dataset: str, method: str) -> Estimate:
    return _table()[suite.name, pixels, dataset, method]


@cache
def datasets(suite: Suite) -> list[str]:
    """In the order of Table 1."""
    return list(dict.fromkeys(name for each, _, name, _ in _table() if each == suite.name and name != AVERAGE))


def dataset_of(config: RunConfig) -> str | None:
    """Table 1's name for the run's data, if `data fetch` made it."""
    source = config.data.source
    name = str(source.details.get("dataset")).removesuffix("-v0").removesuffix("-play")
    return name if not source.self_collected and name in datasets(suite_of(config)) else None


def departure(config: RunConfig, steps: int, tasks: tuple[str, ...]) -> str | None:
    """The first way in which a run, scored on `tasks` after `steps`, is not one of Table 1's."""
    source, suite = config.data.source, suite_of(config)
    if source.self_collected:
        return "the data is self-collected"
    if config.rewards or config.env not in (None, source.domain):
        return "it is scored on other rewards or in another environment"
    if dataset_of(config) is None or source.domain not in DOMAINS:
        return "the data is not one of the paper's, from `data fetch`"
    if config.method not in METHODS:
        return f"Table 1 has no {config.method}"
    if (episodes := config.settings.get("episodes") or source.details.get("episodes")) != _EPISODES[suite]:
        return f"it trains on {episodes} episodes, not {_EPISODES[suite]}"
    if suite == DMC and not source.details.get("replayed"):
        return "the episodes were not replayed"
    rendered_by_us = "source_hash" in source.details
    if config.pixels and (config.data.frame_shape != _FRAME or (suite == OGBENCH and rendered_by_us)):
        return "the frames are not the paper's"
    if config.preset != "paper":
        return f"the preset is {config.preset}, not paper"
    if set(tasks) != set(DOMAINS[source.domain].tasks):
        return "it is not scored on all of the domain's tasks"
    settings = config.settings | {"steps": steps}
    for key, allowed in _allowed(config.method, source.domain, config.pixels).items():
        if key in settings and settings[key] not in allowed:
            return f"{key} is {settings[key]}, not {' or '.join(map(str, allowed))}"
    return None


@cache
def _allowed(method: str, domain: str, pixels: bool) -> dict[str, tuple[Any, ...]]:
    situation = Situation("paper", domain, DOMAINS[domain].suite == "ogbench", pixels)
    preset = method_class(method).resolve(situation, {}).model_dump(mode="json", exclude={*INCIDENTAL, "episodes"})
    return {key: (value,) for key, value in preset.items()} | grid(method, situation)


def grid(method: str, situation: Situation) -> dict[str, tuple[float, ...]]:
    """The values that the authors' launch settings sweep."""
    by_suite, rates = situation.by_suite, {"task_learning_rate": (1e-4, 1e-5)}
    if method in ("hilp", "icvf"):
        return rates | {"random_goal_probability": by_suite((0.2, 0.375, 0.5), (0.375, 0.5), (0.375, 0.5))}
    light = (0.001, 0.01, 0.1), (0.001, 0.01), (0.1, 1) if method == "rldp" and situation.pixels else (0.01, 0.1)
    weights: dict[str, tuple[tuple[float, ...], ...]] = {
        "td-jepa": ((0.01, 0.1, 1), (0.1, 1), (1, 10)),
        "fb": ((0.1, 1, 10), (100, 1000), (100, 1000)),
        "laplacian": ((0, 0.1, 1), (0, 1), (0, 1)),
        "rldp": light,
        "byol": light,
        "byol-gamma": light,
    }
    return rates | {"ortho_weight": by_suite(*weights[method])}
