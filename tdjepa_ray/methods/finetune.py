"""Fast adaptation (§5.4): TD3 from a zero-shot agent's actor, with Q(s, a) = T(φ(s), a, z)ᵀz_Q as its critic."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.config.settings import Rate, StateHeadSettings, SuccessorSettings
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods.actors import add_actor
from tdjepa_ray.methods.single_task import SingleTaskAgent, SingleTaskSettings
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.networks import Head, HeadWithConstant, Successor, TwoStream

_TRUNK, _ENCODER = ("state_trunk",), ("state_trunk", "state_head")
_ALL = (*_ENCODER, "successor", "actor", "velocity")
# What each loads, and what it freezes.
VARIANTS = {
    "full": (_ALL, ()),
    "frozen-encoder": (_ALL, _ENCODER),
    "frozen-trunk": (_ALL, _TRUNK),
    "encoder-only": (_ENCODER, ()),
    "frozen-encoder-only": (_ENCODER, _ENCODER),
    "scratch": ((), ()),
}
_SHAPES = (
    "pixels",
    "frame_stack",
    "standardise",
    "actor",
    "actor_input",
    "state_encoder",
    "state_constant",
    "task_size",
)
_SHAPE_ENDINGS = ("_width", "_depth", "_channels", "_halvings", "trunk_size", "state_size", "ensemble_size")


class FinetuneSettings(SingleTaskSettings, StateHeadSettings, SuccessorSettings):
    mode: Literal["offline", "online"] = Field("offline", description="online: half of each batch is newly collected")
    variant: Literal[*VARIANTS] = Field("full", description="what is loaded, and what is frozen")  # type: ignore[valid-type]
    readout: Literal["paper", "bounded"] = Field("paper", description="‖z_Q‖ is √r_max, or r_max / √d")
    state_constant: bool = Field(False, description="the last entry of φ is 1, as in the ψ that it was")
    warmup_steps: int = Field(5000, ge=1, description="environment steps before the first update")
    updates_per_step: Rate = Field(1.0, description="updates for each environment step after that")
    online_size: int = Field(200_000, ge=1000, description="the latest transitions that the online buffer holds")
    envs_per_worker: int = Field(4, ge=1, le=1024, description="environments that a rollout worker steps together")
    fragment_steps: int = Field(50, ge=1, le=1000, description="steps of each between a worker's deliveries")

    @field_validator("mode", "variant", mode="before")
    @classmethod
    def _forgiving(cls, value: object) -> object:
        return value.lower().replace("_", "-") if isinstance(value, str) else value

    @property
    def shares_head(self) -> bool:
        return self.state_encoder and self.actor_input == "state_head"

    @property
    def trains_encoder(self) -> bool:
        frozen = VARIANTS[self.variant][1]
        return (self.pixels and "state_trunk" not in frozen) or (self.shares_head and "state_head" not in frozen)

    @property
    def environment_steps(self) -> int:
        """In all."""
        return self.warmup_steps + math.ceil(self.steps / self.updates_per_step) if self.mode == "online" else 0


class Finetune(SingleTaskAgent):
    settings_class = FinetuneSettings
    shifts_reward = True

    z: Tensor  # z_r, at the radius √d that T and the actor were trained on
    largest_reward: Tensor  # r_max

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        if situation.paper:
            return {"steps": 500_000, "eval_every": 25_000, "checkpoint_every": 25_000, "log_every": 5000}
        # Q is many times smaller than Tᵀz was, so the cost of saturation shrinks with it.
        values = {"readout": "bounded", "saturation_weight": 0.001, "warmup_steps": 1000}
        return values | {
            "steps": 12_000,
            "decay_steps": 12_000,
            "actor_learning_rate": 5e-4,
            "state_learning_rate": 1e-4,
        }

    @classmethod
    def settings_after(cls, start: ZeroShotAgent, situation: Situation, explicit: Mapping[str, Any]) -> dict[str, Any]:
        """Those of pre-training, then this method's own, then the user's."""
        before = start.settings.model_dump(mode="json")
        if start.shares_encoder:
            before |= {f"state_{size}": before[f"task_{size}"] for size in ("size", "width", "depth")}
            before["state_constant"] = start.learns_constant
        inherited = {key: value for key, value in before.items() if key in FinetuneSettings.model_fields}
        settings = cls.resolve(situation, explicit, inherited).model_dump(mode="json")
        for key, value in inherited.items():
            if settings[key] != value and (key in _SHAPES or key.endswith(_SHAPE_ENDINGS)):
                raise UserError(f"Fine-tuning keeps the networks, so {key} must stay {value}. Leave it out.")
        return settings

    def build(self) -> None:
        s, d, actions = self.settings, self.settings.task_size, self.action_size
        rate = s.state_learning_rate or s.learning_rate
        o = x = self.add_encoders(rate)
        if s.state_encoder and not s.shares_head:
            head, x = self._state_head()
            self.add("state_head", head, rate, target=True)
        successor = Successor(x, actions, d, s.successor_width, s.successor_depth, d, s.ensemble_size)
        self.add("successor", successor, s.learning_rate, target=True)
        self.policy = add_actor(self, o, lambda e: TwoStream(o + e, o + d + e, s.actor_width, s.actor_depth, actions))
        self.register_buffer("z", torch.ones(d))
        self.register_buffer("largest_reward", torch.ones(()))
        for name in self.rates:
            if self._source(name) in VARIANTS[s.variant][1]:
                self.get_submodule(name).requires_grad_(False)

    def new_head(self) -> tuple[nn.Module, int] | None:
        return self._state_head() if self.settings.shares_head else None

    def critic_input(self, h: Tensor, target: bool) -> Tensor:
        return h if self.shared_head else self.through("state_head", h, target)

    def task_vector(self, rows: int) -> Tensor:
        return self.z.expand(rows, -1)

    def q(self, x: Tensor, action: Tensor, frozen: bool = False, target: bool = False) -> Tensor:
        z, successor = self.task_vector(len(x)), self.get_submodule("successor")
        assert isinstance(successor, Successor)
        if target:
            features = self.target["successor"](x, action, z)
        else:
            with torch.set_grad_enabled(torch.is_grad_enabled() and not frozen):
                context = successor.task_context(x, z)
            features = successor.predict(x, action, context, frozen)
        share = self.largest_reward / len(self.z)
        return features @ (self.z * (share if self.settings.readout == "bounded" else share.sqrt()))

    def inheritance(self, start: ZeroShotAgent) -> dict[str, Tensor]:
        """What this agent's variant takes over from `start`, by its own names."""
        loaded = VARIANTS[self.settings.variant][0]
        weights = {name: value for name, value in start.state_dict().items() if name.startswith("see.")}
        for name in self.rates:
            source = self._source(name)
            theirs = source.replace("state_", "task_") if start.shares_encoder else source
            if source in loaded and theirs in start.rates:
                state = start.get_submodule(theirs).state_dict()
                if _shapes(state) != _shapes(self.get_submodule(name).state_dict()):
                    raise UserError(f"This method's {theirs} is not the standard network, so it cannot be fine-tuned.")
                weights |= {f"{name}.{key}": value.clone() for key, value in state.items()}
        return weights

    def begin(self, weights: Mapping[str, Tensor], largest_reward: float) -> None:
        self.load_state_dict(weights, strict=False)
        self.largest_reward.clamp_min_(largest_reward)
        self.align_targets()

    def _state_head(self) -> tuple[nn.Module, int]:
        s = self.settings
        head = HeadWithConstant if s.state_constant else Head
        return head(self.observation_size, s.state_width, s.state_depth, s.state_size), s.state_size

    @staticmethod
    def _source(name: str) -> str:
        """An actor's own encoder starts as a copy of the critic's."""
        return {"actor_trunk": "state_trunk", "actor_head": "state_head"}.get(name, name)


def _shapes(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in state.items()}
