"""What each trial of a sweep reserves, and how many fit on the cluster at once."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import ray
import torch

from tdjepa_ray.errors import UserError
from tdjepa_ray.jobs import Request, Resources
from tdjepa_ray.runtime.cluster.address import has_cluster
from tdjepa_ray.runtime.cluster.connection import connect, get
from tdjepa_ray.runtime.cluster.nodes import NodeKind, Nodes, count_fitting, possible_nodes
from tdjepa_ray.runtime.cluster.placement import EVALUATOR_CPUS, Roles, learner_bundle, reserve, with_rendering
from tdjepa_ray.runtime.cluster.private_cluster import usable_cpus
from tdjepa_ray.runtime.learners.shared_learner import MOST_SLOTS


@dataclass(frozen=True)
class TrialCapacity:
    bundles: Roles  # of one trial
    count: int
    sharing: int = 1  # trials on one learner

    @property
    def gpus(self) -> float:
        return sum(bundle.get("GPU", 0) for bundle in self.bundles.flat())

    @property
    def threads(self) -> float:
        return sum(bundle["CPU"] for bundle in self.bundles.learners)

    def described(self) -> dict[str, float]:
        actors = {role: len(bundles) for role, bundles in self.bundles._asdict().items()}
        return actors | {
            "cpus": sum(each["CPU"] for each in self.bundles.flat()),
            "gpus": self.gpus,
            "at_once": self.count,
        }


def plan_capacity(
    resources: Resources, evaluates: bool, online: bool, pixels: bool, nodes: Nodes | None = None
) -> TrialCapacity:
    """On CPUs a learner has one thread, since trials side by side use cores best, and its helpers share that core."""
    nodes, asked = nodes or possible_nodes(), resources.request
    learner = learner_bundle(Request(asked.cpus or 1, asked.gpus, asked.learners), nodes)
    if resources.trials_per_learner > 1 and asked.learners > 1:
        raise UserError(
            "Trials cannot both share a learner and have several. Leave out trials_per_learner or learners."
        )
    if resources.trials_per_learner > MOST_SLOTS:
        raise UserError(f"trials_per_learner is {resources.trials_per_learner}, and may be at most {MOST_SLOTS}.")
    learner["GPU"] = math.floor(1e3 * learner["GPU"] / resources.trials_per_learner) / 1e3

    def helpers(count: int | None, usual: int) -> list[dict[str, float]]:
        return [{"CPU": EVALUATOR_CPUS if count or learner["GPU"] else 0}] * (count or usual)

    evaluators = helpers(resources.evaluators, 2 if learner["GPU"] else 1) * evaluates
    roles = Roles([learner] * asked.learners, evaluators, helpers(asked.workers, 1) * online)
    roles = with_rendering(roles) if pixels else roles
    if not (fitting := count_fitting(roles.flat(), nodes)):
        needs, has = TrialCapacity(roles, 0).described(), sum(node.cpus * node.count for node in nodes)
        raise UserError(f"A trial needs {needs['cpus']:g} CPUs, and the cluster has {has:g}. Ask for fewer actors.")
    return TrialCapacity(roles, min(fitting, resources.concurrent or fitting), resources.trials_per_learner)


@contextmanager
def dry_run_nodes(
    resources: Resources, address: str | None, cpus: int | None, gpus: int | None
) -> Iterator[tuple[Nodes, bool]]:
    """The nodes that a sweep would have, and whether they are real. No cluster is started to look at this machine."""
    asked, sharing = resources.request, resources.trials_per_learner
    if not (cpus or gpus):
        with ExitStack() as stack:
            nodes = [NodeKind(usable_cpus(), torch.cuda.device_count(), 1)]
            if has_cluster(address):
                stack.enter_context(connect(address))
                nodes = possible_nodes()
            if not asked.gpus or any(node.gpus for node in nodes):
                yield nodes, True
                return
    if gpus is None and asked.gpus:
        gpus = math.ceil(asked.learners * (resources.concurrent or 1) / sharing)
    each = (asked.cpus or 1) + EVALUATOR_CPUS * ((resources.evaluators or 2) + (asked.workers or 1))
    if gpus:  # a node for each, since shares of two GPUs do not add up to one
        yield [NodeKind(cpus / gpus if cpus else math.ceil(sharing * each), 1, gpus)], False
    else:
        yield [NodeKind(cpus or 0, 0, 1)], False


def gpu_memory() -> int:
    """The bytes of one of the cluster's GPUs."""
    if not ray.is_initialized():
        return _gpu_memory()
    with reserve([{"CPU": 0, "GPU": 0.01}]) as [place]:
        return get(ray.remote(_gpu_memory).options(**place).remote())


def _gpu_memory() -> int:
    return torch.cuda.get_device_properties(0).total_memory
