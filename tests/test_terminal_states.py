"""Where episodes end, a constant reward pays for staying alive, and a constant cost for finishing."""

import numpy as np
import pytest
import torch
from support import TINY
from switches import explored, trained

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.evaluation.rollouts import score
from tdjepa_ray.methods.finetune import Finetune
from tdjepa_ray.policy.prompting.inference import per_step
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.training.health import alarms

SMALL = {
    "batch_size": 128,
    "successor_width": 64,
    "actor_width": 64,
    "task_width": 64,
    "task_size": 16,
    "state_size": 16,
}


def test_only_data_with_terminal_states_trains_on_the_constant_and_infers_that_very_z(tmp_path):
    endless, _ = trained(explored("PanelDiscrete-v0", 5, tmp_path / "panel"), steps=1, **TINY)
    assert endless.settings.constant_z_probability == 0
    agent, _ = trained(explored("Drain-v0", 10, tmp_path / "drain"), steps=20, **TINY)
    assert agent.settings.constant_z_probability > 0
    assert (agent.features[:, -1] == 1).all()
    np.testing.assert_allclose(np.square(agent.features).mean(1), 1, rtol=1e-5)
    for reward in (np.full(len(agent.features), -3.0), 5.0 * agent.sample["terminated"]):
        z = agent.infer("", reward, 0)
        np.testing.assert_allclose(z / np.sqrt(len(z)), -np.eye(len(z))[-1], atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_a_bonus_for_ending_changes_the_return_of_every_episode_alike(seed):
    random, discount = np.random.default_rng(seed), 0.9
    lengths = random.integers(1, 30, 40)
    ends = np.concatenate([np.arange(length) == length - 1 for length in lengths])
    features = np.column_stack([random.normal(size=(len(ends), 3)), np.ones(len(ends))])
    reward = features @ random.normal(size=4) + random.normal(scale=50) * ends
    converted = per_step(reward, features, {"terminated": ends}, discount)
    changes = [each @ discount ** np.arange(len(each)) for each in np.split(converted - reward, lengths.cumsum()[:-1])]
    assert np.ptp(changes) < 1e-8
    np.testing.assert_allclose(features @ np.linalg.lstsq(features, converted)[0], converted, atol=1e-8)


def test_staying_alive_pays_everywhere_and_most_in_the_middle_of_the_data():
    states = np.column_stack([np.linspace(-3, 3, 61), np.full(61, 7.0)])
    sample = {"observation": states, "terminated": np.abs(states[:, 0]) > 2.85}
    alive = per_step(np.ones(61), np.ones((61, 1)), sample, 0.98)
    assert alive.min() > 0
    assert (np.diff(alive[:31]) > 0).all() and (np.diff(alive[30:]) < 0).all()
    own = 10 + states[:, 0]  # a reward with a preference of its own keeps it
    np.testing.assert_allclose(per_step(own, np.column_stack([own, np.ones(61)]), sample, 0.98), own)


def test_an_encoder_with_a_constant_is_fine_tuned_with_it(tmp_path):
    agent, _ = trained(explored("Drain-v0", 10, tmp_path / "drain"), "td-jepa-sym", steps=2, **TINY)
    settings = Finetune.settings_class(**Finetune.settings_after(agent.network, Situation(), {}))
    tuned = Finetune(settings, *agent.config.network_sizes)
    tuned.begin(tuned.inheritance(agent.network), 1.0)
    seen = torch.from_numpy(agent.sample["observation"])
    assert torch.equal(tuned.state_head(seen), agent.network.task_head(seen))


@pytest.mark.slow
def test_one_agent_stays_alive_for_a_reward_and_finishes_for_a_cost(tmp_path):
    dataset = explored("Drain-v0", 300, tmp_path / "data")
    agent, metrics = trained(dataset, steps=2000, **SMALL)

    def lifetime(value):
        z = agent.infer("", np.full(len(agent.sample["action"]), value), 0)
        return np.mean(score(agent, Tasks.of(agent.config), {"reward": z}, range(20), 0)["reward"])

    assert 50 < dataset.lengths().mean() < 65
    assert lifetime(1.0) > 95  # of 100
    assert lifetime(-1.0) < 15  # the shortest way takes about 11
    assert not alarms(agent.settings, metrics, [])
