"""The settings that methods share. A method subclasses one of these classes to add its own."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from tdjepa_ray.errors import UserError, unknown

Width = Annotated[int, Field(ge=2, le=16_384)]
Depth = Annotated[int, Field(ge=0, le=32)]
Size = Annotated[int, Field(ge=2, le=4096)]
Rate = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Discount = Annotated[float, Field(ge=0, lt=1)]
Bytes = Annotated[pydantic.ByteSize, Field(gt=0)]
Horizon = Annotated[int, Field(ge=1, le=100)]

# These do not change what is learned, so a resumed run may change them.
FREE_ON_RESUME = frozenset(
    {"steps", "eval_every", "checkpoint_every", "log_every", "eval_episodes", "inference", "inference_samples"}
    | {"clip", "precision", "compile", "memory", "envs_per_worker", "fragment_steps", "predictor_updates"}
)


class Settings(pydantic.BaseModel):
    """What every method has. Presets supply the fields that have no default here."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    seed: int = Field(0, ge=0, description="decides the initial weights, the batches and the evaluation episodes")
    episodes: int | None = Field(None, ge=1, description="train on the dataset's first episodes only")
    steps: int = Field(ge=1, description="updates in all")
    eval_every: int = Field(ge=0, description="updates between evaluations; 0: never")
    checkpoint_every: int = Field(ge=0, description="updates between checkpoints; 0: only at the start and the end")
    log_every: int = Field(ge=1, description="updates averaged in a line of metrics.jsonl")
    eval_episodes: int = Field(ge=1, le=1000, description="episodes per task in an evaluation")
    inference_samples: int = Field(10_000, ge=1, le=1_000_000, description="labelled states that z is inferred from")
    clip: bool = Field(True, description="record a video when training ends")
    precision: Literal["auto", "bf16", "float32"] = Field("auto", description="of hidden products; auto: bf16 on a GPU")
    compile: bool | None = Field(None, description="compile the loss; none: on a GPU, if the run is long enough")
    memory: Bytes | None = Field(None, description="the most that the data may take, such as 8GB; none: what is free")
    window_reuse: Rate = Field(16.0, description="draws of each transition while a window holds it")
    held_out: float = Field(0.0, ge=0, le=0.5, description="the share of transitions kept from training, up to 20,000")
    predictor_updates: int = Field(3000, ge=1, le=1_000_000, description="of the one-step predictors")

    batch_size: int = Field(ge=2, le=65_536, description="B")
    discount: Discount = Field(description="γ")
    target_rate: float = Field(gt=0, le=1, description="τ, for every target network")
    learning_rate: Rate = Field(description="η")
    decay_steps: int = Field(
        0, ge=0, description="rates fall to a tenth over the second half of these updates; 0: never"
    )
    adam_beta2: Discount = Field(0.999, description="Adam's decay of squared gradients")
    standardise: bool = Field(description="scale observations by the dataset's mean and deviation")

    pixels: bool = Field(False, description="learn from frames, not from states")
    frame_stack: int = Field(3, ge=1, le=16, description="frames in an observation")
    shift: int = Field(2, ge=0, le=32, description="the largest random shift of an observation in training, in pixels")
    trunk_channels: int = Field(32, ge=1, le=512, description="of each convolution of a trunk")
    trunk_depth: int = Field(4, ge=1, le=16, description="convolutions in a trunk")
    trunk_halvings: int = Field(1, ge=0, le=16, description="how many of them, from the first, have stride 2")
    trunk_size: Size = Field(256, description="a trunk's outputs")

    actor: Literal["gaussian", "flow"] = Field(description="Gaussian, or the noise actor with flow matching")
    actor_width: Width = Field(description="w of the actor")
    actor_depth: Depth = Field(description="L of the actor")
    actor_learning_rate: Rate | None = Field(None, description="none: η")
    bc_weight: Weight = Field(description="α, the weight of behaviour cloning")
    saturation_weight: Weight = Field(0.0, description="Q's cost per squared output of the actor, before its tanh")
    noise_scale: Weight = Field(0.2, description="deviation of the Gaussian actor's noise")
    noise_clip: Weight = Field(0.3, description="bound on that noise")
    flow_width: Width = Field(description="w of the velocity field ν")
    flow_depth: Depth = Field(description="L of the velocity field ν")
    flow_steps: int = Field(10, ge=1, le=100, description="Euler steps along ν")
    flow_learning_rate: Rate = Field(description="η_ν")

    @property
    def stack(self) -> int:
        """The frames in an observation: none from states."""
        return self.frame_stack if self.pixels else 0

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Settings from values that a user may have typed: text is converted, and a mistake is a `UserError`."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown("setting", key, cls.model_fields)
        try:
            return cls(**{key: _typed(value) for key, value in values.items()})
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            if not first["loc"]:
                raise UserError(f"These settings do not go together: {reason}.") from None
            key = str(first["loc"][0])
            raise UserError(f"The setting {key}={values.get(key)} is not valid: {reason}.") from None


class SuccessorSettings(Settings):
    """What every method with successor features has."""

    task_size: Size = Field(description="d, the size of ψ and z")
    successor_width: Width = Field(description="w of the successor networks and other predictors")
    successor_depth: Depth = Field(description="L of the successor networks and other predictors")
    ensemble_size: int = Field(2, ge=1, le=16, description="members of each successor network")
    actor_input: Literal["state_head", "trunk"] = Field(description="the actor reads φ, or what φ reads")


class ZeroShotSettings(SuccessorSettings):
    """What every method with a task head has."""

    task_width: Width = Field(description="w of the task head ψ")
    task_depth: Depth = Field(description="L of the task head ψ; 0: linear")
    task_learning_rate: Rate = Field(description="η_ψ")
    goal_z_probability: Probability = Field(0.5, description="p_goal, the share of z taken from states' features")
    linear_z_probability: Probability = Field(0.0, description="the share of z made for random linear rewards")
    constant_z_probability: Probability = Field(0.0, description="the share of z with a reward or a cost for each step")
    whiten_goal_z: bool = Field(False, description="multiply those features by the inverse of their second moment")
    inference: Literal["paper", "weighted"] = Field("paper", description="how z is fitted to a reward")


class StateHeadSettings(Settings):
    """What every method with a state head of its own has."""

    state_encoder: bool = Field(True, description="false: φ is the identity")
    state_size: Size = Field(description="d_φ")
    state_width: Width = Field(description="w of the state head φ")
    state_depth: Depth = Field(description="L of the state head φ; 0: linear")
    state_learning_rate: Rate | None = Field(None, description="of the state head φ; none: η")


class TwoEncoderSettings(StateHeadSettings, ZeroShotSettings):
    """A task head and a state head."""


class OrthonormalSettings(ZeroShotSettings):
    """What every method that regularises its task features has."""

    ortho_weight: Weight = Field(description="λ, the weight of R(ψ)")


class RegularisedSettings(TwoEncoderSettings, OrthonormalSettings):
    """Two encoders and an orthonormal ψ: the usual case."""


def _typed(value: Any) -> Any:
    """Read the spellings that pydantic does not: `none`, and whole numbers such as `3e6`."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if text in ("none", "null"):
        return None
    mantissa, _, exponent = text.partition("e")
    return float(text) if mantissa.replace(".", "", 1).isdecimal() and exponent.isdecimal() else value.strip()
