"""Cameras for learning against dm_control and ogbench, their frames on disk, and the choice of an EGL device."""

from contextlib import closing

import numpy as np
import pytest
from support import need_rendering

from benchmarks.rendering import original_frames
from tdjepa_ray.collection.noise import explore
from tdjepa_ray.datasets.rows import to_parquet
from tdjepa_ray.domains import DOMAINS, domain
from tdjepa_ray.domains.rendering import cameras
from tdjepa_ray.domains.rendering.egl import Device, choose

_QUICK = ("cheetah", "antmaze-medium", "scene")
FIRST, OTHER, HIDDEN, SOFTWARE = Device(0, False), Device(1, False), Device(None, False), Device(None, True)


@pytest.fixture(autouse=True)
def no_backend_chosen(monkeypatch):
    need_rendering()
    monkeypatch.delenv("MUJOCO_GL", raising=False)


def render(name, states):
    with closing(domain(name).camera(64, for_learning=True)) as camera:
        return np.array([camera.frame(state) for state in states])


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in _QUICK else pytest.mark.slow) for n in DOMAINS])
def test_frames_equal_the_originals(name, tmp_path):
    original = original_frames(name, 2, tmp_path)
    frames = render(name, original["physics"])
    np.testing.assert_array_equal(frames, original["pixels"])
    assert np.abs(frames.astype(int) - original.get("observed", frames)).mean() < 1
    assert (frames[0] != frames[1]).any()


@pytest.mark.slow
def test_the_busiest_frames_take_at_most_a_third_of_their_raw_size():
    states = explore(domain("quadruped"), 0, range(1))[0]["physics"][300:450]
    states[:, :2] += np.arange(150)[:, None] * [0.05, 0.02]  # a run, which moves the whole floor
    frames = render("quadruped", states)
    assert len(to_parquet({"pixels": frames})) <= frames.nbytes / 3


@pytest.mark.parametrize(
    ("devices", "visible", "chosen"),
    [
        ([HIDDEN, OTHER, FIRST, SOFTWARE], "3,1", 2),
        ([OTHER, FIRST, SOFTWARE], None, 1),
        ([FIRST, SOFTWARE], "", 1),
        ([HIDDEN, SOFTWARE], "3", 1),
        ([HIDDEN, SOFTWARE], None, None),
    ],
)
def test_egl_takes_the_own_gpu_or_software(devices, visible, chosen):
    assert choose(devices, visible) == chosen


def test_egl_never_takes_the_gpu_of_another():
    with pytest.raises(RuntimeError, match="no software device"):
        choose([FIRST, HIDDEN], "")


def test_a_process_without_a_gpu_renders_in_software(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not cameras.renders_on_gpu()
