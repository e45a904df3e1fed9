"""`data import` of files that Minari and RLlib themselves wrote."""

import shutil

import gymnasium as gym
import minari
import msgpack
import msgpack_numpy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from imported import assert_same, converted, refused, source
from minari.data_collector import EpisodeBuffer
from test_import_logs import expected

import tdjepa_ray as tdj
from tdjepa_ray.datasets.rows import digest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_minari_episodes_are_those_that_it_reads_back(minari_root, storage):
    env, buffers = gym.make("MountainCarContinuous-v0", max_episode_steps=6), []
    env.action_space.seed(0)
    for seed in range(12):
        start, steps = env.reset(seed=seed)[0], []
        if seed % 3 == 1:
            env.unwrapped.state = np.array([0.3, 0.07])  # a few steps from the goal
        while not steps or not any(steps[-1][3:]):
            steps.append((action := env.action_space.sample(), *env.step(action)[:4]))
        names = "actions", "observations", "rewards", "terminations", "truncations"
        arrays = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
        buffers.append(EpisodeBuffer(**arrays | {"observations": np.vstack([start, arrays["observations"]])}))
    theirs = [
        {"obs": each.observations, "action": each.actions, "terminated": each.terminations}
        | {"reward": each.rewards.astype(np.float32)}
        for each in minari.create_dataset_from_buffers("lab/cars/car-v0", buffers, env, data_format=storage)
    ]
    rows = converted(minari_root / "lab")  # a namespace
    minari_root /= "lab/cars"
    assert_same(converted(minari_root / "car-v0"), rows)
    assert rows["terminated"].sum() == 4
    assert_same(rows, expected(theirs))
    shutil.rmtree(minari_root / "car-v0" / "data" / "3", ignore_errors=True)
    if storage != "hdf5":
        refused(minari_root / "car-v0" / "data", "3 is missing")


@pytest.mark.parametrize("jpeg", [True, False])
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_minari_frames_nested_spaces_and_infos(minari_root, storage, jpeg):
    box = gym.spaces.Box
    members = [("speed", box(-1, 1, (2,))), ("camera", box(0, 255, (32, 40, 3), np.uint8))]
    space = gym.spaces.Dict([*members, ("arm", gym.spaces.Tuple([box(-1, 1, (1,)), box(-1, 1, (3,))]))], seed=0)
    seen = gym.vector.utils.batch_space(space, 4).sample()
    outcomes = {"rewards": [1, 2, 3], "terminations": [False] * 3, "truncations": [False, False, True]}
    infos = {"cost": [0.0, 1.0, 2.0, 3.0]}
    buffers = [  # the files of equal frames have equal lengths, which HDF5 stores in another way
        EpisodeBuffer(observations=each, actions=np.ones((3, 1), np.float32), infos=infos, **outcomes)
        for each in (seen, seen | {"camera": 0 * seen["camera"]})
    ]
    options = {"observation_space": space, "data_format": storage, "jpeg_encoding": jpeg}
    theirs = minari.create_dataset_from_buffers("arm-v0", buffers, action_space=box(-1, 1, (1,)), **options)
    rows = converted(minari_root / "arm-v0")
    np.testing.assert_array_equal(rows["pixels"], np.concatenate([each.observations["camera"] for each in theirs]))
    np.testing.assert_array_equal(rows["observation"][:4], np.hstack([seen["speed"], *seen["arm"]]))
    assert (rows["infos/cost"][:4].tolist(), rows["reward"][:4].tolist()) == ([0, 1, 2, 3], [0, 1, 2, 3])

    buffers = [EpisodeBuffer(observations=seen, actions=np.ones(3, int), **outcomes)]
    minari.create_dataset_from_buffers("keys-v0", buffers, action_space=gym.spaces.Discrete(2), **options)
    assert converted(minari_root / "keys-v0")["action"][:3].tolist() == [[1]] * 3

    space = gym.spaces.Tuple([gym.spaces.MultiDiscrete([3, 40]), box(-1, 1, (1,)), gym.spaces.MultiBinary(2)], seed=0)
    taken = gym.vector.utils.batch_space(space, 3).sample()
    buffers = [EpisodeBuffer(observations=seen, actions=taken, **outcomes)]
    minari.create_dataset_from_buffers("panel-v0", buffers, action_space=space, **options)
    assert source(minari_root / "panel-v0").discrete == [True, True, False, True, True]
    np.testing.assert_array_equal(converted(minari_root / "panel-v0")["action"][:3], np.hstack(taken))


def record(folder, **options):
    """Two environments' interleaved fragments, of episodes that are cut across calls. Returns those episodes."""
    import ray.data
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.offline.offline_env_runner import OfflineSingleAgentEnvRunner

    config = PPOConfig().environment("Pendulum-v1", env_config={"max_episode_steps": 5}).debugging(seed=0)
    config.env_runners(num_envs_per_env_runner=2).rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[4]))
    execution = ray.data.DataContext.get_current().execution_options
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "resource_limits", execution.resource_limits)  # the runner changes them
        runner = OfflineSingleAgentEnvRunner(config=config.offline_data(output=str(folder), **options))
        fragments = [each for _ in range(2) for each in runner.sample(num_timesteps=8)]
        runner.stop()
    episodes = {}
    for each in fragments:
        episode = episodes.setdefault(each.id_, {"obs": [each.get_observations(0)], "action": [], "reward": []})
        episode["obs"] += each.get_observations()[1:]
        episode["action"] += each.get_actions()
        episode["reward"] += each.get_rewards()
    return [
        {name: np.array(values, np.float32) for name, values in each.items()}
        | {"terminated": np.zeros(len(each["action"]), bool)}
        for each in episodes.values()
    ]


AT_THE_END = {"output_max_rows_per_file": 1000, "output_write_remaining_data": True}


def test_rllib_episodes_and_columns_give_the_same_dataset(cluster, tdjepa, tmp_path):
    theirs = record(tmp_path / "episodes")  # by default, each call writes all earlier fragments again
    assert [len(each["action"]) for each in theirs] == [5, 5, 3, 3]
    rows = converted(tmp_path / "episodes")
    assert_same({name: rows[name] for name in expected(theirs)}, expected(theirs))
    assert rows["action_dist_inputs"].shape == (20, 2)
    record(tmp_path / "columns", output_write_episodes=False, output_compress_columns=[], **AT_THE_END)
    assert tdj.data.import_(tmp_path / "columns", tmp_path / "data")["content_hash"] == digest(rows)

    record(tmp_path / "packed", output_write_episodes=False, **AT_THE_END)
    result = tdjepa("data", "import", tmp_path / "packed", "--out", tmp_path / "other")
    result.assert_refused("obs is pickled", "output_compress_columns=[]")

    cell = pq.read_table(min((tmp_path / "episodes").rglob("*.parquet")))["item"][0].as_py()
    state = msgpack.unpackb(cell)
    state["observations"]["data"][-1] = np.array([{}])
    for content, word in ((msgpack.packb(state, default=msgpack_numpy.encode), "pickled"), (cell[:-9], "msgpack")):
        pq.write_table(pa.table({"item": [content]}), tmp_path / "bad.parquet")
        refused(tmp_path / "bad.parquet", "row 0", word)
