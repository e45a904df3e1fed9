"""Environments of the `ogbench` package, made cheap, repeatable and free of leaks."""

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

from tdjepa_ray.domains.compatibility import restore_physics
from tdjepa_ray.domains.engine import Stage, graphics_deferred, legacy_generator, mujoco
from tdjepa_ray.domains.ogbench import OgbenchDomain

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
def _global_generator_seeded(seed: int) -> Iterator[None]:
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


def _build(name: str, **options: Any) -> Any:
    """A bare environment with the single-task settings, except that each reset names the task."""
    with graphics_deferred(), _maze_file_removed(), _global_generator_seeded(0), warnings.catch_warnings():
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
def _template(domain: OgbenchDomain) -> Any:
    """An arm's model, with its meshes, is large and slow to compile. All episodes of a process share one."""
    env = _build(domain.name)
    action_space = gymnasium.spaces.Box(-1.0, 1.0, (domain.action_size,), np.float32)
    # A reset takes a few random actions, which leave traces in the first observation and in the solver. The arm draws
    # them from a property that makes a new, unseeded space each time: replace it by a space that can be seeded.
    env.__class__ = type(type(env).__name__, (type(env),), {"action_space": action_space})
    return env


def start_episode(domain: OgbenchDomain, seed: int, task_number: int | None) -> tuple[Any, np.ndarray]:
    """An environment that has its own state but shares its model, and its first observation."""
    template = _template(domain)
    env = object.__new__(type(template))
    for attribute, value in vars(template).items():
        if isinstance(value, mujoco.MjData):
            value = mujoco.MjData(template.model)
        elif isinstance(value, np.ndarray):
            value = value.copy()
        setattr(env, attribute, value)

    env.action_space.seed(seed)
    with _global_generator_seeded(seed):
        observation, _ = env.reset(seed=seed, options={} if task_number is None else {"task_id": task_number})
    return env, observation


def physics_of(domain: OgbenchDomain, env: Any) -> np.ndarray:
    buttons = env._cur_button_states if domain.button_count else ()
    return np.concatenate([env.data.qpos, env.data.qvel, buttons])


def stage(domain: OgbenchDomain, for_learning: bool) -> Stage:
    """The package's `visual-` observation, or its view for videos. A stored state has no task, so no goal shows."""
    is_ant = domain.name.startswith("antmaze")
    if for_learning:
        with mock.patch.object(mujoco, "Renderer"):  # the environment would draw at each step of its reset
            env = _build(f"visual-{domain.name}")
        viewpoint = env.custom_camera if is_ant else "front_pixels"
    elif is_ant:
        env = _build(domain.name)
        env.model.material("target").rgba[3] = 0.0
        viewpoint = env.custom_camera
    else:
        env = _build(domain.name, visualize_info=False)
        viewpoint = "front"

    def pose(physics: np.ndarray) -> mujoco.MjData:
        qpos, qvel, buttons = domain.split(physics)
        env.set_state(qpos, qvel, *([buttons.astype(int)] if domain.button_count else []))
        return env.data

    return Stage(env.model, viewpoint, pose)
