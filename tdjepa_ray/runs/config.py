"""`config.json`: all that a run was made from, resolved."""

from typing import Any, Literal

import numpy as np
import pydantic

from tdjepa_ray.config.settings import Settings
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.manifest import Frozen, Origin
from tdjepa_ray.domains import Domain, domain
from tdjepa_ray.methods import method_class
from tdjepa_ray.versions import check_format_version

FORMAT_VERSION = 1


class DataFacts(Frozen):
    """What a run remembers of its dataset."""

    location: str
    content_hash: str
    source: Origin
    observation_size: int
    action_low: list[float]
    action_high: list[float]

    @classmethod
    def of(cls, dataset: Dataset) -> "DataFacts":
        manifest = dataset.manifest
        return cls(
            location=str(dataset.folder),
            content_hash=manifest.content_hash,
            source=manifest.source,
            observation_size=manifest.columns["observation"].shape[0],
            action_low=manifest.action_low,
            action_high=manifest.action_high,
        )

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    def to_unit_range(self, action: np.ndarray) -> np.ndarray:
        """From the data's units to [-1, 1]. An entry that never varies becomes 0."""
        centre, radius = self._action_box()
        return np.clip((action - centre) / np.where(radius > 0, radius, 1), -1, 1).astype(np.float32)

    def to_data_units(self, action: np.ndarray) -> np.ndarray:
        centre, radius = self._action_box()
        return (centre + radius * action).astype(np.float32)

    def _action_box(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.array(self.action_low), np.array(self.action_high)
        return (low + high) / 2, (high - low) / 2


class RunConfig(Frozen):
    format: Literal["tdjepa-run"] = "tdjepa-run"
    version: int = FORMAT_VERSION
    method: str
    preset: str
    settings: dict[str, Any]
    tasks: list[str] | None  # those that were named; otherwise all of the domain's
    data: DataFacts
    versions: dict[str, str]

    @pydantic.field_validator("version")
    @classmethod
    def _readable(cls, version: int) -> int:
        return check_format_version(version, FORMAT_VERSION)

    def typed_settings(self) -> Settings:
        return method_class(self.method).settings_class.checked(self.settings)

    @property
    def domain(self) -> Domain | None:
        return None if self.data.source.domain is None else domain(self.data.source.domain)
