"""The time, memory and disk that one trial of a sweep has yet to take."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tdjepa_ray import domains
from tdjepa_ray.api.sweeps import rates
from tdjepa_ray.api.sweeps.checking import Checked
from tdjepa_ray.api.sweeps.sizes import Size, size_of
from tdjepa_ray.config.settings import Settings
from tdjepa_ray.datasets.sample import sample_size
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import FINETUNE, method_class, own
from tdjepa_ray.training.cost import Cost, cpu_seconds, update_cost
from tdjepa_ray.training.replay.recent import ring_rows

if TYPE_CHECKING:
    from tdjepa_ray.runtime.tune.capacity import TrialCapacity

_CUDA_CONTEXT_BYTES = 2**30
_NO_SHAPE = {"seed", "clip", "steps", "decay_steps", "episodes", "eval_every", "checkpoint_every", "mode"}


class _Point:
    """What the trials of one grid point share."""

    def __init__(self, trial: Checked, measured: dict[str, Any]) -> None:
        self.method = FINETUNE if trial.spec.finetunes else trial.spec.method
        self.size: Size = size_of(trial)
        self.settings: Settings = method_class(self.method).settings_class.checked(trial.settings)
        # Only whole numbers and names shape a network, and a state's size hardly matters until it doubles twice.
        shapes = {k: v for k, v in trial.settings.items() if not isinstance(v, float | None) and k not in _NO_SHAPE}
        seen = self.size.observation
        self._key = repr((self.method, shapes, seen.bit_length() // 4 if isinstance(seen, int) else seen))
        self._measured = measured

    @cached_property
    def cost(self) -> Cost:
        return self._once(update_cost)

    @cached_property
    def core_seconds(self) -> float:
        return self._once(cpu_seconds, self.cost)

    def _once[T](self, measure: Callable[..., T], *more: Any) -> T:
        if (key := measure.__name__ + self._key) not in self._measured:
            with own.blamed(own.short_name(self.method), own.files_of(method_class(self.method))):
                self._measured[key] = measure(self.method, self.settings, *self.size[1:3], *more)
        return self._measured[key]


class Estimator:
    def __init__(self) -> None:
        self._points: dict[tuple, _Point] = {}
        self._measured: dict[str, Any] = {}

    def seconds(self, trial: Checked, capacity: TrialCapacity) -> float:
        """For which it holds its slot. Trials that share a GPU are counted as taking turns on it."""
        point, gpus, left = self._point(trial), capacity.gpus, trial.steps - trial.step
        if gpus:
            arithmetic = point.cost.operations / rates.GPU_RATE / len(capacity.bundles.learners)
            each = max(rates.GPU_LEAST_SECONDS, arithmetic) * capacity.sharing
        else:
            each = (1 + rates.RAY_SHARE) * point.core_seconds / capacity.threads
        updates = point.settings.predictor_updates
        training = left * each + rates.PREDICTOR_SECONDS * updates * (trial.steps >= updates and not gpus)
        simulating = _simulating_seconds(trial, point.settings, bool(gpus))
        helpers = [bundle for bundle in (*capacity.bundles.evaluators, *capacity.bundles.workers) if bundle["CPU"]]
        return rates.TRIAL_SECONDS + (max(training, simulating / len(helpers)) if helpers else training + simulating)

    def memory(self, trial: Checked) -> tuple[int, int]:
        """The bytes of its networks with their batch, and of its data."""
        point = self._point(trial)
        data = (point.size.rows + ring_rows(point.settings)) * point.size.resident_bytes
        return point.cost.memory, min(data, point.settings.memory or data)

    def disk(self, trial: Checked) -> int:
        point = self._point(trial)
        settings, size = point.settings, point.size
        sample = size.stored_bytes(sample_size(size.rows, settings.inference_samples, settings.stack), settings.stack)
        return _times(trial, settings.checkpoint_every) * point.cost.checkpoint + sample * (trial.state == "new")

    def check_gpu_memory(self, trials: Sequence[Checked], sharing: int, gpu_bytes: int) -> None:
        """Frames may stay in host memory, but states are expected on the GPU."""
        for trial in trials:
            networks, data = self.memory(trial)
            needed = networks + data * (not trial.spec.pixels)
            if (total := needed * sharing + _CUDA_CONTEXT_BYTES) > gpu_bytes:
                fitting = max(1, (gpu_bytes - _CUDA_CONTEXT_BYTES) // needed)
                raise UserError(
                    f"{sharing} trials such as {trial.spec.name} need {total / 1e9:.1f} GB, and a GPU has "
                    f"{gpu_bytes / 1e9:.1f}. Set trials_per_learner to {fitting}."
                )

    def _point(self, trial: Checked) -> _Point:
        key = trial.spec.comparison_group, id(trial.spec.point)
        if key not in self._points:
            self._points[key] = _Point(trial, self._measured)
        return self._points[key]


def _times(trial: Checked, every: int) -> int:
    """How often something is still due: at step 0, at each multiple of `every`, and at the end."""
    return (trial.state == "new") + (-(-trial.steps // every) - trial.step // every if every else 1)


def _simulating_seconds(trial: Checked, settings: Settings, on_gpu: bool) -> float:
    """Of evaluations, the clip and online rollouts."""
    spec = trial.spec
    domain = trial.job.tasks.domain if trial.job else domains.DOMAINS.get(spec.env or spec.data.domain or "")
    if domain is None:
        return 0.0
    step = rates.step_seconds(domain.name, spec.pixels, on_gpu)
    rollouts = getattr(settings, "environment_steps", 0) * (1 - trial.step / trial.steps)
    tasks = len(spec.tasks) + len(spec.rewards) or len(domain.tasks)
    batches = 1 if domain.suite == "dmc" and not spec.pixels else tasks
    episodes = domain.time_limit * (batches * rates.POLICY_SECONDS + tasks * settings.eval_episodes * step)
    scoring = _times(trial, settings.eval_every) * (rates.EVALUATION_SECONDS + episodes)
    scoring += rates.CLIP_SECONDS * (settings.clip and spec.records_video)
    return rollouts * (step + rates.POLICY_SECONDS) + scoring * bool(settings.eval_every)
