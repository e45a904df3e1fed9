"""How long a sweep's trials will take, and how much of a GPU's memory each needs."""

from collections.abc import Sequence

import numpy as np

from tdjepa_ray import domains
from tdjepa_ray.api.sweeps.checking import Checked
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import FINETUNE, method_class
from tdjepa_ray.methods.agent import Shape
from tdjepa_ray.methods.choices import ActionShape
from tdjepa_ray.training.buffer import Store
from tdjepa_ray.training.cost import Cost, core_rate, update_cost
from tdjepa_ray.training.recent import ring_rows

_CPU_EFFICIENCY, _CPU_OVERHEAD_SECONDS = 0.75, 0.011  # fitted to the `small` and `paper` rates of docs/performance.md
_GPU_RATE, _GPU_LEAST_SECONDS = 100e12, 0.001  # assumed
_CUDA_CONTEXT_BYTES = 2**30
_UNKNOWN_SIZES = 32, 8


class Estimator:
    def __init__(self) -> None:
        self._costs: dict[str, Cost] = {}

    def seconds(self, trial: Checked, gpus: float, threads: float) -> float:
        """Of training that is still to do. Trials that share a GPU are counted as taking turns on it."""
        operations = self._cost(trial).operations
        if gpus:
            return (
                (trial.steps - trial.step)
                * max(_GPU_LEAST_SECONDS, operations / _GPU_RATE / max(1, gpus))
                / min(1, gpus)
            )
        return (trial.steps - trial.step) * (
            _CPU_OVERHEAD_SECONDS + operations / (_CPU_EFFICIENCY * core_rate() * threads)
        )

    def check_gpu_memory(self, trials: Sequence[Checked], sharing: int, gpu_bytes: int) -> None:
        """Frames may stay in host memory, but states are expected on the GPU."""
        for trial in {id(trial.job): trial for trial in trials if trial.job}.values():
            assert trial.job
            config, needed = trial.job.run.config, self._cost(trial).memory
            if not config.pixels:
                rows = np.sum(trial.job.dataset.lengths(config.settings["episodes"]) + 1) + ring_rows(
                    config.typed_settings()
                )
                data = int(rows) * Store.row_bytes(config.stored_shape, config.stored_action_size)
                needed += min(data, config.settings["memory"] or data)
            if (total := needed * sharing + _CUDA_CONTEXT_BYTES) > gpu_bytes:
                fitting = max(1, (gpu_bytes - _CUDA_CONTEXT_BYTES) // needed)
                raise UserError(
                    f"{sharing} trials such as {trial.spec.name} need {total / 1e9:.1f} GB, and a GPU has "
                    f"{gpu_bytes / 1e9:.1f}. Set trials_per_learner to {fitting}."
                )

    def _cost(self, trial: Checked) -> Cost:
        spec = trial.spec
        method = FINETUNE if spec.finetunes else spec.method
        values = trial.job.run.config.settings if trial.job else spec.point.resolved
        observation, actions = _sizes(trial)
        # Only whole numbers and names shape a network, and a state's size hardly matters until it doubles twice.
        shapes = {k: v for k, v in values.items() if not isinstance(v, float | None) and k not in _NO_SHAPE}
        key = repr((method, shapes, observation.bit_length() // 4 if isinstance(observation, int) else observation))
        if key not in self._costs:
            self._costs[key] = update_cost(
                method, method_class(method).settings_class.checked(values), observation, actions
            )
        return self._costs[key]


_NO_SHAPE = {"seed", "clip", "steps", "episodes", "eval_every", "checkpoint_every", "mode"}


def _sizes(trial: Checked) -> tuple[Shape, ActionShape]:
    if trial.job:
        return trial.job.run.config.network_sizes
    domain = domains.DOMAINS.get(trial.spec.data.domain or "")
    states, actions = (domain.observation_size, domain.action_size) if domain else _UNKNOWN_SIZES
    return (64, 64) if trial.spec.pixels else states, actions
