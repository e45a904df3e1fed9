"""The defaults that follow from the data."""

import numpy as np
import pytest

import tdjepa_ray as tdj
from tdjepa_ray.api.configuring import plan_training
from tdjepa_ray.config.traits import Traits
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.storage import Location
from tdjepa_ray.training.traits import half_life, traits_of


def controller_log(folder, dither):
    """A valve in [0, 100] follows a large reading, but for a share of `dither`. A second action never moves."""
    random, episodes = np.random.default_rng(0), []
    for _ in range(4):
        reading, noise = random.uniform(-1, 1, (2, 1000))
        valve = 50 + 50 * ((1 - dither) * reading + dither * noise)
        observation = np.stack([1e5 + 1e3 * reading, np.ones(1000)], axis=1)
        episodes.append({"observation": observation, "action": np.stack([valve, np.full(1000, 7.0)], axis=1)})
    tdj.data.import_(episodes, folder / "data")
    return Dataset.open(folder / "data")


@pytest.mark.parametrize(("dither", "actor"), [(0, "flow"), (0.3, "flow"), (0.7, "gaussian"), (1, "gaussian")])
def test_a_run_clones_where_the_state_leaves_little_of_the_action_open(cluster, tmp_path, dither, actor):
    dataset = controller_log(tmp_path, dither)
    shown = dataset.manifest.action_high[0] - dataset.manifest.action_low[0]  # a log's bounds are those that it reaches
    assert traits_of(dataset).action_spread == pytest.approx(
        100 / shown * dither / np.sqrt(3), abs=0.01
    )  # a uniform's deviation

    def planned(preset, **asked):
        job = plan_training(Location.of(tmp_path / "run"), dataset, None, preset, asked, None, None, None)
        return job.run.config.settings["actor"], job.run.config.settings["bc_weight"] > 1

    assert planned("fast") == planned("small") == (actor, actor == "flow")
    assert planned("fast", bc_weight=0) == (actor, False)
    assert planned("paper") == ("gaussian", False)


@pytest.mark.parametrize(("kept", "expected"), [(0.0, 1), (0.82, 4), (0.9, 8), (0.999, 16)])
def test_the_half_life_is_that_of_the_states_whatever_their_units_and_episodes(kept, expected):
    noise = np.random.default_rng(0).normal(size=(50, 400))
    for step in range(1, 50):
        noise[step] = kept * noise[step - 1] + (1 - kept**2) ** 0.5 * noise[step]
    states = np.stack([1e5 + 1e3 * noise.T.ravel(), np.ones(noise.size)], axis=1)
    assert half_life([{"observation": states, "episode": np.arange(noise.size) // 50}]) == expected


@pytest.mark.parametrize(
    ("traits", "discount", "steps"),
    [
        (Traits(10**6, 23, 0.5, 4, 1000, False, 2), 0.98, 12_000),
        (Traits(10**6, 6, 0.5, 16, 1000, False, 2), 0.99, 10_000),
        (Traits(25_000, 12, 0.5, 16, 50, False, 2), 0.96, 3000),  # no further ahead than half an episode
        (Traits(25_000, 5, 0.5, 4, 20, True, 1), 0.98, 3000),  # unless episodes are short because they fail
    ],
)
def test_the_discount_follows_the_time_scale_and_the_steps_the_amount(traits, discount, steps):
    assert (traits.discount, traits.steps) == (discount, steps)
