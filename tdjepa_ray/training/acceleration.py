"""The same update in bf16, compiled and replayed as a CUDA graph, once it has proved equal to the eager step."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tdjepa_ray.config.settings import Settings
from tdjepa_ray.errors import TdjepaError
from tdjepa_ray.training.update import Update

_WARM_UP_STEPS = 3
_BREAK_EVEN_STEPS = {False: 40_000, True: 15_000}  # by whether the input is frames; docs/gpu.md has the estimate
_MOST_SHAPES = 100_000
_GPU_OPTIONS: dict[str, Any] = {"combo_kernels": True}  # small independent kernels share a launch
# bf16 keeps 8 bits, and a ReLU that it flips changes a gradient by more than that. A wrong graph is off by far more.
_LOSS_TOLERANCE = 0.05
_GRADIENT_TOLERANCE = 0.25
_FALLBACK = "Nothing was trained. Run with --set precision=float32 --set compile=false to train without it."


class Evidence(NamedTuple):
    """What one update computed."""

    metrics: dict[str, float]
    gradients: dict[str, Tensor]  # flat, by network
    steps: dict[str, Tensor]  # how far each network's weights moved


def compiling_pays(settings: Settings) -> bool:
    """On a GPU. It goes by the whole run's length and not by a clock, so that a resumed run rounds as before."""
    return settings.steps >= _BREAK_EVEN_STEPS[settings.pixels]


def accelerate(
    update: Update, bf16: bool, compiled: bool, backend: str = "inductor", captured: bool = False
) -> Callable[[], None]:
    """A faster way to call `update`. Its state is left as it was found. A GPU captures whatever is compiled."""
    on_gpu = update.agent.device.type == "cuda"
    captured = on_gpu and (captured or compiled)
    if not (bf16 or compiled or captured):
        return update
    start = update.state()
    expected = _observe(update, update, start)
    if bf16:
        update.agent.set_matmul_dtype(torch.bfloat16)
    step: Callable[[], None] = update
    try:
        # A sweep's learner keeps the code of every shape that it has trained, for the next trial of that shape.
        with torch._dynamo.config.patch(recompile_limit=_MOST_SHAPES, accumulated_recompile_limit=_MOST_SHAPES):
            if compiled:
                options = _GPU_OPTIONS if on_gpu and backend == "inductor" else None
                compiler = partial(torch.compile, fullgraph=True, dynamic=False, backend=backend, options=options)
                update.losses = compiler(update.agent.batch_losses)
            if captured:
                step = _capture(update)
            found = _observe(update, step, start)
    except RuntimeError as error:  # what torch raises for a missing compiler, a graph break or a failed capture
        cause = str(error).strip().partition("\n")[0]
        raise TdjepaError(f"The accelerated update cannot run here: {cause}. {_FALLBACK}") from error
    update.restore(start)
    if difference := _first_difference(expected, found):
        raise TdjepaError(f"The accelerated update differs from the eager one on one batch: {difference}. {_FALLBACK}")
    return step


def _capture(update: Update) -> Callable[[], None]:
    # Compilation and the libraries' lazy set-up cannot be captured, and must happen off the default stream.
    # Graphs that are captured on one stream share cuBLAS's workspace, so one that will run beside others keeps its own.
    current = torch.cuda.current_stream()
    stream = torch.cuda.Stream() if current == torch.cuda.default_stream() else current
    stream.wait_stream(current)
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP_STEPS):
            update()
    current.wait_stream(stream)
    update.optimiser.zero_grad(set_to_none=True)
    graph = torch.cuda.CUDAGraph()
    if update.generator.device.type == "cuda" and torch.__version__ < "2.16":  # which finds it by itself, and warns
        graph.register_generator_state(update.generator)
    # Ray's own threads may call CUDA meanwhile.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        update()
    return graph.replay


def _observe(update: Update, step: Callable[[], None], start: dict[str, Tensor]) -> Evidence:
    update.restore(start)
    update.metric_sums.zero_()
    step()
    gradients: dict[str, list[Tensor]] = {}
    moves: dict[str, list[Tensor]] = {}
    for name, weight in update.parameters.items():
        network = name.partition(".")[0]
        gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
        gradients.setdefault(network, []).append(gradient.cpu().flatten())
        moves.setdefault(network, []).append((weight.detach().cpu() - start[name]).flatten())
    return Evidence(
        dict(zip(update.metric_names, update.metric_sums.tolist(), strict=True)),
        {network: torch.cat(parts) for network, parts in gradients.items()},
        {network: torch.cat(parts).norm() for network, parts in moves.items()},
    )


def _first_difference(expected: Evidence, found: Evidence) -> str | None:
    for name, value in expected.metrics.items():
        # Means of signed terms can lie near zero, so the tolerance has a floor.
        if not abs(found.metrics[name] - value) <= _LOSS_TOLERANCE * max(abs(value), 1.0):
            return f"{name} is {found.metrics[name]:.6g} instead of {value:.6g}"
    for what, wanted, got in (("gradient", expected.gradients, found.gradients), ("step", expected.steps, found.steps)):
        for network, tensor in wanted.items():
            error = float((got[network] - tensor).norm() / tensor.norm().clamp_min(1e-12))
            if not error <= _GRADIENT_TOLERANCE:
                return f"the {what} of {network} is off by {error:.0%}"
    return None
