"""The agent that every zero-shot method is: φ, ψ, a successor network T, and an actor that maximises Tᵀz."""

from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tdjepa_ray.config.settings import RegularisedSettings, Settings
from tdjepa_ray.methods.actors import add_actor
from tdjepa_ray.methods.agent import Agent, Batch, Losses, Shape, Source, Term, weigh
from tdjepa_ray.methods.choices import ActionShape
from tdjepa_ray.methods.losses import orthonormality, squared_distance
from tdjepa_ray.networks import Head, HeadWithConstant, Successor, TwoStream, project
from tdjepa_ray.networks.team import everyone

_STATISTICS_RATE = 0.005
_RIDGE = 1e-6


class Step(NamedTuple):
    """What every method's loss starts from, all at the weights before the update."""

    batch: Batch
    seen: Tensor  # s, as ψ reads it: the standardised state, or the task trunk's output
    next_seen: Tensor  # s′, likewise
    discount: Tensor  # γᵢ [B, 1]
    z: Tensor  # [B, d]
    next_action: Tensor  # a′ [B, A], without gradient
    state: Tensor  # φ(s) [B, d_φ]
    next_state_target: Tensor  # φ⁻(s′)
    task: Tensor  # ψ(s) [B, d]
    next_task: Tensor  # ψ(s′), from the online head
    centre: Tensor  # what a centred method subtracts from ψ; otherwise zero
    prediction: Tensor  # T(φ(s), a, z) [E, B, d]
    bootstrap: Tensor  # γᵢ·⟨T⁻(φ⁻(s′), a′, z)⟩ₑ [B, d]


class ZeroShotAgent(Agent):
    """A method adds `terms`, and any further networks in `build` and further data in `draw`."""

    settings_class: ClassVar[type[Settings]] = RegularisedSettings
    inference: ClassVar[Literal["regression", "average"]] = "regression"
    centred: ClassVar[bool] = False  # ψ is not projected, and its running mean is subtracted
    learns_measure: ClassVar[bool] = False  # Tᵀψ(s′) is the successor measure's density
    has_task_target: ClassVar[bool] = True
    statistics_first: ClassVar[bool] = False  # z is drawn with the statistics that include this batch

    shares_encoder: ClassVar[bool] = False  # φ is ψ
    reads_current_task: ClassVar[bool] = True  # otherwise s′ stands in for s in `Step.seen` and `Step.task`

    moment: Tensor  # C, the running ⟨ψψᵀ⟩
    mean: Tensor  # m, the running ⟨ψ⟩

    def terms(self, step: Step) -> dict[str, Term]:
        """The loss that trains everything but the actor."""
        raise NotImplementedError

    @classmethod
    def fresh(cls, settings: Any, observation_shape: Shape, action_shape: ActionShape, seed: int) -> Self:
        agent = super().fresh(settings, observation_shape, action_shape, seed)
        if agent.learns_constant:
            # As if no episode ended. From zero, the climb to this value would drown the signal of the endings.
            agent.successor.output_bias.data[..., -1] = 1 / (1 - settings.discount)
            agent.align_targets()
        return agent

    def build(self) -> None:
        settings, d = self.settings, self.settings.task_size
        self.see = self.add_trunk("task_trunk", settings.task_learning_rate)
        self.task_head = self.add("task_head", self.new_task_head(), settings.task_learning_rate, self.has_task_target)
        self.state_size = d if self.shares_encoder else self._add_state_encoder()
        self.successor = self.add("successor", self.new_successor(self.state_size, d), settings.learning_rate, True)
        self.actor_reads_head = settings.actor_input == "state_head"
        o = self.state_size if self.actor_reads_head else self.observation_size
        width, depth = settings.actor_width, settings.actor_depth
        self.policy = add_actor(self, o, lambda e: TwoStream(o + e, o + d + e, width, depth, self.action_size))
        self.register_buffer("moment", torch.eye(d))
        self.register_buffer("mean", torch.zeros(d))

    @property
    def learns_constant(self) -> bool:
        """The last entry of ψ is 1. Centred features cannot have one."""
        return self.settings.constant_z_probability > 0 and not self.centred

    @property
    def td_weight(self) -> float:
        """The weight that the method's loss gives to the squared TD error of each entry of T."""
        return 1.0

    def new_task_head(self) -> Head:
        s = self.settings
        sizes = self.observation_size, s.task_width, s.task_depth, s.task_size
        return HeadWithConstant(*sizes) if self.learns_constant else Head(*sizes, projected=not self.centred)

    def new_successor(self, inputs: int, outputs: int, width: int | None = None, depth: int | None = None) -> Successor:
        s = self.settings
        width, depth = width or s.successor_width, s.successor_depth if depth is None else depth
        return Successor(inputs, self.action_size, s.task_size, width, depth, outputs, s.ensemble_size)

    def _add_state_encoder(self) -> int:
        """Add φ and its trunk, and return its output size."""
        s, inputs = self.settings, self.observation_size
        self.add_trunk("state_trunk", s.state_learning_rate or s.learning_rate)
        head = Head(inputs, s.state_width, s.state_depth, s.state_size) if s.state_encoder else nn.Identity()
        self.add("state_head", head, s.state_learning_rate or s.learning_rate, target=True)
        return s.state_size if s.state_encoder else inputs

    def see_state(self, observation: Tensor) -> Tensor:
        """What φ reads."""
        return (self.get_submodule("state_trunk") if "state_trunk" in self.rates else self.see)(observation)

    def state_features(self, seen: Tensor) -> Tensor:
        return self.get_submodule("task_head" if self.shares_encoder else "state_head")(seen)

    def state_target(self, seen: Tensor) -> Tensor:
        return self.target["task_head" if self.shares_encoder else "state_head"](seen)

    def task_features(self, seen: Tensor) -> Tensor:
        return self.task_head(seen)

    def task_target(self, seen: Tensor) -> Tensor:
        return self.target["task_head"](seen)

    def draw(self, source: Source, rows: Tensor) -> Batch:
        count = len(rows)
        z = {
            "z_noise": source.normal(count, self.settings.task_size),
            "z_permutation": source.partners(count),
            "z_is_goal": source.uniform(count) < self.numbers.goal_z_probability,
        }
        if self.settings.linear_z_probability:
            # Cubes leave a few large entries, and most rewards are about a few of a state's.
            z["z_reward_weights"] = source.normal(count, self.observation_size) ** 3
            z["z_is_linear"] = source.uniform(count) < self.numbers.linear_z_probability
        if self.learns_constant:
            z["z_constant"] = source.uniform(count, 3)
        return super().draw(source, rows) | z | self.policy.draw(source, count)

    def losses(self, batch: Batch) -> Losses:
        own_trunk = "state_trunk" in self.rates
        u, next_seen = self.see_state(batch["observation"]), self.see(batch["next_observation"])
        with torch.no_grad():
            next_u = self.see_state(batch["next_observation"]) if own_trunk else next_seen.detach()
        state, next_state, next_task = self.state_features(u), self.state_target(next_u), self.task_features(next_seen)
        if self.reads_current_task:
            seen = self.see(batch["observation"]) if own_trunk else u
            task = state if self.shares_encoder else self.task_features(seen)
        else:
            seen, task = next_seen, next_task
        discount = self.discounts(batch)
        with torch.no_grad():
            statistics = self._updated_statistics(everyone(task.detach()))
            centre = statistics["mean"] if self.centred else torch.zeros_like(self.mean)
            moment = statistics["moment"] if self.statistics_first else self.moment
            z = self._draw_z(batch, next_seen, next_task - centre, moment)
            z = self._with_constant(z, batch["z_constant"]) if "z_constant" in batch else z
            next_o = next_state if self.actor_reads_head else next_u
            next_action = self.policy.sample(next_o, z, batch["next_action_noise"])
            bootstrap = discount * self._possible(self.target["successor"](next_state, next_action, z).mean(0))
        context = self.successor.task_context(state, z)
        prediction = self.successor.predict(state, batch["action"], context)

        def value(action: Tensor) -> Tensor:
            return (self.successor.predict(state.detach(), action, context.detach(), frozen=True) * z).sum(-1)

        step = Step(
            batch, seen, next_seen, discount, z, next_action, state, next_state, task, next_task, centre, prediction,
            bootstrap,
        )  # fmt: skip
        o = (state if self.actor_reads_head else u).detach()
        return weigh(self.terms(step) | self._lifetime_term(step), self.policy.terms(o, z, batch, value), statistics)

    def ortho_term(self, features: Tensor, factor: float = 1.0) -> dict[str, Term]:
        """λ·R(features)."""
        return {"ortho": Term(orthonormality(features), factor * self.numbers.ortho_weight)}

    def latent(self, observation: Tensor) -> Tensor:
        return self.see_state(observation)

    def act_on(self, latent: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        return self.policy.act(self.state_features(latent) if self.actor_reads_head else latent, z, noise)

    def reward_features(self, observation: Tensor) -> Tensor:
        """The features that rewards are expressed in, for raw observations."""
        features = self.task_features(self.see(observation))
        return features - self.mean if self.centred else features

    def _possible(self, successors: Tensor) -> Tensor:
        """With the time left within its bounds. The actor seeks out errors in it, which would otherwise add up."""
        if not self.learns_constant:
            return successors
        left = successors[:, -1:].clamp_min(1).minimum(1 / (1 - self.numbers.discount))
        return torch.cat([successors[:, :-1], left], -1)

    def _lifetime_term(self, step: Step) -> dict[str, Term]:
        """T's last entry is the discounted time left. Small differences in it decide, so it counts as much as all."""
        if not self.learns_constant:
            return {}
        error = squared_distance(step.prediction[..., -1:], 1 + step.bootstrap[:, -1:])
        return {"lifetime": Term(error, self.td_weight * self.settings.task_size)}

    def _updated_statistics(self, task: Tensor) -> dict[str, Tensor]:
        return {
            "moment": self.moment.lerp(task.mT @ task / len(task), _STATISTICS_RATE),
            "mean": self.mean.lerp(task.mean(0), _STATISTICS_RATE),
        }

    def _draw_z(self, batch: Batch, seen: Tensor, features: Tensor, moment: Tensor) -> Tensor:
        features = everyone(features)
        z, from_features = features.index_select(0, batch["z_permutation"]), batch["z_is_goal"]
        if "z_is_linear" in batch:
            states = everyone(seen.detach())
            linear = batch["z_reward_weights"] @ (
                (states - states.mean(0)).mT @ features
            )  # Σ r·ψ for r = wᵀ(s′ − ⟨s′⟩)
            z = torch.where(batch["z_is_linear"][:, None], linear, z)
            from_features = from_features | batch["z_is_linear"]
        z = whiten(z, moment) if self.settings.whiten_goal_z else z
        return project(torch.where(from_features[:, None], z, batch["z_noise"]))

    def _with_constant(self, z: Tensor, uniform: Tensor) -> Tensor:
        """Where episodes end, a constant reward pays for staying alive, and a constant cost for finishing.

        Its z is one direction among d, which other draws hardly ever come near. Most rewards have some of it.
        """
        chosen, sign, rest = uniform.split(1, -1)
        constant = project(functional.pad(torch.where(sign < 0.5, 1.0, -1.0), (z.shape[-1] - 1, 0)))
        mixed = project(constant + rest.square() * z)
        return torch.where(chosen < self.numbers.constant_z_probability, mixed, z)


def whiten(features: Tensor, moment: Tensor) -> Tensor:
    """(C + ridge·I)⁻¹ times each row. The `_ex` solver does not wait for the device to report errors."""
    return torch.linalg.solve_ex(moment + _RIDGE * torch.eye(len(moment), device=moment.device), features.mT)[0].mT
