"""BYOL-γ*: BYOL* that predicts a state a geometric number of steps ahead."""

from typing import Any

from pydantic import Field
from torch import Tensor

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.config.settings import Discount, RegularisedSettings
from tdjepa_ray.methods.agent import Batch, Source
from tdjepa_ray.methods.byol import Byol
from tdjepa_ray.methods.zero_shot import Step


class ByolGammaSettings(RegularisedSettings):
    future_discount: Discount = Field(description="β, for the distance to the predicted state")


class ByolGamma(Byol):
    settings_class = ByolGammaSettings

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        return super().defaults(situation) | {"future_discount": situation.by_suite(0.98, 0.99, 0.99)}

    def draw(self, source: Source, rows: Tensor) -> Batch:
        future = source.future(rows, self.numbers.future_discount)
        return super().draw(source, rows) | {"future_observation": source.observation(future)}

    def predicted_state(self, step: Step) -> Tensor:
        return self.see(step.batch["future_observation"])
