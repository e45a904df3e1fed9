"""The two actors, for every method: Gaussian with optional cloning, and the noise actor with flow matching.

Either gives logits for a discrete entry, and takes the likeliest choice. Noise and flow are for continuous entries.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from tdjepa_ray.methods.agent import Agent, Batch, Source, Term
from tdjepa_ray.networks import Plain
from tdjepa_ray.networks.team import everyone

Value = Callable[[Tensor], Tensor]  # actions [B, A] to Q [E, B], with gradient to the actions only
MakeNetwork = Callable[[int], nn.Module]  # from the size of ε to a network of (o ‖ ε, o ‖ z ‖ ε)

_ACTION_LIMIT = 1 - 1e-6


class Actor:
    """How an agent's network `actor` is used and trained."""

    def __init__(self, agent: Agent, network: nn.Module) -> None:
        self.settings, self.numbers, self.choices = agent.settings, agent.numbers, agent.choices
        self.network = agent.add("actor", network, self.settings.actor_learning_rate or self.settings.learning_rate)
        self.clones = self.settings.bc_weight > 0

    def draw(self, source: Source, count: int) -> Batch:
        return {name: source.normal(count, self.choices.entries) for name in ("next_action_noise", "actor_noise")}

    def output(self, o: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        """The network's output, before its tanh."""
        raise NotImplementedError

    def perturb(self, action: Tensor, noise: Tensor, clipped: bool) -> Tensor:
        """What training adds to the continuous entries."""
        return action

    def act(self, o: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        """The action in evaluation."""
        continuous, logits = self.choices.split(self.output(o, z, noise))
        return self.choices.decode(self.choices.joined(continuous.tanh(), logits))

    def explore(self, action: Tensor, noise: Tensor) -> Tensor:
        """`act`'s action as rollouts take it. A choice is drawn anew with the probability `noise_scale`."""
        choices = self.choices
        continuous, blocks = choices.split(choices.encode(action))
        for k, block in enumerate(blocks):
            # One number decides both: given that it lies below that probability, it is uniform there.
            drawn = torch.special.ndtr(noise[:, choices.continuous + k, None]) / self.numbers.noise_scale
            turned = (drawn * block.shape[-1]).floor() == torch.arange(block.shape[-1], device=block.device)
            blocks[k] = block + 2 * turned
        return choices.decode(choices.joined(self.perturb(continuous, self._own(noise), clipped=False), blocks))

    def sample(self, o: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        """The encoded action that targets bootstrap from."""
        return self._trained(self.output(o, z, noise), noise, clipped=True)

    def reference(self, o: Tensor, batch: Batch) -> Tensor:
        """ā, the action that cloning pulls towards."""
        return batch["action"]

    def terms(self, o: Tensor, z: Tensor, batch: Batch, value: Value, clipped: bool = True) -> dict[str, Term]:
        """L_π = −⟨Q⟩, or with cloning −⟨Q⟩ / sg⟨|Q|⟩ + α·⟨‖â − ā‖²⟩ / A."""
        output = self.output(o, z, batch["actor_noise"])
        action = self._trained(output, batch["actor_noise"], clipped)
        q, logits = value(action), self.choices.split(output)[1]
        scale = 1 / everyone(q.detach(), 1).abs().mean().clamp_min(1e-12) if self.clones else 1.0
        terms = {
            "q": Term(q.mean(), -scale),
            # Not in the paper. At high rates an early, wrong Q drives the tanh so far out that no gradient returns.
            "saturation": Term(output.square().sum(-1).mean(), scale * self.numbers.saturation_weight),
        }
        if logits:
            # Q has no meaning between two choices, so each is tried in place of following its gradient.
            advantages, chances = self.choices.advantages(action, q, value), [each.softmax(-1) for each in logits]
            terms["advantage"] = Term((torch.cat(chances, -1) * torch.cat(advantages, -1)).sum(-1).mean(), -scale)
            action = torch.cat([self.choices.split(action)[0], *chances], -1)
        if self.clones:
            terms["bc"] = Term(functional.mse_loss(action, self.reference(o, batch)), self.numbers.bc_weight)
        return terms

    def _trained(self, output: Tensor, noise: Tensor, clipped: bool) -> Tensor:
        continuous, logits = self.choices.split(output)
        return self.choices.joined(self.perturb(continuous.tanh(), self._own(noise), clipped), logits)

    def _own(self, noise: Tensor) -> Tensor:
        """The part that goes with the continuous entries."""
        return noise[..., : self.choices.continuous] if self.choices.counts else noise


class GaussianActor(Actor):
    def output(self, o: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        return self.network(o, torch.cat([o, z], dim=-1))

    def perturb(self, action: Tensor, noise: Tensor, clipped: bool) -> Tensor:
        offset = noise * self.numbers.noise_scale
        action = action + (offset.clamp(-self.numbers.noise_clip, self.numbers.noise_clip) if clipped else offset)
        return action + (action.clamp(-_ACTION_LIMIT, _ACTION_LIMIT) - action).detach()  # straight through


class NoiseActor(Actor):
    """Maps noise ε to an action in one pass."""

    def output(self, o: Tensor, z: Tensor, noise: Tensor) -> Tensor:
        return self.network(torch.cat([o, noise], dim=-1), torch.cat([o, z, noise], dim=-1))


class FlowActor(NoiseActor):
    """A noise actor that is pulled towards what a flow model of the data's actions makes of the same ε."""

    def __init__(self, agent: Agent, network: nn.Module, inputs: int) -> None:
        super().__init__(agent, network)
        settings, actions = self.settings, self.choices.continuous
        field = Plain(inputs + actions + 1, settings.flow_width, settings.flow_depth, actions, False, functional.gelu)
        self.velocity = agent.add("velocity", field, settings.flow_learning_rate)

    def draw(self, source: Source, count: int) -> Batch:
        flow = {"flow_noise": source.normal(count, self.choices.continuous), "flow_time": source.uniform(count, 1)}
        return super().draw(source, count) | flow

    def reference(self, o: Tensor, batch: Batch) -> Tensor:
        x, steps = self._own(batch["actor_noise"]), self.settings.flow_steps
        with torch.no_grad():
            for k in range(steps):
                x = x + self.velocity(torch.cat([o, x, torch.full_like(x[:, :1], k / steps)], dim=-1)) / steps
        return self.choices.joined(x.clamp(-1, 1), self.choices.split(batch["action"])[1])

    def terms(self, o: Tensor, z: Tensor, batch: Batch, value: Value, clipped: bool = True) -> dict[str, Term]:
        start, time, action = batch["flow_noise"], batch["flow_time"], self.choices.split(batch["action"])[0]
        velocity = self.velocity(torch.cat([o, torch.lerp(start, action, time), time], dim=-1))
        return super().terms(o, z, batch, value) | {"flow": Term(functional.mse_loss(velocity, action - start))}


def add_actor(agent: Agent, inputs: int, make_network: MakeNetwork) -> Actor:
    """Give `agent` the actor that its settings name, for an input o of size `inputs`."""
    if agent.settings.actor == "gaussian":
        return GaussianActor(agent, make_network(0))
    network = make_network(agent.choices.entries)
    flows = agent.settings.bc_weight > 0 and agent.choices.continuous  # otherwise nothing would read the flow
    return FlowActor(agent, network, inputs) if flows else NoiseActor(agent, network)
