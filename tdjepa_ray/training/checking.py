"""Trying a method's update in the calling process, so that a mistake shows in seconds and at its own line."""

from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tdjepa_ray.compute.process import one_thread
from tdjepa_ray.config.settings import Settings
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import method_class, own
from tdjepa_ray.methods.agent import Agent, Batch, Shape
from tdjepa_ray.methods.choices import ActionShape
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.training.stand_in import random_buffer
from tdjepa_ray.training.update import Update

_ROWS = 13  # which no width is likely to equal, so that swapped axes fail
_UPDATES = 3


class _Capturable(TorchDispatchMode):
    """Raises where the loss does what a CUDA graph cannot replay."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tags = set(operation.tags)
        if operation is torch.ops.aten.index.Tensor and all(k is None or k.dtype != torch.bool for k in args[1]):
            tags.discard(torch.Tag.dynamic_output_shape)
        if torch.Tag.nondeterministic_seeded in tags and "attention" not in str(operation):
            raise UserError("a loss must draw no random numbers. Add them to the batch in `draw`")
        if torch.Tag.data_dependent_output in tags:
            raise UserError("a loss must read no value back to Python. Use torch.where in place of `if` and `.item()`")
        if torch.Tag.dynamic_output_shape in tags:
            raise UserError("a loss must have fixed shapes. Multiply by a mask in place of selecting rows")
        return operation(*args, **(kwargs or {}))


@one_thread()
def try_method(
    method: str, settings: Settings, observation: Shape, actions: ActionShape, strict: bool
) -> dict[str, Any]:
    """Unless it is `strict`, this refuses only what would stop any run. A CPU needs no step that can be captured."""
    kind, generator = method_class(method), torch.Generator().manual_seed(0)
    with own.blamed(own.short_name(method), own.files_of(kind)):
        agent = kind.fresh(settings.model_copy(update={"batch_size": _ROWS}), observation, actions, seed=0)
        trained = {name: weight for name, weight in agent.named_parameters() if weight.requires_grad}
        if stray := [name for name in trained if name.partition(".")[0] not in agent.rates]:
            raise UserError(f"{stray[0]} has no learning rate. Put it in a module, and pass that to `self.add`")
        draw = partial(agent.new_batch, random_buffer(agent, generator))
        _check_acting(agent, batch := draw())
        if not strict:
            agent.batch_losses(batch).total.backward()
            return {}
        with _Capturable():
            agent.batch_losses(batch)
        update = Update(agent, draw, generator)
        for _ in range(_UPDATES):
            update.metric_sums.zero_()
            update()
            losses = dict(zip(update.metric_names, update.metric_sums.tolist(), strict=True))
            _check_finite("the loss term", dict(zip(losses, update.metric_sums, strict=True)))
            gradients = {name: weight.grad for name, weight in trained.items() if weight.grad is not None}
            _check_finite("the gradient of", gradients)
        with torch._dynamo.config.patch(recompile_limit=2**20, accumulated_recompile_limit=2**20):
            torch.compile(agent.batch_losses, fullgraph=True, dynamic=False, backend="eager")(batch)
    reached = {name.partition(".")[0] for name, gradient in gradients.items() if gradient.any()}
    return {
        "losses": losses,
        "weights": sum(weight.numel() for weight in trained.values()),
        "untrained": sorted({name.partition(".")[0] for name in trained} - reached),
    }


@torch.no_grad()
def _check_acting(agent: Agent, batch: Batch) -> None:
    z = torch.ones(_ROWS, agent.settings.task_size if isinstance(agent, ZeroShotAgent) else 0)
    noise = torch.zeros(_ROWS, agent.choices.entries)
    found = {"act": (agent.act(batch["observation"], z, noise), noise)}
    if isinstance(agent, ZeroShotAgent):
        found["task_features"] = agent.reward_features(batch["observation"]), z
    for name, (value, like) in found.items():
        if value.shape != like.shape:
            raise UserError(f"`{name}` gives the shape {list(value.shape)} for {_ROWS} rows, not {list(like.shape)}")


def _check_finite(what: str, values: dict[str, torch.Tensor]) -> None:
    for name, value in values.items():
        if not value.isfinite().all():
            raise UserError(f"{what} {name} is not finite. Look for a root, a logarithm or a division at zero")
