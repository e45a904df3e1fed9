"""TD3 on one task's rewards, and the five ways in which its actor and its critic may share an encoder.

As in the paper's baseline, twins are averaged, and there is no target actor and no delay.
"""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from tdjepa_ray.config.settings import Horizon, Probability, Settings, Weight
from tdjepa_ray.methods.actors import Actor
from tdjepa_ray.methods.agent import Agent, Batch, Losses, Source, Target, Term, weigh
from tdjepa_ray.methods.sequences import draw_sequences
from tdjepa_ray.networks import Plain

Sharing = Literal["separate", "actor", "critic", "both", "stem"]


class SingleTaskSettings(Settings):
    sharing: Sharing = Field("critic", description="which losses train the encoder that the actor reads")
    prediction_weight: Weight = Field(1.0, description="λ, the weight of latent prediction on a `stem`")
    prediction_steps: Horizon = Field(5, description="K, the steps that it predicts")
    actor_gradient: Probability = Field(0.0, description="α, the share of the actor's gradient that reaches a `stem`")

    @property
    def horizon(self) -> int:
        return self.prediction_steps if self.sharing == "stem" else 1

    @property
    def trains_encoder(self) -> bool:
        """Whether the actor reads through any weights that it could share."""
        return self.pixels

    @model_validator(mode="after")
    def _something_to_share(self) -> Self:
        if self.sharing != "critic" and not self.trains_encoder:
            raise ValueError(f"sharing={self.sharing} needs an encoder that learns and that the actor reads")
        return self


class Branch(Plain):
    """h + MLP(h). It starts as the identity, so that a loaded actor or critic behind it behaves as before."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__(size, width, 1, size)
        self.gate = nn.Parameter(torch.zeros(size))

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        return x + self.gate * super().forward(x)


class SingleTaskAgent(Agent):
    """The encoder is a trunk (from pixels) and then a head (if `new_head` makes one). Its owner is `state`, and with
    separate encoders the actor owns a second one. A subclass adds the critic, and the actor as `policy`.
    """

    needs_reward = True
    clips_actor_noise = True
    policy: Actor

    def new_head(self) -> tuple[nn.Module, int] | None:
        """The encoder's last part, and its output size."""
        return None

    def critic_input(self, h: Tensor, target: bool) -> Tensor:
        """What only the critic computes, before it sees the action."""
        return h

    def q(self, x: Tensor, action: Tensor, frozen: bool = False, target: bool = False) -> Tensor:
        """[E, B]."""
        raise NotImplementedError

    def task_vector(self, rows: int) -> Tensor:
        """The z that the actor is given."""
        return torch.zeros(rows, 0, device=self.device)

    def add_encoders(self, rate: float) -> int:
        """Returns the size of h."""
        s, size = self.settings, self.observation_size
        self.actor_owner = "actor" if s.sharing == "separate" else "state"
        self.see = self.add_trunk("state_trunk", rate)
        if s.sharing == "separate":
            self.add_trunk("actor_trunk", rate)
        for owner in dict.fromkeys(("state", self.actor_owner)):
            if head := self.new_head():
                self.add(f"{owner}_head", head[0], rate, target=True)
                size = head[1]
        if s.sharing == "stem":
            if self.frame_shape:
                self.target["state_trunk"] = Target(self.get_submodule("state_trunk"))
            self.add("actor_branch", Branch(size, s.actor_width), s.actor_learning_rate or s.learning_rate)
            self.add("critic_branch", Branch(size, s.actor_width), s.learning_rate, target=True)
            self.add("dynamics", Plain(size + self.action_size, s.actor_width, 2, size), s.learning_rate)
        self.shared_head = bool(head)
        return size

    def through(self, name: str, x: Tensor, target: bool = False) -> Tensor:
        """The network of that name, or its target copy. One that this agent lacks changes nothing."""
        if name not in self.rates:
            return x
        return (self.target[name] if target else self.get_submodule(name))(x)

    def encode(self, owner: str, observation: Tensor, target: bool = False, slow_trunk: bool = False) -> Tensor:
        """h. As in pre-training, a bootstrap reads the target head on the online trunk."""
        seen = self.through(f"{owner}_trunk", observation, slow_trunk) if self.frame_shape else self.see(observation)
        return self.through(f"{owner}_head", seen, target) if self.shared_head else seen

    def draw(self, source: Source, rows: Tensor) -> Batch:
        batch = super().draw(source, rows) | {"reward": source.reward(rows + 1)} | self.policy.draw(source, len(rows))
        return batch | (draw_sequences(source, rows, self.horizon) if self.settings.sharing == "stem" else {})

    def losses(self, batch: Batch) -> Losses:
        sharing, z = self.settings.sharing, self.task_vector(len(batch["action"]))
        with torch.no_grad():
            next_h = self.encode("state", batch["next_observation"], target=True)
            next_o = self.encode("actor", batch["next_observation"], target=True) if sharing == "separate" else next_h
            next_action = self.policy.sample(self.through("actor_branch", next_o), z, batch["next_action_noise"])
            next_x = self.critic_input(self.through("critic_branch", next_h, target=True), target=True)
            y = batch["reward"] + self.discounts(batch)[:, 0] * self.q(next_x, next_action, target=True).mean(0)
        h = self.encode("state", batch["observation"])
        x = self.critic_input(self.through("critic_branch", h.detach() if sharing == "actor" else h), target=False)
        q = self.q(x, batch["action"])
        terms = {"td": Term(functional.mse_loss(q, y.expand_as(q)))}
        if sharing == "stem":
            terms["prediction"] = Term(self._prediction_error(h, batch), self.numbers.prediction_weight)

        def value(action: Tensor) -> Tensor:
            return self.q(x.detach(), action, frozen=True)

        o = self._actor_input(h, batch)
        return weigh(terms, self.policy.terms(o, z, batch, value, clipped=self.clips_actor_noise))

    def latent(self, observation: Tensor) -> Tensor:
        return self.encode(self.actor_owner, observation)

    def act_on(self, latent: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        o = self.through("actor_branch", latent)
        return self.policy.act(o, self.task_vector(o.shape[0]), noise)

    def _actor_input(self, h: Tensor, batch: Batch) -> Tensor:
        match self.settings.sharing:
            case "separate":
                return self.encode("actor", batch["observation"])
            case "critic":
                return h.detach()
            case "stem":
                return self.through("actor_branch", h.detach() + self.numbers.actor_gradient * (h - h.detach()))
        return h

    def _prediction_error(self, h: Tensor, batch: Batch) -> Tensor:
        """Σₖ ‖norm(ĥₖ) − sg norm(h⁻ₖ)‖², where h⁻ comes from a slow copy of the whole stem."""
        with torch.no_grad():
            ahead = self.encode("state", batch["observations"].flatten(0, 1), target=True, slow_trunk=True)
        chain = []
        for action in batch["actions"]:
            chain.append(h := h + self.through("dynamics", torch.cat([h, action], dim=-1)))
        difference = functional.normalize(torch.cat(chain), dim=-1) - functional.normalize(ahead, dim=-1)
        return difference.square().sum() / len(h)
