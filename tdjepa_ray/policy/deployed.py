"""A policy as its ONNX file runs it: guarded against inputs that Python would refuse."""

import torch
from torch import Tensor, nn

from tdjepa_ray.planning.dynamics.support import Support
from tdjepa_ray.policy.policy import Policy

_ABSURD = 100.0  # deviations from the data's mean: a sentinel or a fault, and no reading


class Deployed(nn.Module):
    """Without a usable reading it repeats its last action and keeps its memory. One with no memory does nothing."""

    def __init__(self, policy: Policy, support: Support) -> None:
        super().__init__()
        self.feedback, self.network, self.support = policy.feedback, policy.network, support
        self.held = torch.tensor(policy.held, dtype=torch.long)
        self.draws = self.network.settings.actor != "gaussian" and policy.kind != "regulator"
        self.inputs = ["observation", *["target"] * bool(policy.held), *["memory"] * bool(self.feedback.memory_size)]
        self.outputs = ["action", *["noise"] * self.draws, *["next_memory"] * ("memory" in self.inputs), "trusted"]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """A flow actor draws its own noise, and gives it as an output so that its action can be checked."""
        noise = torch.zeros(inputs[0].shape[0], self.feedback.actuators.size)
        answers = self.answer(
            dict(zip(self.inputs, inputs, strict=True)), torch.randn_like(noise) if self.draws else noise
        )
        return tuple(answers[name] for name in self.outputs)

    def answer(self, given: dict[str, Tensor], noise: Tensor) -> dict[str, Tensor]:
        feedback, support, actuators = self.feedback, self.support, self.feedback.actuators
        state = self.network.latent(given["observation"]) if self.network.frame_shape else given["observation"]
        trusted, usable = support(state), (support.standardise(state).abs() <= _ABSURD).all(-1, keepdim=True)
        target, memory, fallback = given.get("target", noise[:, :0]), given.get("memory", noise[:, :0]), actuators.rest
        if "target" in given:
            trusted = trusted & ((target >= support.low[self.held]) & (target <= support.high[self.held])).all(-1)
            usable = usable & (target.abs() < torch.inf).all(-1, keepdim=True)
        if "memory" in given:
            sound = (memory.abs() < 1e6).all(-1, keepdim=True)
            trusted, memory = trusted & sound[:, 0], torch.where(sound, memory, 0.0)
            fallback = torch.where(memory[:, :1] == 0, fallback, feedback.last_action(memory))
        action, after = feedback(torch.where(usable, state, support.standardise.mean), target, noise, memory)
        answers = {"action": actuators.raw(torch.where(usable, action, fallback)), "noise": noise, "trusted": trusted}
        return answers | ({"next_memory": torch.where(usable, after, memory)} if "memory" in given else {})
