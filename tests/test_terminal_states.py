"""Where episodes end, a constant reward pays for staying alive, and a constant cost for finishing."""

import numpy as np
import pytest
from support import TINY
from switches import explored, trained

from tdjepa_ray.evaluation.rollouts import score
from tdjepa_ray.methods.zero_shot import constant_z
from tdjepa_ray.policy.prompting.inference import on_sphere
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
    constant = on_sphere(constant_z(agent.network.mean, agent.network.moment)[0].numpy())
    for value in (3, -3):
        z = agent.infer("", np.full(len(agent.sample["action"]), float(value)), 0)
        np.testing.assert_allclose(z, np.sign(value) * constant, atol=1e-5)
    agent.network.mean.zero_()  # as in the evaluation at step 0
    assert np.isfinite(agent.infer("", np.ones(len(agent.sample["action"])), 0)).all()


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
