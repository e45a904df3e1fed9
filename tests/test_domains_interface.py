"""What holds for all ten domains: names, sizes, input checks, seeding and quiet loading."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tdjepa_ray.domains import DOMAINS, domain
from tdjepa_ray.errors import UserError


def run_python(code, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in ("MUJOCO_GL", "DISPLAY")}
    environment |= {"PYTHONPATH": str(Path(__file__).parents[1]), **variables}
    result = subprocess.run([sys.executable, "-c", code], env=environment, cwd=folder, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_names_are_forgiving():
    assert domain("Walker") is DOMAINS["walker"]
    assert domain("point_mass_maze") is DOMAINS["pointmass"]
    assert domain("cube_single") is DOMAINS["cube-single"]
    assert domain("cheetah").task("Run-Backward") == "run_backward"
    assert sum(len(each.tasks) for each in DOMAINS.values()) == 50
    with pytest.raises(UserError, match="Did you mean 'cheetah'"):
        domain("cheeta")


def test_looking_up_a_domain_loads_no_simulator(tmp_path):
    code = """
import sys
import tdjepa_ray
sys.modules.pop("gymnasium", None)  # the top-level package may register environments
from tdjepa_ray.domains import DOMAINS, domain
assert len([domain(name) for name in DOMAINS]) == 10
assert not {"mujoco", "dm_control", "ogbench", "gymnasium", "torch"} & sys.modules.keys()
"""
    run_python(code, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("variables", [{}, {"MUJOCO_GL": "osmesa"}])
def test_stepping_is_silent_and_loads_no_graphics_library(tmp_path, variables):
    code = """
import os, re
import numpy as np
before = dict(os.environ)
from tdjepa_ray.domains import domain
for name in ("quadruped", "antmaze-medium", "cube-single"):
    domain(name).simulator([0]).step(np.zeros((1, domain(name).action_size)))
assert not re.findall(r"lib(?:E?GL|OpenGL|OSMesa|LLVM)", open("/proc/self/maps").read())
assert dict(os.environ) == before
"""
    run_python(code, tmp_path, TMPDIR=str(tmp_path), **variables)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", DOMAINS)
def test_an_episode_depends_only_on_its_own_task_seed_and_actions(name):
    subject = domain(name)
    actions = np.random.default_rng(0).uniform(-1, 1, (5, 3, subject.action_size))
    seeds, tasks = [3, 2**40, 4], [subject.tasks[0], subject.tasks[1], subject.tasks[0]]
    batch, alone = subject.simulator(seeds, tasks), subject.simulator(seeds[1:2], tasks[1:2])
    assert (batch.physics()[0] != batch.physics()[2]).any()
    for action in actions:
        observation, physics = batch.observation(), batch.physics()
        assert (observation.shape, observation.dtype) == ((3, subject.observation_size), np.float32)
        assert (physics.shape, physics.dtype) == ((3, subject.physics_size), np.float64)
        np.testing.assert_array_equal(observation[1:2], alone.observation())
        np.testing.assert_array_equal(physics[1:2], alone.physics())
        observation[:] = physics[:] = np.nan  # the arrays are the caller's own
        assert batch.step(action).score[1] == alone.step(action[1:2]).score[0]
    batch.close()


@pytest.mark.parametrize("name", ["cheetah", "scene"])
def test_bad_arrays_are_refused_with_the_cause(name):
    subject = domain(name)
    physics, action = np.zeros((3, subject.physics_size)), np.zeros((3, subject.action_size))
    with pytest.raises(UserError, match=rf"physics must have shape \(n, {subject.physics_size}\).*\(3, 17\)"):
        subject.rewards(physics[:, :17], action)
    with pytest.raises(UserError, match="physics must have shape"):
        subject.rewards(physics[0], action[0])
    with pytest.raises(UserError, match=r"action must have shape \(3, "):
        subject.rewards(physics, action[:2])
    with pytest.raises(UserError, match="must be an array of numbers"):
        subject.rewards("fast", action)
    physics[2, 5] = np.nan
    with pytest.raises(UserError, match="physics has NaN in row 2, column 5"):
        subject.rewards(physics, action)


@pytest.mark.parametrize("name", DOMAINS)
def test_no_states_give_no_rewards(name):
    subject = domain(name)
    rewards = subject.rewards(np.zeros((0, subject.physics_size)), np.zeros((0, subject.action_size)))
    assert {task: reward.shape for task, reward in rewards.items()} == dict.fromkeys(subject.tasks, (0,))


@pytest.mark.parametrize(
    ("seeds", "tasks", "message"),
    [
        ([], None, "at least one seed"),
        ([-1], None, "not -1"),
        ([0, 1], ["run"], "one task for each of the 2 seeds"),
        ([0], ["rnu"], "Unknown cheetah task 'rnu'"),
    ],
)
def test_bad_episodes_are_refused(seeds, tasks, message):
    with pytest.raises(UserError, match=message):
        domain("cheetah").simulator(seeds, tasks)


def test_an_action_that_is_not_finite_is_refused():
    with pytest.raises(UserError, match="action has an infinite value in row 0, column 1"):
        domain("pointmass").simulator([0]).step(np.array([[0.0, np.inf]]))
