"""The DMC domains against the golden values and against dm_control itself."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tdjepa_ray.domains import domain
from tdjepa_ray.domains.engine import SimulationDiverged, graphics_deferred

NAMES = ["walker", "cheetah", "quadruped", "pointmass"]


def golden(name):
    table = pq.read_table(Path(__file__).parent / "golden" / "rewards" / f"{name}.parquet")
    return {column: np.array(values) for column, values in table.to_pydict().items()}


def random_actions(name, *shape):
    return np.random.default_rng(0).uniform(-1, 1, (*shape, domain(name).action_size)).astype(np.float32)


@pytest.mark.parametrize("name", NAMES)
def test_rewards_match_the_golden_values(name):
    rows = golden(name)
    rewards = domain(name).rewards(rows["physics"], rows["action"])
    assert [f"reward_{task}" for task in rewards] == [column for column in rows if column.startswith("reward_")]
    assert tuple(rewards) == domain(name).tasks
    for task, reward in rewards.items():
        np.testing.assert_allclose(reward, rows[f"reward_{task}"], rtol=0, atol=1e-9, err_msg=task)


@pytest.mark.parametrize("name", NAMES)
def test_observations_and_steps_match_the_golden_values(name):
    rows = golden(name)
    simulator = domain(name).simulator(range(len(rows["physics"])))
    simulator.restore(rows["physics"])
    np.testing.assert_allclose(simulator.observation(), rows["observation"], rtol=0, atol=1e-5)
    simulator.step(rows["action"])
    np.testing.assert_allclose(simulator.physics(), rows["next_physics"], rtol=0, atol=1e-5)
    np.testing.assert_allclose(simulator.observation(), rows["next_observation"], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "task", "seed"),
    [
        ("walker", "stand", 0),
        ("walker", "walk", 1),
        ("walker", "run", 2),
        ("cheetah", "run", 3),
        ("quadruped", "walk", 4),
        ("quadruped", "run", 5),
    ],
)
@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning:dm_control")
def test_stock_tasks_follow_dm_control_for_a_whole_episode(name, task, seed):
    with graphics_deferred():
        from dm_control import suite

    stock = suite.load(name, task, task_kwargs={"random": seed}, environment_kwargs={"flat_observation": True})
    low, high = stock.action_spec().minimum, stock.action_spec().maximum
    simulator = domain(name).simulator([seed], [task])
    step = stock.reset()
    expected = [(stock.physics.get_state(), step.observation["observations"], 0.0)]
    actual = [(simulator.physics()[0], simulator.observation()[0], 0.0)]
    for action in random_actions(name, domain(name).time_limit):
        assert not step.last()
        step = stock.step((high + low) / 2 + (high - low) / 2 * action)
        score = simulator.step(action[None]).score[0]
        expected.append((stock.physics.get_state(), step.observation["observations"], step.reward))
        actual.append((simulator.physics()[0], simulator.observation()[0], score))
    assert step.last()
    assert stock.control_timestep() == pytest.approx(domain(name).seconds_per_action)

    (physics, observations, scores), reference = zip(*actual, strict=True), list(zip(*expected, strict=True))
    np.testing.assert_array_equal(physics, reference[0])
    np.testing.assert_allclose(observations, reference[1], rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(scores, reference[2], rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_each_episode_is_scored_by_the_reward_of_its_own_task(name):
    tasks = domain(name).tasks[::-1] * 10
    simulator = domain(name).simulator(range(len(tasks)), tasks)
    simulator.restore(golden(name)["physics"][-len(tasks) :])
    for action in random_actions(name, 10, len(tasks)):
        score, done = simulator.step(action)
        rewards = domain(name).rewards(simulator.physics(), action)
        np.testing.assert_allclose(score, [rewards[task][row] for row, task in enumerate(tasks)], rtol=0, atol=1e-12)
        assert score.any() and not done.any()


def test_pointmass_starts_at_rest_all_over_the_top_left_room():
    physics = domain("pointmass").simulator(range(300)).physics()
    np.testing.assert_allclose(physics.min(axis=0), [-0.29, 0.15, 0, 0], atol=0.003)
    np.testing.assert_allclose(physics.max(axis=0), [-0.15, 0.29, 0, 0], atol=0.003)


def test_divergence_is_an_error_and_leaves_no_log_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulator = domain("cheetah").simulator([0, 1])
    physics = simulator.physics()
    physics[1, 9:] = 1e9
    simulator.restore(physics)
    with pytest.raises(SimulationDiverged, match="cheetah simulation diverged in episode 1"):
        simulator.step(np.zeros((2, 6)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_rewards_are_bounded_and_rows_are_independent(name, data):
    extent = 0.3 if name == "pointmass" else 20.0
    physics = data.draw(arrays(np.float64, (3, domain(name).physics_size), elements=st.floats(-extent, extent)))
    action = data.draw(arrays(np.float64, (3, domain(name).action_size), elements=st.floats(-5, 5)))
    alone = domain(name).rewards(physics[2:], action[2:])
    for task, reward in domain(name).rewards(physics, action).items():
        lowest = -10 if task == "reach_bottom_left_long" else 0
        assert (reward >= lowest - 1e-12).all() and (reward <= 1 + 1e-12).all()
        assert reward[2] == pytest.approx(alone[task][0], abs=1e-12)
