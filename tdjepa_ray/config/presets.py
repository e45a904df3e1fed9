"""The shared values of each preset. What is particular to a method lies beside that method."""

from dataclasses import dataclass
from typing import Any

from tdjepa_ray.config.traits import Traits
from tdjepa_ray.errors import unknown

PRESETS = ("small", "fast", "paper")


@dataclass(frozen=True)
class Situation:
    """All that a default may depend on. Only `paper` goes by the domain, and gives an unknown one DMC's values."""

    preset: str = "small"
    domain: str | None = None
    ogbench: bool = False
    pixels: bool = False
    data: Traits | None = None  # if it is at hand

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise unknown("preset", self.preset, PRESETS)

    @property
    def paper(self) -> bool:
        return self.preset == "paper"

    @property
    def fast(self) -> bool:
        return self.preset == "fast"

    @property
    def narrow(self) -> bool:
        return self.data is not None and self.data.narrow

    def by_suite[T](self, dmc: T, navigation: T, manipulation: T) -> T:
        """Outside `paper`, narrow data gets the value that the paper has for its narrowest."""
        if not self.paper:
            return manipulation if self.narrow else dmc
        if not self.ogbench:
            return dmc
        return navigation if str(self.domain).startswith("antmaze") else manipulation


def preset_values(situation: Situation) -> dict[str, Any]:
    """A value for every shared setting that has no default. Each method takes those that it has."""
    values = {"pixels": situation.pixels, "held_out": 0.0 if situation.domain else 0.05}
    if situation.paper:
        return values | _paper(situation)
    usual, from_pixels = (_FAST, _FAST_PIXELS) if situation.fast else (_SMALL, _SMALL_PIXELS)
    return values | usual | _from_data(situation) | (from_pixels if situation.pixels else {})


def _from_data(situation: Situation) -> dict[str, Any]:
    if (data := situation.data) is None:
        return {}
    values = {"discount": data.discount} | (_NARROW if data.narrow else {"bc_weight": data.gentle_pull})
    values |= {"constant_z_probability": 0.25} if data.terminal else {}
    return (
        values if situation.fast or situation.pixels else values | dict.fromkeys(("steps", "decay_steps"), data.steps)
    )


def _paper(situation: Situation) -> dict[str, Any]:
    values = _PAPER_DMC | (_PAPER_OGBENCH if situation.ogbench else {})
    values["bc_weight"] = situation.by_suite(0.0, 0.3, 3.0)
    if situation.pixels:
        values |= {"state_depth": 0, "state_size": 256}
        values |= {} if situation.ogbench else {"steps": 2_000_000, "batch_size": 512}
    if situation.domain == "pointmass":
        values["discount"] = 0.99
        values["actor_learning_rate"] = None if situation.pixels else 1e-6
    return values


_PAPER_DMC: dict[str, Any] = {
    "steps": 3_000_000,
    "eval_every": 250_000,
    "checkpoint_every": 250_000,
    "log_every": 10_000,
    "eval_episodes": 10,
    "batch_size": 1024,
    "discount": 0.98,
    "target_rate": 0.001,
    "learning_rate": 1e-4,
    "task_learning_rate": 1e-4,
    "flow_learning_rate": 3e-4,
    "standardise": False,
    "state_size": 256,
    "state_width": 256,
    "state_depth": 0,
    "task_size": 50,
    "task_width": 256,
    "task_depth": 2,
    "successor_width": 1024,
    "successor_depth": 1,
    "actor": "gaussian",
    "actor_input": "state_head",
    "actor_width": 1024,
    "actor_depth": 1,
    "flow_width": 512,
    "flow_depth": 4,
}

_PAPER_OGBENCH: dict[str, Any] = {
    "steps": 1_000_000,
    "batch_size": 256,
    "discount": 0.99,
    "target_rate": 0.005,
    "state_size": 50,
    "state_width": 512,
    "state_depth": 4,
    "task_width": 512,
    "task_depth": 4,
    "successor_width": 512,
    "successor_depth": 2,
    "actor": "flow",
    "actor_input": "trunk",
    "actor_width": 512,
    "actor_depth": 2,
}

_SMALL: dict[str, Any] = _PAPER_DMC | {
    "steps": 7000,
    "eval_every": 1000,
    "checkpoint_every": 1000,
    "log_every": 100,
    "eval_episodes": 10,
    "batch_size": 256,
    "discount": 0.99,
    "target_rate": 0.04,
    "learning_rate": 3e-3,
    "task_learning_rate": 3e-3,
    "actor_learning_rate": None,
    "flow_learning_rate": 3e-3,
    "decay_steps": 7000,
    "adam_beta2": 0.99,
    "bc_weight": 0.0,
    "saturation_weight": 0.03,
    "standardise": True,
    "state_size": 32,
    "state_width": 128,
    "state_depth": 0,
    "task_size": 32,
    "task_width": 128,
    "task_depth": 2,
    "successor_width": 128,
    "successor_depth": 1,
    "actor_width": 128,
    "actor_depth": 1,
    "flow_width": 128,
    "flow_depth": 3,
    "window_reuse": 1.0,
}

_SMALL_PIXELS: dict[str, Any] = {
    # In software, one episode's frames take from ten seconds to minutes.
    "eval_every": 7000,
    "eval_episodes": 2,
    "batch_size": 128,
    "inference_samples": 5000,
    "learning_rate": 1e-3,
    "task_learning_rate": 1e-3,
    "trunk_channels": 16,
    "trunk_depth": 3,
    "trunk_halvings": 2,
    "trunk_size": 64,
}

_FAST: dict[str, Any] = _PAPER_DMC | {
    "steps": 100_000,
    "decay_steps": 100_000,
    "eval_every": 20_000,
    "checkpoint_every": 20_000,
    "log_every": 2000,
    "target_rate": 0.01,
    "learning_rate": 5e-4,
    "bc_weight": 0.0,
    "saturation_weight": 0.01,
    "standardise": True,
    "successor_width": 512,
    "actor_width": 512,
}

_NARROW: dict[str, Any] = {"actor": "flow", "actor_input": "trunk", "bc_weight": 3.0, "batch_size": 256}

_FAST_PIXELS: dict[str, Any] = {"batch_size": 256, "eval_episodes": 4}
