"""`tdjepa train` and `tdjepa quickstart`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tdjepa_ray.api.configuring import merge_settings, plan_training, with_preset
from tdjepa_ray.api.data.collecting import collect
from tdjepa_ray.api.methods import try_own_method
from tdjepa_ray.api.running import TrainResult, carry_out
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.jobs import Request
from tdjepa_ray.methods import Method
from tdjepa_ray.methods.td_jepa import TdJepa
from tdjepa_ray.policy.prompting.rewards import Rewards
from tdjepa_ray.policy.tasks import Names
from tdjepa_ray.runs.run import CONFIG
from tdjepa_ray.storage import Location, Where

_QUICKSTART_DOMAIN, _QUICKSTART_EPISODES = "cheetah", 1000
# Tuned on this data, to score in a third of the updates that it would get by default.
_QUICKSTART_SETTINGS = {
    "steps": 4000,
    "discount": 0.99,
    "target_rate": 0.08,
    "learning_rate": 4e-3,
    "task_learning_rate": 3e-4,
    "state_learning_rate": 6e-3,
    "actor_learning_rate": 3e-3,
    "task_depth": 1,
    "noise_scale": 0.1,
    "goal_z_probability": 0.4,
    "linear_z_probability": 0.5,
}


def train(
    data: Where,
    out: Where,
    *,
    method: Method | None = None,
    preset: str | None = None,
    pixels: bool = False,
    tasks: Names = None,
    rewards: Rewards | None = None,
    env: str | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    eval_every: int | None = None,
    checkpoint_every: int | None = None,
    seed: int | None = None,
    set: Mapping[str, Any] | None = None,
    memory: int | str | None = None,
    learners: int = 1,
    cpus: int | None = None,
    gpus: int | None = None,
    address: str | None = None,
) -> TrainResult:
    """Train one agent on a dataset, or continue the run in `out`.

    `method` is a name, FILE.py:CLASS or a class. New runs default to `td-jepa`, with the preset `fast` on a GPU
    and `small` on a CPU.
    """
    options = {"episodes": episodes, "steps": steps, "eval_every": eval_every, "checkpoint_every": checkpoint_every}
    explicit = merge_settings(options | {"seed": seed, "memory": memory, "pixels": pixels or None}, set)
    request, dataset, folder = Request(cpus, gpus, learners), Dataset.open(data), Location.of(out)
    with folder.claim((CONFIG,), "run"):
        job = plan_training(folder, dataset, method, preset, explicit, tasks, rewards, env)
        try_own_method(job.run.config)
        chosen = preset or (folder / CONFIG).exists()
        return carry_out(job, request, address, on_gpu=None if chosen else partial(with_preset, job, "fast", explicit))


def quickstart(
    out: Where = "quickstart", *, seed: int = 0, set: Mapping[str, Any] | None = None, address: str | None = None
) -> TrainResult:
    """Collect reward-free cheetah data into `out`/data, then train and evaluate TD-JEPA in `out`/run."""
    folder = Location.of(out)
    explicit = merge_settings({"seed": seed}, set)
    TdJepa.resolve(Situation(), explicit)
    if not (folder / "run" / CONFIG).exists():
        explicit = _QUICKSTART_SETTINGS | explicit
        explicit.setdefault("decay_steps", 3 * TdJepa.resolve(Situation(), explicit).steps // 4)

    from tdjepa_ray.runtime.cluster.connection import connect

    with connect(address, dashboard=True):
        collect(_QUICKSTART_DOMAIN, _QUICKSTART_EPISODES, folder / "data", seed=seed)
        return train(folder / "data", folder / "run", preset="small", set=explicit)
