"""A run's learner, as a plain object. It reads and writes no file: what is to be stored, it returns."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.torch
import torch

from tdjepa_ray.datasets.actions import to_unit_range
from tdjepa_ray.datasets.manifest import Statistics
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import method_class
from tdjepa_ray.methods.agent import Batch
from tdjepa_ray.methods.finetune import Finetune
from tdjepa_ray.networks import Standardiser
from tdjepa_ray.networks.team import least, team
from tdjepa_ray.runs.checkpoints import TRAINING, WEIGHTS
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.logs import Line
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.training.acceleration import accelerate, compiling_pays
from tdjepa_ray.training.base_learner import BaseLearner
from tdjepa_ray.training.diagnostics import feature_ranks, held_out_errors
from tdjepa_ray.training.replay.buffer import ReplayBuffer, Store
from tdjepa_ray.training.replay.feed import HostFeed
from tdjepa_ray.training.replay.layout import Layout
from tdjepa_ray.training.replay.recent import MixedBuffer, Piece, Ring, ring_rows
from tdjepa_ray.training.update import Update


@dataclass(frozen=True)
class Report:
    """Where the learner is, and whatever fell due there."""

    step: int
    metrics: Line | None = None
    snapshot: bytes | None = None  # weights to evaluate
    checkpoint: dict[str, bytes] | None = None


class Learner(BaseLearner):
    """Make it, `fill` it with what its layout holds, `start` it, then `advance` it to the end.

    Whenever it has reached a multiple of a window's period, fill in the next segment before it advances again.
    Several learners make every call together, and the first of them returns what is to be stored.
    """

    def __init__(self, config: RunConfig, layout: Layout, observations: Statistics | None, device: str) -> None:
        self.config, self.settings, self.layout = config, config.typed_settings(), layout
        seed, where = self.settings.seed, "cpu" if layout.kind == "host" else device
        agent = method_class(config.method).fresh(self.settings, *config.network_sizes, derive_seed(seed, "weights"))
        if self.settings.standardise and observations and isinstance(agent.see, Standardiser):
            agent.see.fit(torch.tensor(observations.mean), torch.tensor(observations.deviation))
        self._sampling_agent = copy.deepcopy(agent) if layout.kind == "host" else agent
        online = range(layout.rows, layout.rows + ring_rows(self.settings))
        super().__init__(agent.to(device), Store(online.stop, config.stored_shape, agent.action_size, where), seed)
        self._ring = Ring(online, agent.settings.online_size) if online else None
        fragments = layout.places * max(len(segment.fragments) for segment in layout.segments) + len(online) // 2
        self.buffer = self._new_buffer(self.generator, fragments, MixedBuffer if online else ReplayBuffer)
        self._largest_reward = 0.0
        self._turns = range(0)
        self._feed: HostFeed | None = None
        self._held_out: ReplayBuffer | None = None
        self._logged_at = 0
        self._timed_since = (0, 0.0)
        self._seconds_per_update = math.inf

    def fill(self, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        self._store(rows, {**columns, "action": to_unit_range(columns["action"], self.config.data.action_bounds)})
        self._largest_reward = float(np.max(columns.get("reward", 0), initial=self._largest_reward))

    def add(self, pieces: Iterable[Piece]) -> None:
        """Take in newly collected transitions."""
        assert self._ring
        for columns, start in pieces:
            self.fill(self._ring.place(len(columns["action"]), start), columns)
        self._turns = range(0)

    def start(self, checkpoint: Mapping[str, bytes] | None = None, initial: bytes | None = None) -> Report:
        """Prepare the update, then continue from `checkpoint`, or else report step 0, with the `initial` weights."""
        on_gpu = self.agent.device.type == "cuda"
        has_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        bf16 = has_bf16 if self.settings.precision == "auto" else self.settings.precision == "bf16"
        files = [checkpoint[WEIGHTS], checkpoint[TRAINING]] if checkpoint else []
        state = {name: value for file in files for name, value in safetensors.torch.load(file).items()}
        self.step = int(state.get("step", 0))
        self._follow_window()
        if load := self.layout.held_out_load:
            self._held_out = self._new_buffer(torch.Generator(self.generator.device), len(load.segment.fragments))
            self._held_out.draw_from(load.segment.fragments.moved(load.row))
        self.update = Update(self.agent, self._batch_source(), self.generator)
        # The proof runs on the initial weights. Trained ones have gradients near zero, which rounding would swamp.
        asked = self.settings.compile
        compiled = on_gpu and compiling_pays(self.settings) if asked is None else asked
        self.run_update = accelerate(self.update, bf16, compiled, captured=asked is None)
        if state:
            self._restore(state)
        elif initial and isinstance(self.agent, Finetune):
            self.agent.begin(safetensors.torch.load(initial), -least(-self._largest_reward))
        self._timed_since = (self.step, time.perf_counter())
        return self._report() if checkpoint is None else Report(self.step)

    def advance(self, seconds: float = 0.5, until: int | None = None) -> Report:
        """Update for about that long, or to the step `until`, or until something falls due.

        Where the calls end changes no result.
        """
        s = self.settings
        intervals = (s.log_every, s.eval_every, s.checkpoint_every, self.layout.period)
        until_due = min((until or s.steps) - self.step, *(every - self.step % every for every in intervals if every))
        count = int(least(min(until_due, max(1, int(seconds / self._seconds_per_update)))))
        self._follow_window()
        began = time.perf_counter()
        self._run_updates(self._feed.batches(count) if self._feed else range(count))
        self._seconds_per_update = (time.perf_counter() - began) / count
        return self._report()

    def checkpoint(self) -> dict[str, bytes]:
        state = self.update.state() | {
            "step": torch.tensor(self.step),
            "window_start": torch.tensor(self._logged_at),
        }
        self._check_finite(state)
        weights = {name: state.pop(name) for name in self.agent.weights()}
        return {WEIGHTS: safetensors.torch.save(weights), TRAINING: safetensors.torch.save(state)}

    def acting_weights(self) -> bytes:
        """The part of the weights that a rollout worker needs."""
        weights = self.agent.weights()
        return safetensors.torch.save({name: weights[name] for name in weights if not name.startswith("successor.")})

    def _new_buffer(self, generator: torch.Generator, fragments: int, kind: type = ReplayBuffer) -> ReplayBuffer:
        return kind(self.store, generator, fragments, self.agent.horizon, self.settings.stack)

    def _batch_source(self) -> Callable[[], Batch]:
        if self.layout.kind != "host":
            return partial(self.agent.new_batch, self.buffer)
        drawn_from = self.generator.get_state()
        feed = self._feed = HostFeed(self._sampling_agent, self.buffer, self.agent.device)
        self.generator.set_state(drawn_from)
        return lambda: feed.batch

    def _follow_window(self) -> None:
        if self._turns != (turns := self.layout.turns(self.step)):
            if self._ring and isinstance(self.buffer, MixedBuffer):
                self.buffer.mix(self.layout.fragments(self.step), self._ring.fragments())
            else:
                self.buffer.draw_from(self.layout.fragments(self.step))
            self._turns = turns

    def _report(self) -> Report:
        def due(every: int) -> bool:
            return self.step in (0, self.settings.steps) or (every > 0 and self.step % every == 0)

        metrics = self._metrics_line() if self.step and due(self.settings.log_every) else None
        if team.rank:
            return Report(self.step)
        checkpoint = self.checkpoint() if due(self.settings.checkpoint_every) else None
        snapshot = None
        if self.settings.eval_every and due(self.settings.eval_every):
            snapshot = checkpoint[WEIGHTS] if checkpoint else self.weights()
        return Report(self.step, metrics, snapshot, checkpoint)

    def _metrics_line(self) -> Line:
        means = (self.update.metric_sums / (self.step - self._logged_at)).tolist()
        (since_step, since), now = self._timed_since, time.perf_counter()
        self.update.metric_sums.zero_()
        self._logged_at, self._timed_since = self.step, (self.step, now)
        line = {"step": self.step, "time": time.time(), "updates_per_second": (self.step - since_step) / (now - since)}
        line |= dict(zip(self.update.metric_names, means, strict=True)) | feature_ranks(self.agent, self.buffer)
        return line | (held_out_errors(self.agent, self._held_out, self._sampling_agent) if self._held_out else {})

    def _restore(self, state: Mapping[str, torch.Tensor]) -> None:
        self._logged_at = int(state["window_start"])
        try:
            same_stream = self.update.restore(state)
        except (KeyError, RuntimeError) as error:
            raise UserError(
                f"The checkpoint does not fit config.json's settings ({error}). Restore that file."
            ) from None
        if not same_stream:
            self.generator.manual_seed(derive_seed(self.settings.seed, "batches", self.step))
