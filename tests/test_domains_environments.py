"""The Gymnasium shell around the DMC domains."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import need_rendering

from tdjepa_ray.domains import domain
from tdjepa_ray.domains.environments import register_environments
from tdjepa_ray.errors import UserError


@pytest.fixture(autouse=True)
def registered():
    register_environments()


def test_registering_again_is_silent():
    with warnings.catch_warnings(action="error"):
        register_environments()
    assert sum(name.startswith("tdjepa/") for name in gymnasium.registry) == 24


@pytest.mark.filterwarnings("ignore:.*Box observation space m")  # velocities have no bounds
@pytest.mark.parametrize("name", ["walker-spin", "cheetah-run_backward", "quadruped-jump", "pointmass"])
def test_the_checker_passes(name):
    need_rendering()
    with gymnasium.make(f"tdjepa/{name}-v0", render_mode="rgb_array", size=32) as env:
        check_env(env.unwrapped)


def test_an_episode_is_that_of_the_simulator_and_is_truncated_at_the_limit():
    env = gymnasium.make("tdjepa/cheetah-v0", task="walk")
    simulator = domain("cheetah").simulator([5], ["walk"])
    env.reset(seed=5)
    for step, action in enumerate(np.random.default_rng(0).uniform(-1, 1, (1000, 6)).astype(np.float32), start=1):
        observation, reward, terminated, truncated, info = env.step(action)
        assert (reward, terminated, truncated) == (simulator.step(action[None]).score[0], False, step == 1000)
    np.testing.assert_array_equal(observation, simulator.observation()[0])
    np.testing.assert_array_equal(info["physics"], simulator.physics()[0])


def test_an_unknown_task_is_refused():
    with pytest.raises(UserError, match="Unknown walker task 'fly'"):
        gymnasium.make("tdjepa/walker-v0", task="fly")
