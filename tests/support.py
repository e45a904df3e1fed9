"""What several test files share."""

import ctypes.util
import json
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest

STARTUP = Path(__file__).with_name("startup")
TINY = {
    "batch_size": 16,
    "actor_width": 16,
    "successor_width": 16,
    "critic_width": 16,
    "flow_width": 16,
    "task_width": 16,
    "task_size": 8,
    "state_size": 8,
    "log_every": 10,
    "decay_steps": 7000,  # so that runs of any length share a schedule
    "eval_episodes": 1,
    "inference_samples": 500,
    "clip": False,
    "predictor_updates": 50,
}


def known_to(method, settings):
    """Those of `settings` that the method has."""
    from tdjepa_ray.methods import method_class

    return {key: value for key, value in settings.items() if key in method_class(method).settings_class.model_fields}


def tiny(method="td-jepa"):
    return known_to(method, TINY)


def as_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def need(available, what):
    """Skip where a system package is missing, except in CI."""
    if not available:
        (pytest.fail if os.environ.get("TDJEPA_NO_SKIPS") else pytest.skip)(f"needs {what}")


@cache
def _has_graphics_libraries():
    return all(map(ctypes.util.find_library, ("EGL", "EGL_mesa", "OSMesa")))


def need_rendering():
    """Looks for the system's libraries only, so that a break of our own renderer fails."""
    need(_has_graphics_libraries(), "EGL and OSMesa")


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def actors(title):
    """This process's Ray workers whose title begins so."""

    def has_it(process):
        with suppress(psutil.NoSuchProcess):
            return " ".join(process.cmdline()).startswith(f"ray::{title}")

    return list(filter(has_it, psutil.Process().children(recursive=True)))


def outcome(run):
    """All that must be equal between a run that was interrupted and one that was not."""
    last = max((run / "checkpoints").iterdir())
    timeless = [line | {"time": 0, "updates_per_second": 0} for line in lines(run / "metrics.jsonl")]
    return json.loads((last / "complete.json").read_text()), timeless, lines(run / "evaluations.jsonl")


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def exorl_episode(steps=5, seed=0, sizes=(24, 6, 18)):
    random = np.random.default_rng(seed)
    episode = {
        "observation": random.normal(size=(steps + 1, sizes[0])).astype(np.float32),
        "action": random.uniform(-1, 1, (steps + 1, sizes[1])).astype(np.float32),
        "physics": random.normal(size=(steps + 1, sizes[2])),
        "reward": random.random((steps + 1, 1), np.float32),
        "discount": np.ones((steps + 1, 1), np.float32),
    }
    episode["action"][0] = 0
    return episode


def write_exorl(folder, episodes):
    folder.mkdir(parents=True, exist_ok=True)
    for k, episode in enumerate(episodes):
        np.savez_compressed(folder / f"episode_{k:06d}_{len(episode['action']) - 1}.npz", **episode)
    return folder


def buffer_of(lengths, columns, generator, horizon=1, stack=0):
    from tdjepa_ray.training.replay.buffer import ReplayBuffer, Store
    from tdjepa_ray.training.replay.fragments import Fragments

    store = Store(int(np.sum(lengths + 1)), columns["observation"].shape[1:], 1, "cpu")
    store.fill(np.arange(store.size), columns)
    buffer = ReplayBuffer(store, generator, len(lengths), horizon, stack)
    buffer.draw_from(Fragments.of_episodes(lengths))
    return buffer
