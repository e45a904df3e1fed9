"""Deciding what each actor reserves, and refusing what the cluster cannot give rather than waiting for it."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tdjepa_ray.errors import UserError, check_count

Bundle = dict[str, float]
Options = dict[str, Any]  # for an actor's `.options`

PATIENCE_SECONDS = 20.0
_MOST_DEFAULT_THREADS = 4
_EVALUATOR_CPUS = 0.5
DRAWN_BESIDE, _DRAWING_GPUS = 0.75, 1 / 32


@dataclass(frozen=True)
class Request:
    """What the user asked for the learner. None leaves it to the cluster."""

    cpus: int | None = None
    gpus: int | None = None

    def __post_init__(self) -> None:
        for option, value, least in (("--cpus", self.cpus, 1), ("--gpus", self.gpus, 0)):
            if value is not None:
                check_count(option, value, least)


def cluster_cpus() -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 0)))


def free_gpus() -> float:
    return ray.available_resources().get("GPU", 0)


def learner_bundle(request: Request) -> Bundle:
    """A GPU if there is one. On a CPU, half of the largest node up to four cores, which leaves room to evaluate."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    most_gpus = int(max(node.get("GPU", 0) for node in nodes))
    gpus = min(most_gpus, 1) if request.gpus is None else request.gpus
    if gpus > most_gpus:
        raise UserError(f"--gpus {gpus} is more than the cluster's {most_gpus} GPUs. Use --gpus {min(most_gpus, 1)}.")
    if gpus > 1:
        raise UserError(f"--gpus {gpus} is more than the one GPU that a learner can use. Use --gpus 1.")
    most_cpus = int(max(node.get("CPU", 0) for node in nodes if node.get("GPU", 0) >= gpus))
    cpus = request.cpus or (1 if gpus else max(1, min(most_cpus // 2, _MOST_DEFAULT_THREADS)))
    if cpus > most_cpus:
        raise UserError(
            f"--cpus {cpus} is more than the {most_cpus} CPUs of the cluster's largest node. Ask for fewer."
        )
    return {"CPU": cpus, "GPU": gpus}


def evaluator_bundles(wanted: int, taken: float = 0) -> list[Bundle]:
    """Up to one evaluator per CPU that is free once `taken` are gone. If none is, one shares the learner's."""
    spare = ray.available_resources().get("CPU", 0) - taken
    if spare < _EVALUATOR_CPUS:
        return [{"CPU": 0}] * min(wanted, 1)
    return [{"CPU": _EVALUATOR_CPUS}] * min(wanted, math.ceil(spare))


def drawing(bundles: list[Bundle]) -> list[Bundle]:
    """The same evaluators, each with a sliver of a GPU to draw on. They fit beside a learner's `DRAWN_BESIDE`."""
    return [bundle | {"GPU": _DRAWING_GPUS} for bundle in bundles[: round((1 - DRAWN_BESIDE) / _DRAWING_GPUS)]]


def keep_to_own_gpu() -> None:
    """For an actor that draws. Ray leaves all GPUs visible to one that reserved none, and each would take the first."""
    if not ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@contextmanager
def reserve(bundles: Sequence[Bundle]) -> Iterator[list[Options]]:
    """Hold the bundles in one placement group, so that a restarted actor finds its place still free."""
    held = [k for k, bundle in enumerate(bundles) if any(bundle.values())]
    options: list[Options] = [{"num_cpus": each["CPU"], "num_gpus": each.get("GPU", 0)} for each in bundles]
    if not held:
        yield options
        return
    group = placement_group([{name: amount for name, amount in bundles[k].items() if amount} for k in held])
    try:
        if not group.wait(PATIENCE_SECONDS):
            free = ray.available_resources()
            shortage = " and ".join(
                f"{needed:g} {name}s (free now: {free.get(name, 0):g})"
                for name in ("CPU", "GPU")
                if (needed := sum(bundle.get(name, 0) for bundle in bundles))
            )
            raise UserError(
                f"The cluster did not free {shortage} within {PATIENCE_SECONDS:g} s. Stop other work on it."
            )
        for index, k in enumerate(held):
            options[k]["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, index)
        yield options
    finally:
        remove_placement_group(group)
