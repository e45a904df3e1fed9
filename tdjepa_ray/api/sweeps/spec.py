"""A trial's specification, and what tells it from every other."""

import hashlib
import json
import re
from collections import defaultdict
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from tdjepa_ray.api.configuring import situation_of
from tdjepa_ray.config.settings import FREE_ON_RESUME
from tdjepa_ray.jobs import Asha
from tdjepa_ray.methods import FINETUNE, method_class, own
from tdjepa_ray.policy.prompting.rewards import Reward
from tdjepa_ray.runs.run import Run
from tdjepa_ray.sweeps.document import Node
from tdjepa_ray.sweeps.grids import GridPoint, taken_from
from tdjepa_ray.sweeps.inputs import Input
from tdjepa_ray.training.traits import traits_of


@dataclass(frozen=True)
class Spec:
    """A trial, as the file describes it."""

    data: Input
    pixels: bool
    method: str  # of a fine-tuning trial: the method that it starts from
    preset: str
    point: GridPoint
    seed: int
    tasks: tuple[str, ...]
    rewards: tuple[Reward, ...]
    env: str | None
    asha: Asha | None
    node: Node
    keys: dict[str, Node]  # of its part of the file
    records_video: bool  # only a point's first seed does
    finetunes: bool = False
    start: Run | None = None  # otherwise, fine-tuning starts from the best trial of its dataset, input and method
    apart: str = ""  # how it is scored, where the file scores the same trials in several ways
    later: bool = False  # that way is not the first. The first keeps its name, so that adding a way only adds trials.

    @property
    def task(self) -> str | None:
        learns_one = self.finetunes or method_class(self.method).needs_reward
        return [*self.tasks, *(reward.name for reward in self.rewards)][0] if learns_one else None

    @property
    def comparison_group(self) -> tuple[str, bool, str, str | None, bool, str]:
        """Those that share this compete for one cell of the table."""
        return self.data.name, self.pixels, self.method, self.task, self.finetunes, self.apart

    @property
    def scoring(self) -> str:
        """Its tasks and its environment, as far as they were named."""
        named = [] if self.task else sorted([*self.tasks, *(reward.name for reward in self.rewards)])
        return ", ".join([*named, *([f"in {self.env}"] if self.env else [])])

    @property
    def explicit(self) -> dict[str, Any]:
        own = {"seed": self.seed} | ({} if self.finetunes else {"pixels": self.pixels})
        return self._equalised() | own | ({} if self.records_video else {"clip": False})

    def _equalised(self) -> dict[str, Any]:
        """`equal` goes by the defaults for this data. The name does not, since the data may not exist yet."""
        point, situation = self.point, situation_of(self.preset, self.data.domain, self.pixels)
        if not (point.like and self.data.dataset) or situation.paper:
            return point.values
        given = {key: point.values[key] for key in point.given}
        return given | taken_from(point.like, self.method, replace(situation, data=traits_of(self.data.dataset)), given)

    def blamed(self) -> AbstractContextManager[None]:
        """For mistakes that only the data shows."""
        options = {key: self.keys[key] for key in ("pixels", "env") if key in self.keys}
        return self.node.blamed(self.point.given | options)

    @cached_property
    def name(self) -> str:
        """It depends on all that decides what is learned. More steps continue the same folder."""
        values = {k: v for k, v in self.point.values.items() if k not in FREE_ON_RESUME or k in self.point.swept}
        identity = [*self.comparison_group[:5], self.preset, values, self.seed, self.start and self.start.name]
        identity += [self.apart] * self.later
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
        kind = [FINETUNE] * self.finetunes + ["pixels"] * (self.pixels and not self.data.name.endswith("-pixels"))
        words = [
            self.data.name,
            *kind,
            own.short_name(self.method),
            *filter(None, [self.task]),
            f"seed{self.seed}",
            digest,
        ]
        return "_".join(re.sub(r"[^A-Za-z0-9-]+", "-", word).strip("-")[:48] for word in words)


def rewards_apart(specs: list[Spec]) -> list[Spec]:
    """Different rewards of one name get their file's name before it."""
    sources: dict[str, dict[str, str]] = defaultdict(dict)
    for reward in (reward for spec in specs for reward in spec.rewards):
        sources[reward.name].setdefault(reward.digest, reward.source)

    def renamed(reward: Reward) -> Reward:
        stems = {digest: PurePosixPath(source).stem for digest, source in sources[reward.name].items()}
        if len(stems) == 1 or not reward.digest:
            return reward
        mark = stems[reward.digest] if len(set(stems.values())) == len(stems) else reward.digest[:8]
        return replace(reward, name=f"{mark}.{reward.name}")

    return [replace(spec, rewards=tuple(map(renamed, spec.rewards))) if spec.rewards else spec for spec in specs]


def scored_apart(specs: list[Spec]) -> list[Spec]:
    """Trials of a group with other tasks or another environment stay apart, and their dataset has a row for each."""
    ways: dict[tuple, dict[str, None]] = defaultdict(dict)
    for spec in specs:
        ways[spec.comparison_group][spec.scoring] = None
    divided = {group[0] for group, found in ways.items() if len(found) > 1}
    return [
        replace(spec, apart=spec.scoring, later=spec.scoring != next(iter(ways[spec.comparison_group])))
        if spec.data.name in divided
        else spec
        for spec in specs
    ]
