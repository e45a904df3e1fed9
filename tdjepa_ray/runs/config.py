"""`config.json`: all that a run was made from, resolved."""

import json
from functools import lru_cache
from typing import Annotated, Any, Literal

import pydantic

from tdjepa_ray.config.settings import Settings
from tdjepa_ray.datasets.actions import Bounds, Levels, unit_levels
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.manifest import DomainName, Frozen, Origin
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import FINETUNE, method_class, own
from tdjepa_ray.methods.choices import ActionShape, Choices
from tdjepa_ray.methods.finetune import FinetuneSettings
from tdjepa_ray.versions import readable_up_to

FORMAT_VERSION = 1


class DataFacts(Frozen):
    """What a run remembers of its dataset."""

    location: str
    content_hash: str
    source: Origin
    observation_size: int  # 0: the data has only frames
    frame_shape: tuple[int, int] | None = None
    action_low: list[float]
    action_high: list[float]
    action_levels: Levels = pydantic.Field(default_factory=list)

    @classmethod
    def of(cls, dataset: Dataset) -> DataFacts:
        manifest = dataset.manifest
        shapes = {name: column.shape for name, column in manifest.columns.items()}
        return cls(
            location=str(dataset.folder),
            content_hash=manifest.content_hash,
            source=manifest.source,
            observation_size=shapes.get("observation", (0,))[0],
            frame_shape=shapes["pixels"][:2] if "pixels" in shapes else None,
            action_low=manifest.action_low,
            action_high=manifest.action_high,
            action_levels=manifest.action_levels,
        )

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    @property
    def action_bounds(self) -> Bounds:
        return self.action_low, self.action_high

    def names(self, column: str) -> list[str]:
        """Of the entries of `observation` or `action`: as they were imported, or else such as action[0]."""
        return self.source.names(column, self.action_size if column == "action" else self.observation_size)


class Start(Frozen):
    """The weights that a fine-tuning run started from."""

    run: str
    method: str
    step: int
    sha256: str


class RunConfig(Frozen):
    format: Literal["tdjepa-run"] = "tdjepa-run"
    version: Annotated[int, readable_up_to(FORMAT_VERSION)] = FORMAT_VERSION
    method: str
    preset: str
    settings: dict[str, Any]  # as stored, so that a report needs no method's code. All else reads `typed_settings`.
    tasks: list[str] | None  # those that were named; otherwise all of the domain's
    rewards: dict[str, str] = pydantic.Field(default_factory=dict)  # the source of each that is the user's own
    env: DomainName | None = None  # where it is evaluated, if not in the data's domain
    data: DataFacts
    start: Start | None = None
    method_digest: str = ""  # of a plug-in's code
    reward_digests: dict[str, str] = pydantic.Field(default_factory=dict)  # of the code of each that is a function
    versions: dict[str, str]

    def __getstate__(self) -> dict[Any, Any]:
        """The user's own method travels to workers with the configuration that names it."""
        return super().__getstate__() | {"own_method": own.KNOWN.get(self.method)}

    def typed_settings(self) -> Settings:
        return _validated(method_class(self.method).settings_class, json.dumps(self.settings))

    def finetune_settings(self) -> FinetuneSettings:
        settings = self.typed_settings()
        assert isinstance(settings, FinetuneSettings)
        return settings

    def with_settings(self, **changes: Any) -> RunConfig:
        """The values are given as they are to be stored."""
        return self.model_copy(update={"settings": self.settings | changes})

    def inferring(self, inference: str | None) -> RunConfig:
        """With another value of that setting, which only matters once the weights are there."""
        if inference is None:
            return self
        if method_class(self.method).needs_reward:
            raise UserError(f"{self.method} is not zero-shot, so it infers no z. Leave out --inference.")
        return self.with_settings(inference=inference)

    @property
    def pixels(self) -> bool:
        return self.settings.get("pixels", False)

    @property
    def online(self) -> bool:
        return self.method == FINETUNE and self.finetune_settings().mode == "online"

    @property
    def network_sizes(self) -> tuple[int | tuple[int, int], ActionShape]:
        """An agent's observation and action."""
        data = self.data
        actions = unit_levels(data.action_levels, data.action_bounds) or data.action_size
        return (self.pixels and data.frame_shape) or data.observation_size, actions

    @property
    def stored_action_size(self) -> int:
        """Of an action as a learner keeps it."""
        return Choices(self.network_sizes[1]).size

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """Of what a learner keeps for one row: a frame or a state."""
        shape, _ = self.network_sizes
        return (shape,) if isinstance(shape, int) else (*shape, 3)


@lru_cache(maxsize=1024)
def _validated(kind: type[Settings], stored: str) -> Settings:
    """Once in a process. A cache on the configuration itself would go stale in its copies."""
    return kind.checked(json.loads(stored))
