"""Our frames beside the originals. `python -m benchmarks.rendering DOMAIN COUNT FILE.npz` saves the latter."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock
from xml.etree import ElementTree

import numpy as np

from tdjepa_ray.datasets.rows import to_parquet
from tdjepa_ray.domains import DOMAINS
from tdjepa_ray.domains.compatibility import restore_floor
from tdjepa_ray.domains.rendering.cameras import backend

if TYPE_CHECKING:
    from benchmarks.suite import Bench, Table

SIZE = 64
Steps = Iterator[dict[str, Any]]


def rendering(bench: Bench) -> Table:
    """64 × 64 frames a second with one thread, and raw size over size on disk, for consecutive random actions"""
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1", LP_NUM_THREADS="1"):
        for name, domain in DOMAINS.items():
            count = 60 if domain.suite == "dmc" else 30 if name.startswith("antmaze") else 10
            theirs = original_frames(name, count, bench.scratch)
            with closing(domain.camera(SIZE, for_learning=True)) as camera:
                camera.frame(theirs["physics"][0])
                began = time.perf_counter()
                frames = np.array([camera.frame(state) for state in theirs["physics"]])
                seconds = time.perf_counter() - began
            yield {
                "domain": name,
                "ours": f"{count / seconds:.3g}",
                "dm_control or ogbench": f"{1 / theirs['seconds'][1:].mean():.3g}",
                "pixels that differ": int((frames != theirs["pixels"]).any(-1).sum()),
                "raw / on disk": f"{frames.nbytes / len(to_parquet({'pixels': frames})):.1f}",
            }


def original_frames(name: str, count: int, scratch: Path) -> dict[str, np.ndarray]:
    """The `physics`, `pixels` and rendering `seconds` of `count` random steps, by dm_control or ogbench.

    Their floors are restored as ours are.
    """
    file = scratch / f"{name}.npz"
    command = [sys.executable, "-m", "benchmarks.rendering", name, str(count), str(file)]
    environment = {key: value for key, value in os.environ.items() if key != "PYOPENGL_PLATFORM"}
    environment["MUJOCO_GL"] = backend()
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"The original {name} could not be drawn:\n{done.stderr}")
    return dict(np.load(file))


def _dm_control_steps(name: str, random: np.random.Generator) -> Steps:
    """The stock models, with our longer floors and ExoRL's maze."""
    from dm_control import suite

    stock, task = ("point_mass", "easy") if name == "pointmass" else (name, "run")
    module = getattr(suite, stock)
    model: Any = ElementTree.XML(module.make_model(101) if name == "quadruped" else module.get_model_and_assets()[0])
    if name == "walker":
        model.find(".//geom[@name='floor']").set("size", "350 .8 .2")
    elif name == "cheetah":
        model.find(".//geom[@name='ground']").set("size", "250 .8 .5")
    elif name == "pointmass":
        model.find(".//geom[@name='target']").set("pos", "-1 -1 .01")
        for size in (".18 .02 .02", ".02 .18 .02"):
            ElementTree.SubElement(
                model.find("worldbody"), "geom", type="box", pos="0 0 .02", size=size, material="site"
            )
    env = suite.load(stock, task, {"random": 0})
    env.physics.reload_from_xml_string(ElementTree.tostring(model), suite.common.ASSETS)
    restore_floor(env.physics.model.ptr)
    env.reset()
    while True:
        env.step(random.uniform(-1, 1, env.action_spec().shape))
        began = time.perf_counter()
        pixels = env.physics.render(SIZE, SIZE, camera_id=2 if name == "quadruped" else 0)
        yield {"seconds": time.perf_counter() - began, "pixels": pixels, "physics": env.physics.get_state()}


def _ogbench_steps(name: str, random: np.random.Generator) -> Steps:
    """`observed` is what the step returned, in which bodies may be where they were before its last physics step."""
    import gymnasium
    import ogbench  # noqa: F401 (registers the environments)

    np.random.seed(0)
    env: Any = gymnasium.make(f"visual-{name}-v0", disable_env_checker=True).unwrapped
    env.reset(seed=0, options={"task_id": 3})
    restore_floor(env.model)
    if name.startswith("antmaze"):  # a renderer keeps the textures that it began with
        env.custom_renderer.close()
        env.initialize_renderer()
    else:
        env._renderer.close()
        env._initialize_renderer()
    while True:
        observed, *_, info = env.step(random.uniform(-1, 1, env.action_space.shape))
        state = [info[key] for key in ("qpos", "qvel", "button_states") if key in info]
        began = time.perf_counter()
        env.set_state(*state)
        pixels = env.render()
        seconds = time.perf_counter() - began
        yield {"seconds": seconds, "pixels": pixels, "physics": np.concatenate(state), "observed": observed}


if __name__ == "__main__":
    name, count, file = sys.argv[1:]
    source = _dm_control_steps if DOMAINS[name].suite == "dmc" else _ogbench_steps
    steps = list(islice(source(name, np.random.default_rng(0)), int(count)))
    np.savez(file, **{key: [step[key] for step in steps] for key in steps[0]})
