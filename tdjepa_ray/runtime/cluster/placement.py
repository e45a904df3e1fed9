"""Deciding what each actor reserves, and refusing what the cluster cannot give rather than waiting for it."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import ray
from ray.util.placement_group import PlacementGroup, placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.jobs import Request
from tdjepa_ray.runtime.cluster.nodes import Nodes, can_grow, count_fitting, possible_nodes

logger = logging.getLogger(__name__)
Bundle = dict[str, float]
Options = dict[str, Any]  # for an actor's `.options`

PATIENCE_SECONDS = 20.0
NODE_PATIENCE_SECONDS = 1800.0  # for a node to start, or to come back
_MOST_DEFAULT_THREADS = 4
EVALUATOR_CPUS = 0.5
GPU_BESIDE_RENDERING, _RENDERING_GPUS = 0.75, 1 / 32


class Roles(NamedTuple):
    """A bundle, or a place, for each actor of a run."""

    learners: list[dict[str, Any]]
    evaluators: list[dict[str, Any]]
    workers: list[dict[str, Any]]

    def flat(self) -> list[dict[str, Any]]:
        return [each for role in self for each in role]

    def holding(self, places: Sequence[Options]) -> Roles:
        """`places`, which follow the order of `flat`, by role."""
        rest = iter(places)
        return Roles(*([next(rest) for _ in role] for role in self))


def cluster_cpus() -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 0)))


def free_gpus() -> float:
    return ray.available_resources().get("GPU", 0)


def learner_bundle(request: Request, nodes: Nodes | None = None) -> Bundle:
    """A GPU if there is one. On a CPU, half of the largest node up to four cores, which leaves room to evaluate."""
    nodes = nodes or possible_nodes()
    most_gpus = int(max(node.gpus for node in nodes))
    gpus = min(most_gpus, 1) if request.gpus is None else request.gpus
    if gpus > most_gpus:
        raise UserError(f"--gpus {gpus} is more than the cluster's {most_gpus} GPUs. Use --gpus {min(most_gpus, 1)}.")
    if gpus > 1:
        raise UserError(f"--gpus {gpus} is more than the one GPU that a learner can use. Use --learners {gpus}.")
    most_cpus = int(max(node.cpus for node in nodes if node.gpus >= gpus))
    cpus = request.cpus or (1 if gpus else max(1, min(most_cpus // (2 * request.learners), _MOST_DEFAULT_THREADS)))
    if cpus > most_cpus:
        raise UserError(
            f"--cpus {cpus} is more than the {most_cpus} CPUs of the cluster's largest node. Ask for fewer."
        )
    bundle: Bundle = {"CPU": cpus, "GPU": gpus}
    if (fitting := count_fitting([bundle], nodes)) < request.learners:
        raise UserError(f"--learners {request.learners} is more than the {fitting} that the cluster has room for.")
    return bundle


def evaluator_bundles(wanted: int, taken: float = 0) -> list[Bundle]:
    """Up to one evaluator per CPU that is free once `taken` are gone. If none is, one shares the learner's."""
    spare = _free_cpus() - taken
    if spare < EVALUATOR_CPUS:
        return [{"CPU": 0}] * min(wanted, 1)
    return [{"CPU": EVALUATOR_CPUS}] * min(wanted, math.ceil(spare))


def run_bundles(request: Request, evaluators: int, workers: int, pixels: bool) -> Roles:
    """Rollout workers take what an evaluator does, as far as CPUs are free. The rest share them."""
    learner = learner_bundle(request)
    taken = learner["CPU"] * request.learners
    scoring = evaluator_bundles(evaluators, taken + EVALUATOR_CPUS * workers)
    own = int((_free_cpus() - taken - sum(each["CPU"] for each in scoring)) / EVALUATOR_CPUS)
    roles = Roles([learner] * request.learners, scoring, [{"CPU": EVALUATOR_CPUS * (k < own)} for k in range(workers)])
    return with_rendering(roles) if pixels else roles


def with_rendering(roles: Roles) -> Roles:
    """Evaluators and workers render on slivers of the first learner's GPU, as many as fit."""
    first, *others = roles.learners
    if not (first["GPU"] and (roles.evaluators or roles.workers)):
        return roles
    helpers, share = [*roles.workers, *roles.evaluators], first["GPU"]
    # Of a shared GPU they take less, so that what they leave free is too little for one more learner.
    slivers = [each | {"GPU": max(1e-4, round(each["GPU"] * share**2, 4))} for each in on_gpu_slivers(helpers)]
    slivers += helpers[len(slivers) : len(roles.workers) + bool(roles.evaluators)]
    beside = first | {"GPU": round(share - (1 - GPU_BESIDE_RENDERING) * share**2, 4)}
    return Roles([beside, *others], slivers[len(roles.workers) :], slivers[: len(roles.workers)])


def on_gpu_slivers(bundles: list[Bundle]) -> list[Bundle]:
    """The same evaluators, each with a sliver of a GPU to render on. They fit beside `GPU_BESIDE_RENDERING`."""
    return [
        bundle | {"GPU": _RENDERING_GPUS} for bundle in bundles[: round((1 - GPU_BESIDE_RENDERING) / _RENDERING_GPUS)]
    ]


def keep_to_own_gpu() -> None:
    """For an actor that renders. Ray leaves all GPUs visible to one that reserved none, and each takes the first."""
    if not ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def held(bundles: Sequence[Bundle]) -> list[Bundle]:
    """As a placement group takes them: without zeros."""
    return [{name: amount for name, amount in each.items() if amount} for each in bundles if any(each.values())]


def places_in(group: PlacementGroup | None, bundles: Sequence[Bundle], home: int = 0) -> list[Options]:
    """For a group whose first bundles are the `held` ones. An actor that reserves nothing joins the bundle `home`."""
    places, index = [], 0
    for bundle in bundles:
        place: Options = {"num_cpus": bundle["CPU"], "num_gpus": bundle.get("GPU", 0)}
        if group:
            place["scheduling_strategy"] = PlacementGroupSchedulingStrategy(
                group, index if any(bundle.values()) else home
            )
        places.append(place)
        index += any(bundle.values())
    return places


@contextmanager
def reserve(bundles: Sequence[Bundle], nodes: dict[str, str] | None = None) -> Iterator[list[Options]]:
    """Hold the bundles in one placement group, so that a restarted actor finds its place still free.

    `nodes` is a label selector for those that see a local path.
    """
    if not held(bundles):
        yield places_in(None, bundles)
        return
    group = placement_group(held(bundles), bundle_label_selector=[nodes] * len(held(bundles)) if nodes else None)
    try:
        patience = PATIENCE_SECONDS
        if not (ready := group.wait(patience)) and can_grow() and not nodes:
            logger.info("Waiting for the cluster to start nodes.")
            ready = group.wait(patience := NODE_PATIENCE_SECONDS)
        if not ready:
            free = ray.available_resources()
            shortage = " and ".join(
                f"{needed:g} {name}s (free now: {free.get(name, 0):g})"
                for name in ("CPU", "GPU")
                if (needed := sum(bundle.get(name, 0) for bundle in bundles))
            )
            fix = "Stop other work on it."
            if nodes and sum(kind.count for kind in possible_nodes()) > 1:
                fix = "Only nodes that see the local input can read it: put that on S3 or a shared disk."
            raise UserError(f"The cluster did not free {shortage} within {patience:g} s. {fix}")
        yield places_in(group, bundles)
    finally:
        remove_placement_group(group)


def await_resources(place: Options) -> None:
    """After a node's death, Ray looks for room elsewhere, and an actor would wait for that in silence and for ever."""
    if "scheduling_strategy" not in place:
        return
    group, began, told = place["scheduling_strategy"].placement_group, time.monotonic(), False
    while placement_group_table(group)["state"] in ("PENDING", "PREPARED", "RESCHEDULING"):
        waited = time.monotonic() - began
        if waited > NODE_PATIENCE_SECONDS:
            raise TdjepaError("A node is gone, and no other has room. Add one, and run the same command to continue.")
        if waited > PATIENCE_SECONDS and not told:
            logger.warning("A node is gone. Waiting up to %g minutes for room.", NODE_PATIENCE_SECONDS / 60)
            told = True
        time.sleep(0.5)


def _free_cpus() -> float:
    """Those of nodes that the autoscaler may still start count as free."""
    unstarted = sum(node.cpus * node.count for node in possible_nodes()) - ray.cluster_resources().get("CPU", 0)
    return ray.available_resources().get("CPU", 0) + unstarted
