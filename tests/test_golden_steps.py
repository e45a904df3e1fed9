"""Every domain against steps and frames recorded under MuJoCo 3.4.0. `pytest -s` prints the errors."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import need_rendering

from tdjepa_ray.domains import DOMAINS

pytestmark = pytest.mark.parametrize("name", DOMAINS)


def golden(name):
    return dict(np.load(Path(__file__).parent / "golden" / "steps" / f"{name}.npz"))


def test_a_step_ends_where_it_did(name):
    recorded, reached = golden(name), []
    with closing(DOMAINS[name].simulator([0])) as simulator:
        for physics, action in zip(recorded["physics"], recorded["action"], strict=True):
            simulator.restore(physics[None])
            simulator.step(action[None])
            reached.append(simulator.physics()[0])
    expected = recorded["next_physics"]
    errors = np.linalg.norm(reached - expected, axis=1) / np.linalg.norm(expected - recorded["physics"], axis=1)
    print(f"\n{name}: median {np.median(errors):.4%} of a step, 90th percentile {np.quantile(errors, 0.9):.4%}")
    assert np.median(errors) <= 0.02


def test_a_frame_looks_as_it_did(name):
    need_rendering()
    recorded = golden(name)
    with closing(DOMAINS[name].camera(64, for_learning=True)) as camera:
        frames = np.array([camera.frame(physics) for physics in recorded["frame_physics"]])
    worst = np.abs(frames.astype(int) - recorded["frames"]).mean(axis=(1, 2, 3)).max()
    print(f"\n{name}: {worst:.3f} grey levels")
    assert worst <= 0.5
