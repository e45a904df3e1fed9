"""The training loop, as a plain object. It reads and writes no file: what is to be stored, it returns."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch

from tdjepa_ray.datasets.manifest import Statistics
from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.methods import method_class
from tdjepa_ray.runs.checkpoints import TRAINING, WEIGHTS
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.training.acceleration import accelerate
from tdjepa_ray.training.buffer import ReplayBuffer
from tdjepa_ray.training.diagnostics import feature_ranks
from tdjepa_ray.training.update import Update


class Diverged(TdjepaError):
    pass


@dataclass(frozen=True)
class Report:
    """Where the learner is, and whatever fell due there."""

    step: int
    metrics: Line | None = None
    snapshot: bytes | None = None  # weights to evaluate
    checkpoint: dict[str, bytes] | None = None


class Learner:
    """Make it, `fill` it with every row, `start` it, then `advance` it to the end."""

    def __init__(self, config: RunConfig, lengths: np.ndarray, observations: Statistics, device: str) -> None:
        self.config, self.settings = config, config.typed_settings()
        sizes, seed = (config.data.observation_size, config.data.action_size), self.settings.seed
        self.agent = method_class(config.method).fresh(self.settings, *sizes, derive_seed(seed, "weights"))
        if self.settings.standardise:
            self.agent.see.fit(torch.tensor(observations.mean), torch.tensor(observations.deviation))
        self.agent.to(device)
        self.generator = torch.Generator(device).manual_seed(derive_seed(seed, "batches"))
        self.buffer = ReplayBuffer(lengths, *sizes, self.agent.horizon, self.generator)
        self.step = 0
        self._window_start = 0
        self._timed_since = (0, 0.0)
        self._seconds_per_update = math.inf

    def fill(self, first_row: int, columns: Mapping[str, np.ndarray]) -> None:
        self.buffer.fill(first_row, {**columns, "action": self.config.data.to_unit_range(columns["action"])})

    def start(self, checkpoint: Mapping[str, bytes] | None = None) -> Report:
        """Prepare the update, then continue from `checkpoint`, or else report step 0."""
        on_gpu = self.generator.device.type == "cuda"
        has_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        bf16 = has_bf16 if self.settings.precision == "auto" else self.settings.precision == "bf16"
        self.buffer.seal()
        self.update = Update(self.agent, self.buffer, self.generator)
        # The proof runs on the initial weights. Trained ones have gradients near zero, which rounding would swamp.
        self.run_update = accelerate(
            self.update, bf16, on_gpu if self.settings.compile is None else self.settings.compile
        )
        if checkpoint is not None:
            self._restore(checkpoint)
        self._timed_since = (self.step, time.perf_counter())
        return self._report() if checkpoint is None else Report(self.step)

    def advance(self, seconds: float = 0.5) -> Report:
        """Update for about that long, or until something falls due. Where the calls end changes no result."""
        intervals = (self.settings.log_every, self.settings.eval_every, self.settings.checkpoint_every)
        until_due = min(self.settings.steps - self.step, *(every - self.step % every for every in intervals if every))
        count = min(until_due, max(1, int(seconds / self._seconds_per_update)))
        began = time.perf_counter()
        for _ in range(count):
            self.run_update()
        self.step += count
        sums = self.update.metric_sums.tolist()  # the only wait for the device
        self._seconds_per_update = (time.perf_counter() - began) / count
        for name, total in zip(self.update.metric_names, sums, strict=True):
            if not math.isfinite(total):
                raise Diverged(f"The loss term {name!r} is not finite at step {self.step} or just before")
        return self._report()

    def checkpoint(self) -> dict[str, bytes]:
        state = self.update.state() | {
            "step": torch.tensor(self.step),
            "window_start": torch.tensor(self._window_start),
        }
        self._check_finite(state)
        weights = {name: state.pop(name) for name in self.agent.weights()}
        return {WEIGHTS: safetensors.torch.save(weights), TRAINING: safetensors.torch.save(state)}

    def _report(self) -> Report:
        def due(every: int) -> bool:
            return self.step in (0, self.settings.steps) or (every > 0 and self.step % every == 0)

        metrics = self._close_window() if self.step and due(self.settings.log_every) else None
        checkpoint = self.checkpoint() if due(self.settings.checkpoint_every) else None
        snapshot = None
        if self.settings.eval_every and due(self.settings.eval_every):
            snapshot = checkpoint[WEIGHTS] if checkpoint else self._snapshot()
        return Report(self.step, metrics, snapshot, checkpoint)

    def _snapshot(self) -> bytes:
        self._check_finite(weights := self.agent.weights())
        return safetensors.torch.save(weights)

    def _close_window(self) -> Line:
        means = (self.update.metric_sums / (self.step - self._window_start)).tolist()
        (since_step, since), now = self._timed_since, time.perf_counter()
        self.update.metric_sums.zero_()
        self._window_start, self._timed_since = self.step, (self.step, now)
        line = {"step": self.step, "time": time.time(), "updates_per_second": (self.step - since_step) / (now - since)}
        return line | dict(zip(self.update.metric_names, means, strict=True)) | feature_ranks(self.agent, self.buffer)

    def _restore(self, checkpoint: Mapping[str, bytes]) -> None:
        state = safetensors.torch.load(checkpoint[WEIGHTS]) | safetensors.torch.load(checkpoint[TRAINING])
        self.step, self._window_start = int(state["step"]), int(state["window_start"])
        try:
            same_stream = self.update.restore(state)
        except (KeyError, RuntimeError) as error:
            raise UserError(
                f"The checkpoint does not fit config.json's settings ({error}). Restore that file."
            ) from None
        if not same_stream:
            self.generator.manual_seed(derive_seed(self.settings.seed, "batches", self.step))

    def _check_finite(self, tensors: Mapping[str, torch.Tensor]) -> None:
        for name, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise Diverged(f"The values of {name} are not finite at step {self.step}")
