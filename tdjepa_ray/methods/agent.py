"""What the update step, the checkpoints and the policies know of a method."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn

from tdjepa_ray.config.presets import Situation, preset_values
from tdjepa_ray.config.settings import Settings
from tdjepa_ray.methods.choices import ActionShape, Choices
from tdjepa_ray.networks import Layer, Standardiser, Trunk, shift

Batch = dict[str, Tensor]
Shape = int | tuple[int, int]  # the size of a state, or the height and width of a frame
_OFFSETS, _UNSHIFTED = "_offsets", "_unshifted"


class Source(Protocol):
    """The data and the randomness that a batch is drawn from. A row is an index of a state; all is on the device."""

    def rows(self, count: int) -> Tensor:
        """Uniform over the states that are followed by the agent's `horizon` of steps, or by a terminal state.

        One of several learners gets its share of `count`.
        """

    def partners(self, count: int) -> Tensor:
        """This learner's `count` entries of a permutation of all learners' rows."""

    def ahead(self, rows: Tensor, steps: Tensor) -> Tensor:
        """`steps` on, stopping at the episode's last state."""

    def future(self, rows: Tensor, discount: Tensor) -> Tensor:
        """`ahead` by k ≥ 1, with Pr(k) = (1 − β)·β^(k−1)."""

    def observation(self, rows: Tensor) -> Tensor:
        """A vector for each row, or a uint8 stack of frames [height, width, channels]."""

    def action(self, rows: Tensor) -> Tensor: ...
    def terminated(self, rows: Tensor) -> Tensor: ...
    def reward(self, rows: Tensor) -> Tensor: ...
    def normal(self, *shape: int) -> Tensor: ...
    def uniform(self, *shape: int) -> Tensor: ...
    def permutation(self, count: int) -> Tensor: ...


class Term(NamedTuple):
    """A scalar that is logged as it is, and enters the loss times its weight."""

    value: Tensor
    weight: Tensor | float = 1.0


class Losses(NamedTuple):
    total: Tensor  # one backward pass through this gives every gradient
    metrics: dict[str, Tensor]
    statistics: dict[str, Tensor]  # new values for the agent's buffers, by name


class Numbers(nn.Module):
    """The real-valued settings as tensors on the device, so that compiled code does not depend on their values."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        for name, value in settings:
            if isinstance(value, float):
                self.register_buffer(name, torch.tensor(value), persistent=False)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...


class Target(nn.Module):
    """A slowly moving copy of a network. No gradient goes into it or comes out of it."""

    def __init__(self, online: nn.Module) -> None:
        super().__init__()
        self.copy = copy.deepcopy(online).requires_grad_(False)

    def forward(self, *inputs: Tensor) -> Tensor:
        with torch.no_grad():
            return self.copy(*inputs)


class Agent(nn.Module):
    """Networks, what to draw for an update, and the loss as a pure function of that draw."""

    settings_class: ClassVar[type[Settings]]
    needs_reward: ClassVar[bool] = False  # trains on one task's labels, and acts only for that task
    shifts_reward: ClassVar[bool] = False  # those labels are shifted as for task inference

    see: Callable[[Tensor], Tensor]  # from raw observations to what ψ reads, or what all networks do

    def __init__(self, settings: Any, observation_shape: Shape, action_shape: ActionShape) -> None:
        super().__init__()
        self.settings, self.choices = settings, Choices(action_shape)
        self.action_size = self.choices.size  # as batches hold it, and networks read it
        self.numbers = Numbers(settings)
        self.frame_shape = None if isinstance(observation_shape, int) else observation_shape
        # The size of what `see` gives.
        self.observation_size = observation_shape if isinstance(observation_shape, int) else settings.trunk_size
        if self.frame_shape is None:
            self.see = Standardiser(self.observation_size)
        self.target = nn.ModuleDict()
        self.rates: dict[str, float] = {}
        self.build()

    @classmethod
    def defaults(cls, situation: Situation) -> dict[str, Any]:
        """The method's own values, where they add to the preset's or differ from them."""
        return {}

    @classmethod
    def resolve(
        cls, situation: Situation, overrides: Mapping[str, Any], inherited: Mapping[str, Any] | None = None
    ) -> Settings:
        """The preset's values, then those `inherited` from another run, then the method's own, then the user's."""
        shared = preset_values(situation) | dict(inherited or {})
        usual = {key: shared[key] for key in shared.keys() & cls.settings_class.model_fields} | cls.defaults(situation)
        settings = cls.settings_class.checked(usual | dict(overrides))
        if "decay_steps" in overrides:
            return settings
        # The schedule keeps its shape in a run of any length.
        return settings.model_copy(update={"decay_steps": -(-settings.decay_steps * settings.steps // usual["steps"])})

    @classmethod
    def fresh(cls, settings: Any, observation_shape: Shape, action_shape: ActionShape, seed: int) -> Self:
        """An untrained agent whose weights depend on `seed` alone."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            agent = cls(settings, observation_shape, action_shape)
            for name in agent.rates:
                _initialise(agent.get_submodule(name))
        agent.align_targets()
        return agent

    def build(self) -> None:
        """Make the networks, each through `add`."""
        raise NotImplementedError

    def add[Network: nn.Module](self, name: str, network: Network, rate: float, target: bool = False) -> Network:
        """Train `network` at `rate`, as the attribute `name`; with `target`, also keep `self.target[name]`."""
        self.add_module(name, network)
        self.rates[name] = rate
        if target:
            self.target[name] = Target(network)
        return network

    def add_trunk(self, name: str, rate: float) -> Callable[[Tensor], Tensor]:
        """A way to see: a new trunk for frames, and for states the one that all networks share."""
        if self.frame_shape is None:
            return self.see
        trunk = new_trunk(self.settings, self.frame_shape)
        return self.add(name, trunk, rate).forward  # a method, so that the trunk is stored under one name only

    @property
    def device(self) -> torch.device:
        return self.numbers.discount.device

    @property
    def horizon(self) -> int:
        """How many steps of its episode must follow a drawn row."""
        return getattr(self.settings, "horizon", 1)

    def draw(self, source: Source, rows: Tensor) -> Batch:
        """All data and noise of one update, in fixed shapes."""
        return {
            "observation": source.observation(rows),
            "action": source.action(rows),
            "next_observation": source.observation(rows + 1),
            "terminated": source.terminated(rows + 1),
        }

    def new_batch(self, source: Source) -> Batch:
        """`draw`, with an offset for each stack of frames in it."""
        batch = self.draw(source, source.rows(self.settings.batch_size))
        frames = {name: value for name, value in batch.items() if value.dtype == torch.uint8}
        return batch | {
            f"{name}{_OFFSETS}": (source.uniform(*value.shape[:-3], 2) * (2 * self.settings.shift + 1)).long()
            - self.settings.shift
            for name, value in frames.items()
        }

    def batch_losses(self, batch: Batch) -> Losses:
        """`losses` of a `new_batch`, once its frames are shifted."""
        names = [name.removesuffix(_OFFSETS) for name in batch if name.endswith(_OFFSETS)]
        shifted = {name: shift(batch[name], batch[f"{name}{_OFFSETS}"]) for name in names}
        return self.losses(batch | shifted | {f"{name}{_UNSHIFTED}": batch[name] for name in names})

    def losses(self, batch: Batch) -> Losses:
        raise NotImplementedError

    def act(self, observation: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        """The evaluation policy, in [-1, 1] and not encoded. `noise` is standard normal and shaped like the action."""
        return self.act_on(self.latent(observation), z, noise)

    def latent(self, observation: Tensor) -> Tensor:
        """What the actor makes of an observation before it knows z. From pixels, the world model predicts this."""
        raise NotImplementedError

    def act_on(self, latent: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def discounts(self, batch: Batch) -> Tensor:
        """γᵢ, [B, 1]: only a terminal state stops the bootstrap, never a time limit."""
        return torch.where(batch["terminated"], 0.0, self.numbers.discount)[:, None]

    def target_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        for name, target in self.target.items():
            yield from zip(target.parameters(), self.get_submodule(name).parameters(), strict=True)

    def align_targets(self) -> None:
        for target, online in self.target_pairs():
            target.data.copy_(online.data)

    def weights(self) -> dict[str, Tensor]:
        """All that acting needs: everything but the target copies."""
        return {name: value for name, value in self.state_dict().items() if not name.startswith("target.")}

    def set_matmul_dtype(self, dtype: torch.dtype) -> None:
        for module in self.modules():
            if isinstance(module, Layer) and module.hidden:
                module.product_dtype = dtype


def new_trunk(s: Settings, frame_shape: tuple[int, int]) -> Trunk:
    return Trunk((*frame_shape, 3 * s.frame_stack), s.trunk_channels, s.trunk_depth, s.trunk_halvings, s.trunk_size)


def unshifted(batch: Batch, name: str) -> Tensor:
    """Observations as they are in the data, for telling whether two are the same."""
    return batch.get(f"{name}{_UNSHIFTED}", batch[name])


def weigh(terms: dict[str, Term], actor_terms: dict[str, Term], statistics: dict[str, Tensor] | None = None) -> Losses:
    """The one place where terms are weighted and summed."""
    metrics, total = {}, []
    for group, members in {"loss": terms, "actor_loss": actor_terms}.items():
        for name, term in members.items():
            if term.value.ndim or name in metrics:
                raise ValueError(f"The loss term {name!r} must be a scalar with a name of its own.")
            metrics[name] = term.value.detach()
        total.append(torch.stack([term.value * term.weight for term in members.values()]).sum())
        metrics[group] = total[-1].detach()
    return Losses(total[0] + total[1], metrics, statistics or {})


def _initialise(module: nn.Module) -> None:
    """A layer draws all the weights within it. torch's own modules have drawn theirs when they were made."""
    if isinstance(module, Layer):
        module.initialise()
    else:
        for child in module.children():
            _initialise(child)
