"""`fast` pulls its actor towards the logged actions where the data tried few others."""

import numpy as np
import pytest

import tdjepa_ray as tdj
from tdjepa_ray.api.planning import plan_training
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.storage import Location
from tdjepa_ray.training.coverage import action_spread

pytestmark = pytest.mark.usefixtures("cluster")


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
def test_fast_clones_where_the_state_leaves_little_of_the_action_open(tmp_path, dither, actor):
    dataset = controller_log(tmp_path, dither)
    shown = dataset.manifest.action_high[0] - dataset.manifest.action_low[0]  # a log's bounds are those that it reaches
    assert action_spread(dataset) == pytest.approx(100 / shown * dither / np.sqrt(3), abs=0.01)  # a uniform's deviation

    def planned(preset, **asked):
        job = plan_training(Location.of(tmp_path / "run"), dataset, None, preset, asked, None, None, None)
        return job.run.config.settings["actor"], job.run.config.settings["bc_weight"] > 0

    assert planned("fast") == (actor, actor == "flow")
    assert planned("fast", bc_weight=0) == (actor, False)
    assert planned("small") == planned("paper") == ("gaussian", False)
