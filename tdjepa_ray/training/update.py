"""The update step that every method shares."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from tdjepa_ray.methods.agent import Agent, Batch, Losses
from tdjepa_ray.networks.team import average


class Update:
    """Draw, loss, one backward pass, one joint Adam step, targets. Nothing here waits for the device.

    All state lives in tensors that are only ever changed in place, so that a CUDA graph of a call stays valid.
    """

    def __init__(self, agent: Agent, draw: Callable[[], Batch], generator: torch.Generator) -> None:
        """`generator` is the one behind `draw`."""
        self.agent, self.draw, self.generator = agent, draw, generator
        self.losses: Callable[[Batch], Losses] = agent.batch_losses
        device = agent.device
        self.parameters = {name: weight for name, weight in agent.named_parameters() if weight.requires_grad}
        pairs = list(agent.target_pairs())
        self._targets, self._onlines = [pair[0] for pair in pairs], [pair[1].detach() for pair in pairs]

        by_rate: dict[float, list[Tensor]] = {}
        for name, weight in self.parameters.items():
            by_rate.setdefault(agent.rates[name.partition(".")[0]], []).append(weight)
        groups = [
            {"params": weights, "lr": torch.tensor(float(rate), device=device)} for rate, weights in by_rate.items()
        ]
        betas = (0.9, agent.settings.adam_beta2)
        self.optimiser = torch.optim.Adam(groups, betas=betas, fused=True, capturable=device.type == "cuda")
        self._initial_rates = list(by_rate)
        for weight in self.parameters.values():
            moments = {"exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight)}
            self.optimiser.state[weight] = {"step": torch.zeros((), device=device), **moments}

        drawn_from = generator.get_state()
        with torch.no_grad():
            self.metric_names = list(self.losses(self.draw()).metrics)
        generator.set_state(drawn_from)
        self.metric_sums = torch.zeros(len(self.metric_names), dtype=torch.float64, device=device)

    def __call__(self) -> None:
        self.optimiser.zero_grad(set_to_none=True)
        losses = self.losses(self.draw())
        losses.total.backward()
        metrics = torch.stack(list(losses.metrics.values()))
        average([metrics, *(weight.grad for weight in self.parameters.values() if weight.grad is not None)])
        if self.agent.settings.decay_steps:
            self._decay_rates()
        self.optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._targets, self._onlines, self.agent.settings.target_rate)
            for name, value in losses.statistics.items():
                self.agent.get_buffer(name).copy_(value)
            self.metric_sums += metrics

    def state(self) -> dict[str, Tensor]:
        """A copy, on the host, of all that the next update depends on."""
        copies = {name: value.to("cpu", copy=True) for name, value in self._tensors().items()}
        return copies | {self._generator_key: self.generator.get_state()}

    def restore(self, state: Mapping[str, Tensor]) -> bool:
        """Go back to `state`. False if it was saved on another kind of device, whose random stream cannot go on."""
        for name, value in self._tensors().items():
            value.copy_(state[name])
        if self._generator_key in state:
            self.generator.set_state(state[self._generator_key])
        return self._generator_key in state

    def _decay_rates(self) -> None:
        """Level, then down a line to a tenth at `decay_steps`, and level again. Adam's own counter is the clock."""
        done = self.optimiser.state[next(iter(self.parameters.values()))]["step"]
        factor = (1.9 - done * (1.8 / self.agent.settings.decay_steps)).clamp(0.1, 1.0)
        for group, rate in zip(self.optimiser.param_groups, self._initial_rates, strict=True):
            torch.mul(factor, rate, out=group["lr"])

    @property
    def _generator_key(self) -> str:
        return f"generator.{self.generator.device.type}"

    def _tensors(self) -> dict[str, Tensor]:
        tensors = self.agent.state_dict() | {"metric_sums": self.metric_sums}
        for name, weight in self.parameters.items():
            tensors |= {f"optimiser.{name}.{key}": value for key, value in self.optimiser.state[weight].items()}
        return tensors
