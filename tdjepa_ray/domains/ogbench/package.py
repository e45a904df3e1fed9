"""Environments of the `ogbench` package, made cheap, repeatable and free of leaks.

This is the only module that reads or replaces private parts of the package. Each use says why.
"""

import ctypes
import gc
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from tdjepa_ray.domains.compatibility import restore_contacts, step_with_damping
from tdjepa_ray.domains.engine import Stage, graphics_deferred, legacy_generator, mujoco
from tdjepa_ray.domains.ogbench.system import OgbenchSystem

with graphics_deferred():
    from ogbench.locomaze import maze


@contextmanager
def _maze_file_removed() -> Iterator[None]:
    """A maze writes its model to a file from `mkstemp`, and neither closes nor deletes it. Hand it a path instead."""
    with tempfile.TemporaryDirectory() as folder:
        maze.tempfile = SimpleNamespace(mkstemp=lambda **_: (None, str(Path(folder) / "maze.xml")))
        try:
            yield
        finally:
            maze.tempfile = tempfile


@contextmanager
def global_generator_seeded(seed: int) -> Iterator[None]:
    """The package draws the ant's start, and the task when none is named, from NumPy's global generator."""
    before = np.random.get_state()
    np.random.set_state(legacy_generator(seed).get_state())
    try:
        yield
    finally:
        np.random.set_state(before)


def _return_freed_memory() -> None:
    """Compiling an arm's meshes leaves hundreds of megabytes with MuJoCo's asset cache and with glibc."""
    mujoco.mj_clearCache(mujoco.mj_getCache())
    gc.collect()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def restore_physics(env: Any) -> None:
    """Give an environment the physics of the published data, once, after its model is compiled."""
    restore_contacts(env.model)
    if env.model.opt.integrator != mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        return
    # The arm's `step` calls `mj_step` itself. So it is left no steps, and we take them in the hook before that call.
    stock, substeps, env._n_steps = type(env), env._n_steps, 0

    def set_control(self: Any, action: np.ndarray) -> None:
        stock.set_control(self, action)
        self._stepping = True

    def pre_step(self: Any) -> None:
        stock.pre_step(self)
        if vars(self).pop("_stepping", False):  # a reset calls this hook too
            step_with_damping(self.model, self.data, substeps)

    _override(env, set_control=set_control, pre_step=pre_step)


def _override(env: Any, **members: Any) -> None:
    """In a subclass, so that the package's other environments stay as they are and copies of this one inherit it."""
    env.__class__ = type(type(env).__name__, (type(env),), members)


def build(name: str, **options: Any) -> Any:
    """A bare environment with the single-task settings, except that each reset names the task."""
    with graphics_deferred(), _maze_file_removed(), global_generator_seeded(0), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*precision lowered by casting to float32")
        wrapped = gymnasium.make(
            f"{name}-singletask-task1-v0", reward_task_id=None, disable_env_checker=True, **options
        )
        env: Any = wrapped.unwrapped
        env.reset(seed=0)  # an arm's model is compiled at its first reset
    restore_physics(env)
    _return_freed_memory()
    return env


@lru_cache(maxsize=1)
def _template(domain: OgbenchSystem) -> Any:
    """An arm's model, with its meshes, is large and slow to compile. All episodes of a process share one."""
    env = build(domain.name)
    action_space = gymnasium.spaces.Box(-1.0, 1.0, (domain.action_size,), np.float32)
    # A reset takes a few random actions, which leave traces in the first observation and in the solver. The arm draws
    # them from a property that makes a new, unseeded space each time: replace it by a space that can be seeded.
    _override(env, action_space=action_space)
    return env


def start_episode(domain: OgbenchSystem, seed: int, task_number: int | None) -> tuple[Any, np.ndarray]:
    """An environment that has its own state but shares its model, and its first observation."""
    template = _template(domain)
    env = object.__new__(type(template))  # the package cannot build an environment around a compiled model
    for attribute, value in vars(template).items():
        if isinstance(value, mujoco.MjData):
            value = mujoco.MjData(template.model)
        elif isinstance(value, np.ndarray):
            value = value.copy()
        setattr(env, attribute, value)

    env.action_space.seed(seed)
    with global_generator_seeded(seed):
        observation, _ = env.reset(seed=seed, options={} if task_number is None else {"task_id": task_number})
    return env, observation


def physics_of(domain: OgbenchSystem, env: Any) -> np.ndarray:
    # The public `compute_ob_info` has them too, but computes a whole observation for it.
    buttons = env._cur_button_states if domain.button_count else ()
    return np.concatenate([env.data.qpos, env.data.qvel, buttons])


def set_physics(domain: OgbenchSystem, env: Any, physics: np.ndarray) -> None:
    qpos, qvel, buttons = domain.split(physics)
    env.set_state(qpos, qvel, *([buttons.astype(int)] if domain.button_count else []))


def stage(domain: OgbenchSystem, for_learning: bool) -> Stage:
    """The package's `visual-` observation, or its view for videos. A stored state has no task, so no goal shows."""
    is_ant = domain.name.startswith("antmaze")
    if for_learning:
        with mock.patch.object(mujoco, "Renderer"):  # the environment would render at each step of its reset
            env = build(f"visual-{domain.name}")
        viewpoint = env.custom_camera if is_ant else "front_pixels"
    elif is_ant:
        env = build(domain.name)
        env.model.material("target").rgba[3] = 0.0
        viewpoint = env.custom_camera
    else:
        env = build(domain.name, visualize_info=False)
        viewpoint = "front"

    def pose(physics: np.ndarray) -> mujoco.MjData:
        set_physics(domain, env, physics)
        return env.data

    return Stage(env.model, viewpoint, pose)
