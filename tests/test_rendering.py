"""Cameras, and the choice of a backend. These tests need both EGL and OSMesa to be installed."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import need_rendering

from tdjepa_ray.domains import domain
from tdjepa_ray.domains.rendering import cameras
from tdjepa_ray.domains.rendering.cameras import RenderingUnavailable, backend
from tdjepa_ray.errors import UserError


@pytest.fixture(autouse=True)
def no_backend_chosen(monkeypatch):
    need_rendering()
    monkeypatch.delenv("MUJOCO_GL", raising=False)


@pytest.fixture
def broken_driver(tmp_path, monkeypatch):
    """Runs the given code at the start of each rendering process."""

    def install(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)
        cameras._probe.cache_clear()

    yield install
    cameras._probe.cache_clear()


def start(name, seed=0):
    return domain(name).simulator([seed]).physics()[0]


@pytest.mark.parametrize("name", ["quadruped", "pointmass", "antmaze-medium"])
def test_a_frame_shows_its_state_and_nothing_else(name):
    with closing(domain(name).camera(96)) as camera:
        first, other, again = (camera.frame(start(name, seed)) for seed in (0, 1, 0))
    assert (first.shape, first.dtype) == ((96, 96, 3), np.uint8)
    assert (first[..., 0].astype(int) - first[..., 2] > 30).any()  # the bodies are orange, and all else is blue or grey
    assert (first != other).any()
    np.testing.assert_array_equal(first, again)


def test_buttons_show_their_state_and_spoil_no_other_camera():
    physics = start("puzzle-3x3")
    with closing(domain("walker").camera(64)) as other, closing(domain("puzzle-3x3").camera(64)) as camera:
        before = other.frame(start("walker"))
        off, on = (camera.frame(np.concatenate([physics[:-9], np.full(9, state)])) for state in (0, 1))
        np.testing.assert_array_equal(other.frame(start("walker")), before)
    assert off[..., 0].sum() > on[..., 0].sum() and off[..., 2].sum() < on[..., 2].sum()  # red when off, blue when on


def test_the_cheetah_has_a_floor_after_a_whole_backward_run():
    physics = start("cheetah")
    with closing(domain("cheetah").camera(96)) as camera:
        frames = [camera.frame(np.concatenate([[x], physics[1:]])) for x in (-100, -1000)]
    with_floor, without = (frame[72:78].astype(int) for frame in frames)
    assert np.abs(with_floor - without).mean() > 10


def test_the_two_backends_render_the_same_picture(monkeypatch):
    assert backend() == "egl"
    frames = []
    for name in ("egl", "osmesa"):
        monkeypatch.setenv("MUJOCO_GL", name)
        assert backend() == name
        with closing(domain("walker").camera(64)) as camera:
            frames.append(camera.frame(start("walker")).astype(int))
    assert np.abs(frames[0] - frames[1]).mean() < 3


def test_a_closed_camera_leaves_nothing_behind():
    backend()
    process = psutil.Process()
    children, descriptors = set(process.children()), process.num_fds()
    with closing(domain("pointmass").camera(16)) as camera:
        camera.frame(np.zeros(4))
        with pytest.raises(UserError, match="physics must have shape"):
            camera.frame(np.zeros(5))
    assert set(process.children()) <= children and process.num_fds() <= descriptors


def test_rendering_works_beside_torch_and_leaves_mujoco_able_to_render():
    code = """
import torch
from tdjepa_ray.domains import domain
simulator = domain("cheetah").simulator([0])
simulator.step(torch.zeros(1, 6).numpy())
assert domain("cheetah").camera(32).frame(simulator.physics()[0]).any()
assert "OSMesa" not in open("/proc/self/maps").read()

import mujoco
stage = domain("pointmass").stage()
with mujoco.Renderer(stage.model, 16, 16) as renderer:
    renderer.update_scene(stage.pose(simulator.physics()[0, :4]), stage.viewpoint)
    assert renderer.render().any()
"""
    environment = {**os.environ, "MUJOCO_GL": "osmesa"}
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[1], check=True)


@pytest.mark.parametrize(("value", "cause"), [("disable", "turned off"), ("vulkan", "invalid value")])
def test_an_unusable_choice_is_explained_in_one_line(monkeypatch, value, cause):
    monkeypatch.setenv("MUJOCO_GL", value)
    with pytest.raises(RenderingUnavailable, match=f"{cause}.*MUJOCO_GL={value}.*libegl1.*libosmesa6") as error:
        domain("walker").camera(64)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("size", [0, 64.5, 10_000])
def test_a_bad_size_is_refused(size):
    with pytest.raises(UserError, match=f"not {size}"):
        domain("walker").camera(size)


def test_a_crash_of_egl_leads_to_osmesa(broken_driver):
    broken_driver("import os\nif os.environ['MUJOCO_GL'] == 'egl': os.kill(os.getpid(), 9)")
    assert backend() == "osmesa"


def test_a_driver_that_hangs_is_given_up(broken_driver, monkeypatch):
    broken_driver("import time; time.sleep(60)")
    monkeypatch.setattr(cameras, "_PATIENCE_SECONDS", 0.1)
    with pytest.raises(RenderingUnavailable, match=r"egl: the driver crashed or hung.*osmesa: "):
        backend()


def test_a_black_frame_is_an_error(broken_driver, monkeypatch):
    broken_driver("import mujoco, numpy\nmujoco.Renderer.render = lambda self: numpy.zeros((32, 32, 3), 'uint8')")
    monkeypatch.setenv("MUJOCO_GL", "egl")
    with pytest.raises(RenderingUnavailable, match="came out black"):
        backend()
