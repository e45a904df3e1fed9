"""What the two suites share: both run on MuJoCo, and both are rendered in the same way."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tdjepa_ray.domains.base import Camera, Domain
from tdjepa_ray.domains.rendering.cameras import ProcessCamera

if TYPE_CHECKING:
    from tdjepa_ray.domains.engine import Stage


@dataclass(frozen=True)
class BuiltinDomain(Domain):
    """A domain that any process can find again by its name."""

    @abstractmethod
    def stage(self, for_learning: bool = False) -> Stage:
        """The scene that the camera renders."""

    def camera(self, size: int, for_learning: bool = False) -> Camera:
        return ProcessCamera(self, size, for_learning)
