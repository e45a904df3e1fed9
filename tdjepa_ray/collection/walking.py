"""The ant that walks in any direction it is given. All maze data is made by steering it.

It is soft actor-critic as for OGBench's own ant, trained once and then kept in the cache. Half the width, ReLU for
GELU and a higher, decaying rate make an update cost a third.
"""

import logging
import math
import time
from collections.abc import Callable

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from tdjepa_ray import progress
from tdjepa_ray.collection.online import OnlineLearner
from tdjepa_ray.compute.process import one_thread
from tdjepa_ray.domains.ogbench.mazes import WALK_LIMIT, WALKER_ACTIONS, WALKER_INPUTS, practise_walking
from tdjepa_ray.methods.agent import Agent, Batch, Losses, Source, Term, weigh
from tdjepa_ray.networks import Plain
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.storage import Location, cache_folder

logger = logging.getLogger(__name__)
_WARM_UP_SHARE = 1 / 40  # of the steps are random
_SECONDS_BETWEEN_SAVES = 60
_POLICY, _UNFINISHED = "policy.safetensors", "unfinished.safetensors"


class WalkerSettings(BaseModel):
    batch_size: int = 256
    width: int = 128
    learning_rate: float = 5e-4
    discount: float = 0.99
    target_rate: float = 0.005
    target_entropy: float = -4.0
    adam_beta2: float = 0.999
    decay_steps: int = 0


class Walker(Agent):
    def build(self) -> None:
        s, inputs, actions = self.settings, self.observation_size, self.action_size
        critic = Plain(inputs + actions, s.width, 2, 1, ensemble=True)
        self.critic = self.add("critic", critic, s.learning_rate, target=True)
        actor = Plain(inputs, s.width, 2, 2 * actions)
        self.actor = self.add("actor", actor, s.learning_rate)
        self.temperature = self.add("temperature", nn.ParameterDict({"log": torch.zeros(())}), s.learning_rate)

    def draw(self, source: Source, rows: Tensor) -> Batch:
        noise = {name: source.normal(len(rows), self.action_size) for name in ("next_action_noise", "actor_noise")}
        return super().draw(source, rows) | noise | {"reward": source.reward(rows + 1)}

    def sample(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A tanh-squashed Gaussian action, and its log-density [B, 1]."""
        mean, log_scale = self.actor(observation).chunk(2, dim=-1)
        log_scale = log_scale.clamp(-5, 2)
        raw = mean + log_scale.exp() * noise
        log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
        density = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_scale - log_slope
        return raw.tanh(), density.sum(-1, keepdim=True)

    def losses(self, batch: Batch) -> Losses:
        now, following = batch["observation"], batch["next_observation"]
        temperature = self.temperature["log"].exp()
        with torch.no_grad():
            action, density = self.sample(following, batch["next_action_noise"])
            value = self.target["critic"](torch.cat([following, action], dim=-1)).amin(0) - temperature * density
            target = batch["reward"][:, None] + self.discounts(batch) * value
        td = (self.critic(torch.cat([now, batch["action"]], dim=-1)) - target).square().mean()
        action, density = self.sample(now, batch["actor_noise"])
        q = self.critic(torch.cat([now, action], dim=-1), frozen=True).amin(0).mean()
        entropy = -density.mean()
        actor_terms = {
            "q": Term(q, -1.0),
            "entropy": Term(entropy, -temperature.detach()),
            "temperature": Term(temperature, entropy.detach() - self.numbers.target_entropy),
        }
        return weigh({"td": Term(td)}, actor_terms)

    @torch.inference_mode()
    def step(self, observation: np.ndarray, noise: np.ndarray) -> np.ndarray:
        rows = torch.tensor(np.stack([observation]), dtype=torch.float32)
        return self.sample(rows, torch.tensor(noise, dtype=torch.float32))[0][0].numpy()


def walking_policy(weights: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """From the ant's state without its position, followed by a unit direction, to its action."""
    walker = Walker(WalkerSettings(), WALKER_INPUTS, WALKER_ACTIONS)
    walker.target.clear()
    walker.load_state_dict(safetensors.torch.load(weights))
    return lambda observation: walker.step(observation, np.zeros(WALKER_ACTIONS))


def walking_weights(steps: int) -> bytes:
    """The policy after that many steps: from the cache, or else trained, continuing where it was interrupted."""
    folder = cache_folder() / f"walking-ant-{steps}"
    if not (folder / _POLICY).exists():
        with folder.claim((_POLICY, _UNFINISHED), "walking policy"), one_thread():
            logger.info("The ant first learns to walk. This is done once, and kept in %s.", folder)
            (folder / _POLICY).write(_train(steps, folder / _UNFINISHED))
            (folder / _UNFINISHED).remove()
    return (folder / _POLICY).read()


def _train(steps: int, unfinished: Location) -> bytes:
    walker = Walker.fresh(WalkerSettings(decay_steps=steps), WALKER_INPUTS, WALKER_ACTIONS, derive_seed(0, "walker"))
    learner = OnlineLearner(walker, rows=2 * steps + WALK_LIMIT, episodes=steps, seed=0)
    if unfinished.exists():
        _restore(learner, safetensors.torch.load(unfinished.read()))
    warm_up, saved = int(steps * _WARM_UP_SHARE), time.monotonic()
    with progress.track("Walking", "steps", steps, int(learner.lengths.sum())) as report:
        while (done := int(learner.lengths.sum())) < steps:
            episode = _practise(walker if done >= warm_up else None, len(learner.lengths), steps - done)
            learner.add([episode])
            learner.train(max(0, int(learner.lengths.sum()) - max(done, warm_up)))
            report(int(learner.lengths.sum()), f"last episode: {episode['reward'].sum():.0f} m in the right direction")
            if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                unfinished.write(safetensors.torch.save(_state(learner)))
                saved = time.monotonic()
    return learner.weights()


def _practise(walker: Walker | None, number: int, most_steps: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(derive_seed(0, "walker noise", number))

    def act(observation: np.ndarray) -> np.ndarray:
        if walker is None:
            return random.uniform(-1, 1, WALKER_ACTIONS)
        return walker.step(observation, random.standard_normal(WALKER_ACTIONS))

    return practise_walking(act, derive_seed(0, "walker start", number), min(most_steps, WALK_LIMIT))


def _state(learner: OnlineLearner) -> dict[str, Tensor]:
    rows = {f"rows.{name}": column[: learner.rows] for name, column in learner.store.columns.items()}
    return learner.update.state() | rows | {"lengths": torch.tensor(learner.lengths)}


def _restore(learner: OnlineLearner, state: dict[str, Tensor]) -> None:
    sizes = (state["lengths"] + 1).tolist()
    pieces = {name: state[f"rows.{name}"].split(sizes) for name in learner.store.columns}
    learner.add([{name: parts[k].numpy() for name, parts in pieces.items()} for k in range(len(sizes))])
    learner.update.restore(state)
