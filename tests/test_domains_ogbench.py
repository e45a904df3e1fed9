"""The OGBench domains against the golden values and against the package's own environments."""

import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

from tdjepa_ray.domains import domain
from tdjepa_ray.domains.engine import SimulationDiverged, graphics_deferred
from tdjepa_ray.domains.ogbench import OGBENCH_DOMAINS, package

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


@pytest.fixture(scope="module", params=OGBENCH_DOMAINS, ids=lambda each: each.name)
def subject(request):
    """Module scope runs the tests domain by domain, so that each model is compiled once."""
    return request.param


def golden(subject):
    table = pq.read_table(Path(__file__).parent / "golden" / "rewards" / f"{subject.name}.parquet")
    rows = {column: np.array(values) for column, values in table.to_pydict().items()}
    rows["qpos"] = rows["qpos"].astype(np.float32)
    buttons = rows.get("button_states", np.zeros((len(table), 0)))
    rows["physics"] = np.hstack([rows["qpos"], np.zeros((len(table), subject.qvel_size)), buttons])
    rows["action"] = np.zeros((len(table), subject.action_size))
    return rows


def place(subject, simulator, row, physics):
    qpos, qvel, buttons = subject.split(physics)
    simulator._episodes[row].env.set_state(qpos, qvel, *([buttons.astype(int)] if subject.button_count else []))


def test_rewards_match_the_golden_values(subject):
    rows = golden(subject)
    for task, reward in subject.rewards(rows["physics"], rows["action"]).items():
        assert reward.dtype == np.float64
        np.testing.assert_array_equal(reward, rows[f"reward_{task}"], err_msg=task)


def test_goals_match_the_relabelling_of_the_package(subject):
    from ogbench.relabel_utils import relabel_dataset

    rows = golden(subject)
    # Shaken copies of the golden rows fall on both sides of every threshold.
    physics = np.tile(rows["physics"], (20, 1))
    qpos, _, buttons = subject.split(physics)
    qpos += np.random.default_rng(0).normal(0, 0.2 if "antmaze" in subject.name else 0.015, qpos.shape)
    rewards = subject.rewards(physics, np.tile(rows["action"], (20, 1)))
    for number, task in enumerate(subject.tasks, start=1):
        env, _ = package.start_episode(subject, 0, number)
        env._reward_task_id = number
        dataset = {"qpos": qpos, "button_states": buttons}
        relabel_dataset(subject.name, env, dataset)
        assert (rewards[task] == 0).any()
        np.testing.assert_array_equal(rewards[task], dataset["rewards"], err_msg=task)


def test_an_episode_in_a_batch_follows_a_stock_environment(subject, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with graphics_deferred():
        stock = gymnasium.make(f"{subject.name}-singletask-task2-v0", disable_env_checker=True)
    assert stock.spec.max_episode_steps == subject.time_limit
    stock.reset()
    package.restore_physics(stock.unwrapped)
    space = gymnasium.spaces.Box(-1, 1, (subject.action_size,), seed=7)
    monkeypatch.setattr(type(stock.unwrapped), "action_space", space, raising=False)
    stock.unwrapped.action_space.seed(7)
    np.random.seed(7)
    observation, _ = stock.reset(seed=7)

    simulator = subject.simulator([1, 7, 2], ["task1", "task2", "task1"])
    for action in np.random.default_rng(0).uniform(-1, 1, (25, 3, subject.action_size)):
        np.testing.assert_array_equal(simulator.observation()[1], observation.astype(np.float32))
        expected = subject.rewards(simulator.physics(), action)["task2"][1]
        observation, reward, _, _, info = stock.step(action[1])
        assert simulator.step(action).score[1] == info["success"]
        assert reward == expected
        state = np.concatenate([info["qpos"], info["qvel"], info.get("button_states", [])])
        np.testing.assert_array_equal(simulator.physics()[1], state)
    assert stock.unwrapped.data.time >= 25 * subject.seconds_per_action - 1e-9


def test_success_scores_once_and_stops_only_its_own_episode(subject):
    rows = golden(subject)
    rewards = subject.rewards(rows["physics"], rows["action"])["task1"]
    scored, unscored = subject.simulator([0, 1], ["task1", "task1"]), subject.simulator([0, 1])
    goal = scored.physics()[0]
    solved = rows["physics"][rewards == 0][0]
    objects = slice(0, 2) if "antmaze" in subject.name else slice(14, None)
    goal[objects] = solved[objects]
    for simulator in (scored, unscored):
        place(subject, simulator, 0, goal)

    action = np.zeros((2, subject.action_size))
    outcomes = [scored.step(action) for _ in range(3)]
    assert np.sum([outcome.score for outcome in outcomes], axis=0).tolist() == [1, 0]
    assert outcomes[-1].done.tolist() == [True, False]
    before = scored.physics()
    scored.step(action + 1)
    assert (scored.physics() != before).any(axis=1).tolist() == [False, True]
    assert not any(np.any(unscored.step(action)) for _ in range(3))


def test_a_lock_in_one_scene_does_not_hold_the_window_of_another():
    scene = domain("scene")
    simulator = scene.simulator([0, 0], ["task1", "task4"])  # the window starts free in one and locked in the other
    physics = simulator.physics()
    qpos, qvel, _ = scene.split(physics)
    qpos[:, -1], qvel[:, -1] = 0.1, 0.5
    for row, state in enumerate(physics):
        place(scene, simulator, row, state)
    simulator.step(np.zeros((2, 5)))
    free, locked = scene.split(simulator.physics())[0][:, -1] - 0.1
    assert free > 0.005 and abs(locked) < 1e-4


def test_building_leaves_no_descriptor_file_or_change_of_the_global_generator(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    np.random.seed(0)
    descriptors = psutil.Process().num_fds()
    for name in ("antmaze-medium", "antmaze-large") * 2:
        domain(name).simulator(range(3)).close()
    assert psutil.Process().num_fds() <= descriptors
    assert not list(tmp_path.iterdir())
    assert np.random.random() == np.random.RandomState(0).random()


def test_divergence_is_an_error():
    maze = domain("antmaze-medium")
    simulator = maze.simulator([0])
    physics = simulator.physics()[0]
    physics[maze.qpos_size :] = 1e11
    place(maze, simulator, 0, physics)
    with pytest.raises(SimulationDiverged, match="antmaze-medium"):
        simulator.step(np.zeros((1, 8)))


@pytest.mark.parametrize("name", ["cube-single", "cube-double", "scene", "puzzle-3x3"])
def test_an_arm_starts_at_rest(name):
    system = domain(name)
    _, velocities, _ = system.split(system.simulator([0]).physics()[0])
    assert not velocities.any()
