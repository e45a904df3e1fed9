"""TD-JEPA, with task features that must also change slowly along a trajectory."""

from tdjepa_ray.config.settings import Weight
from tdjepa_ray.methods.agent import Term
from tdjepa_ray.methods.losses import squared_distance
from tdjepa_ray.methods.td_jepa import TdJepa, TdJepaSettings
from tdjepa_ray.methods.zero_shot import Step


class MySettings(TdJepaSettings):
    slowness_weight: Weight = 1.0


class MyJepa(TdJepa):
    settings_class = MySettings

    def terms(self, step: Step) -> dict[str, Term]:
        slowness = squared_distance(step.task, step.next_task)
        return super().terms(step) | {"slowness": Term(slowness, self.numbers.slowness_weight)}
