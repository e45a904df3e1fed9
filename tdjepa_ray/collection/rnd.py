"""The explorer that made ExoRL's data: DDPG whose only reward is the error of random network distillation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from tdjepa_ray.collection.online import OnlineLearner
from tdjepa_ray.collection.recording import Episode, record
from tdjepa_ray.datasets.actions import to_unit_range, unit_levels
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.domains import Domain
from tdjepa_ray.methods.actors import GaussianActor
from tdjepa_ray.methods.agent import Agent, Batch, Losses, Source, Term, weigh
from tdjepa_ray.methods.choices import ActionShape
from tdjepa_ray.networks import Affine, Head, Norm, Plain
from tdjepa_ray.planning.feedback import Actuators
from tdjepa_ray.seeding import derive_seed


class RndSettings(BaseModel):
    """The defaults are ExoRL's."""

    width: int = 1024
    features: int = 512
    batch_size: int = 1024
    steps_per_update: int = 2
    learning_rate: float = 1e-4
    actor_learning_rate: None = None
    discount: float = 0.99
    target_rate: float = 0.01
    noise_scale: float = 0.2
    noise_clip: float = 0.3
    saturation_weight: float = 0.0
    bc_weight: float = 0.0
    adam_beta2: float = 0.999
    decay_steps: int = 0


SIZES = {
    "paper": RndSettings(),
    "small": RndSettings(
        width=128,
        features=64,
        batch_size=256,
        steps_per_update=4,
        learning_rate=5e-4,
        saturation_weight=0.01,
    ),
}


class _Actor(Head):
    def forward(self, p: Tensor, q: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(p)


class _Critic(nn.Module):
    """Two heads on one trunk."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.trunk, self.norm = Affine(inputs, width, ensemble=False), Norm(width, ensemble=False)
        self.heads = nn.ModuleList(Plain(width, width, 1, 1) for _ in range(2))

    def forward(self, observation: Tensor, action: Tensor, frozen: bool = False) -> Tensor:
        shared = self.norm.squash(self.trunk(torch.cat([observation, action], dim=-1), frozen), frozen)
        return torch.stack([head(shared, frozen) for head in self.heads])


class Rnd(Agent):
    errors: Tensor  # the count, sum and sum of squares of all errors so far

    def build(self) -> None:
        s, inputs, actions = self.settings, self.observation_size, self.action_size
        self.policy = GaussianActor(self, _Actor(inputs, s.width, 2, actions, projected=False))
        self.critic = self.add("critic", _Critic(inputs + actions, s.width), s.learning_rate, target=True)
        self.predictor = self.add("predictor", Plain(inputs, s.width, 2, s.features), s.learning_rate)
        self.random = self.add("random", Plain(inputs, s.width, 2, s.features).requires_grad_(False), 0.0)
        self.register_buffer("errors", torch.zeros(3, dtype=torch.float64))

    def draw(self, source: Source, rows: Tensor) -> Batch:
        return super().draw(source, rows) | self.policy.draw(source, len(rows))

    def losses(self, batch: Batch) -> Losses:
        now, following = batch["observation"], batch["next_observation"]
        variance, mean = torch.var_mean(now, dim=0, correction=0)
        standard = ((now - mean) * (variance + 1e-5).rsqrt()).clamp(-5, 5)
        error = (self.predictor(standard) - self.random(standard)).square().mean(-1, keepdim=True)
        with torch.no_grad():
            errors = self.errors + torch.stack([error.pow(power).sum() for power in range(3)])
            deviation = (errors[2] / errors[0] - (errors[1] / errors[0]).square()).clamp_min(0).sqrt().float()
            action = self.policy.sample(following, now[:, :0], batch["next_action_noise"])
            value = self.target["critic"](following, action).amin(0)
            target = error / (deviation + 1e-8) + self.discounts(batch) * value
        td = (self.critic(now, batch["action"]) - target).square().mean()
        actor_terms = self.policy.terms(now, now[:, :0], batch, lambda a: self.critic(now, a, frozen=True).amin(0).mT)
        return weigh({"error": Term(error.mean()), "td": Term(td, 2.0)}, actor_terms, {"errors": errors})


@dataclass(frozen=True)
class Exploration:
    """Collection goes in rounds. While one is collected, the agent learns from the one before.

    After about a million steps a fresh agent takes over, as ExoRL's data comes from ten.
    """

    domain: Domain
    size: str
    seed: int
    episodes: int
    frame_size: int | None
    steps_per_round: int = 2000  # an agent acts at random for its first two rounds
    rounds_per_agent: int = 500
    most_rounds_per_shard: int = 25  # a divisor of those of an agent

    @property
    def rounds_per_shard(self) -> int:
        return 1 if self.frame_size else self.most_rounds_per_shard

    @property
    def shards(self) -> int:
        return math.ceil(self.episodes / (self._round_size * self.rounds_per_shard))

    def rounds_of(self, shard: int) -> range:
        rounds = range(math.ceil(self.episodes / self._round_size))
        return rounds[shard * self.rounds_per_shard :][: self.rounds_per_shard]

    def episodes_of(self, round_: int) -> range:
        return range(self.episodes)[round_ * self._round_size :][: self._round_size]

    def age(self, round_: int) -> int:
        """The rounds that this round's agent has had before it."""
        return round_ % self.rounds_per_agent

    def new_learner(self, round_: int, device: str) -> OnlineLearner:
        seed = derive_seed(self.seed, "rnd", round_ // self.rounds_per_agent)
        episodes = min(self.episodes, self.rounds_per_agent * self._round_size)
        return OnlineLearner(
            Rnd.fresh(SIZES[self.size], *self._shapes, seed),
            episodes * (self.domain.time_limit + 1),
            episodes,
            seed,
            device,
        )

    def remember(self, learner: OnlineLearner, episodes: Sequence[Episode]) -> None:
        learner.add([each | {"action": to_unit_range(each["action"], self.domain.action_bounds)} for each in episodes])

    def learn(self, learner: OnlineLearner, episodes: Sequence[Episode]) -> bytes:
        self.remember(learner, episodes)
        learner.train(sum(len(each["action"]) - 1 for each in episodes) // SIZES[self.size].steps_per_update)
        return learner.weights()

    def collect(self, weights: bytes | None, episodes: range) -> list[Episode]:
        """Uniform actions without `weights`, and otherwise the actor's plus noise."""
        domain, random = self.domain, np.random.default_rng(derive_seed(self.seed, "rnd noise", episodes.start))
        shape = (domain.time_limit, len(episodes), domain.action_size)
        if not weights:
            actions = random.uniform(*domain.action_bounds, shape).astype(np.float32)
            for k, levels in enumerate(domain.action_levels):
                actions[..., k] = random.choice(levels, shape[:2]) if levels else actions[..., k]
            return record(domain, self.seed, episodes, lambda step, _: actions[step], self.frame_size)

        agent, actuators = Rnd(SIZES[self.size], *self._shapes), Actuators(domain.action_bounds, domain.action_levels)
        agent.load_state_dict(safetensors.torch.load(weights), strict=False)
        noises = torch.from_numpy(random.standard_normal(shape, np.float32))

        def act(step: int, states: Rows) -> np.ndarray:
            observation, noise = torch.from_numpy(states["observation"]), noises[step]
            return actuators.raw(agent.policy.explore(agent.policy.act(observation, observation, noise), noise)).numpy()

        with torch.inference_mode():
            return record(domain, self.seed, episodes, act, self.frame_size)

    @property
    def _shapes(self) -> tuple[int, ActionShape]:
        domain = self.domain
        return domain.observation_size, unit_levels(domain.action_levels, domain.action_bounds) or domain.action_size

    @property
    def _round_size(self) -> int:
        return math.ceil(self.steps_per_round / self.domain.time_limit)
