"""Gymnasium environments, the user's own rewards, and training without a simulator."""

import json
import runpy
import sys

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
import ray
from support import as_options, lines, tiny

import tdjepa_ray as tdj
from tdjepa_ray.collection.noise import explore
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.rows import from_table
from tdjepa_ray.runtime.data.reading import LABEL, ROW, DatasetReader
from tdjepa_ray.seeding import derive_seed

pytestmark = pytest.mark.usefixtures("cluster")
SHORT = ["--steps", 10, *as_options(tiny())]


@pytest.fixture(scope="module")
def puck_data(cluster, puck, tmp_path_factory):
    return tdj.data.collect("Puck-v0", 8, tmp_path_factory.mktemp("puck") / "data")["path"]


@pytest.fixture(scope="module")
def logs(puck_data, tmp_path_factory):
    """The same episodes, as a user's logs of no known domain."""
    rows = from_table(pq.read_table(puck_data))
    further = {"height": rows["observation"][:, 1], "time": rows["step"].astype("datetime64[s]")}
    further["shift"] = np.where(rows["episode"] % 2, "früh", "spät")
    return tdj.data.import_(rows | further, tmp_path_factory.mktemp("logs") / "data", on_arrival=True)["path"]


@pytest.mark.parametrize("name", ["Pendulum-v1", "Hopper-v5"])
def test_collected_episodes_are_what_the_environment_does(name):
    lengths = []
    for number, episode in enumerate(explore(tdj.domain(name), 0, range(3))):
        env = gymnasium.make(name)
        assert episode["observation"][0] == pytest.approx(env.reset(seed=derive_seed(0, "start", number))[0], abs=1e-6)
        for step, action in enumerate(episode["action"][:-1], start=1):
            observation, reward, terminated, truncated, _ = env.step(action)
            assert episode["observation"][step] == pytest.approx(observation, abs=1e-5)
            assert (episode["reward"][step], episode["terminated"][step]) == (reward, terminated)
            assert (terminated or truncated) == (step == len(episode["action"]) - 1)
        assert np.abs(episode["action"]).max() == env.action_space.high[0]
        lengths.append(step)
    assert lengths == [200] * 3 if name == "Pendulum-v1" else len(set(lengths)) > 1


def test_an_environments_data_is_scored_by_its_own_reward_in_its_own_units(tdjepa, puck_data, tmp_path):
    info = tdj.data.info(puck_data)
    assert (info["domain"], info["action_high"], info["source"]["self_collected"]) == ("Puck-v0", [5, 5], True)
    shown = tdjepa("train", "--data", puck_data, "--out", tmp_path / "run", *SHORT)
    assert "self-collected data" in shown.out
    policy, env = tdj.load(tmp_path / "run").policy(task="reward"), gymnasium.make("Puck-v0")
    observation, total = env.reset(seed=derive_seed(0, "episode", 10, "reward", 0))[0], 0
    for _ in range(100):
        observation, reward, *_ = env.step(policy(observation))
        total += reward
    assert lines(tmp_path / "run" / "evaluations.jsonl")[-1]["tasks"] == {"reward": pytest.approx(total)}


@pytest.mark.slow
def test_logs_train_without_a_simulator_and_are_scored_once_there_is_one(tdjepa, puck, logs, tmp_path, monkeypatch):
    run = tmp_path / "run"
    shown = tdjepa("train", "--data", logs, "--out", run, *SHORT)
    [line] = lines(run / "metrics.jsonl")
    assert f"Held-out TD error  {line['held_out_td']:.4g}" in shown.out
    assert f"{line['feature_rank']:.4g}" in shown.out
    tdjepa("eval", run).assert_refused("no simulator", "--env")
    assert "Forecast: 100 episodes" in tdjepa("eval", run, "--reward", f"{puck}:left", "--no-refine").out
    tdjepa("eval", run, "--env", "Pendulum-v1").assert_refused("an action has 1 entries, but in the data 2")
    tdjepa("eval", run, "--env", "Puck-v0", "--reward", "height").assert_refused("reads 'height'", "the simulator has")

    asked = ["--env", "Puck-v0", "--reward", f"{puck}:left", "--reward", f"{puck}:top"]
    assert tdjepa("train", "--data", logs, "--out", run, "--steps", 20, *asked).status == 0
    logged = lines(run / "evaluations.jsonl")[-1]
    assert json.loads(tdjepa("eval", run, *asked[2:], "--json").out)["tasks"] == logged["tasks"]

    left, env = runpy.run_path(puck)["left"], gymnasium.make("Puck-v0")
    agent = tdj.load(run)
    policy = agent.policy(z=agent.infer("left", left(agent.sample), seed=0))
    observations = [env.reset(seed=derive_seed(0, "episode", 20, "left", 0))[0]]
    for _ in range(100):
        observations.append(env.step(policy(observations[-1]))[0])
    assert logged["tasks"]["left"] == pytest.approx(left({"observation": np.array(observations[1:])}).sum())

    tdjepa("train", "--data", logs, "--out", run).assert_refused("stores no code", "puck.py:left")
    monkeypatch.delitem(gymnasium.registry, "Puck-v0")
    tdjepa("eval", run).assert_refused("--env MODULE:Puck-v0")
    monkeypatch.syspath_prepend(puck.parent)
    tdjepa("eval", run, "--env", "puck:Puck-v0").assert_refused("workers cannot import puck")  # they started before
    del sys.modules["puck"]


def test_a_function_and_the_named_task_that_it_copies_get_the_same_rewards(cheetah_run):
    def walk(batch):
        return tdj.domain("cheetah").label(batch)["walk"]

    assert tdj.eval(cheetah_run, rewards=walk)["tasks"] == pytest.approx(tdj.eval(cheetah_run, tasks="walk")["tasks"])


def test_td3_learns_from_a_column_without_a_simulator(tdjepa, logs, tmp_path):
    shown = tdjepa(
        "train", "--data", logs, "--out", tmp_path / "run", "--method", "td3", "--reward", "height", "--steps", 4
    )
    assert "Held-out TD error" in shown.out
    assert tdj.train(logs, tmp_path / "run").metrics["step"] == 4
    sample = tdj.load(tmp_path / "run").sample
    assert np.array_equal(sample["shift"] == "früh", sample["episode"] % 2)
    assert np.array_equal(sample["time"], sample["step"].astype("datetime64[s]"))
    assert np.abs(tdj.load(tmp_path / "run").policy(task="height")(np.zeros(4))).max() <= 5


def test_one_long_log_is_labelled_across_its_files(tmp_path):
    random = np.random.default_rng(0)
    log = {"observation": random.normal(size=(1_000_000, 8)), "action": random.normal(size=(1_000_000, 1))}
    tdj.data.import_([log], tmp_path / "data")
    dataset = Dataset.open(tmp_path / "data")
    border = dataset.first_rows[1]
    reader = DatasetReader(dataset, [], lambda arrivals: arrivals["action"][:, 0])
    tables = [from_table(ray.get(block)) for block, _ in reader.read(np.array([[border - 2, border + 2, 0]]))]
    labels = dict(pair for table in tables for pair in zip(table[ROW], table[LABEL], strict=True))
    assert labels == {row: np.float32(log["action"][row - 1, 0]) for row in range(border - 2, border + 2)}


@pytest.mark.parametrize(
    ("reward", "words"),
    [
        ("nowhere.py:f", ["nowhere.py does not exist"]),
        ("{file}", ["names no function"]),
        ("{file}:raisez", ["Did you mean 'raises'"]),
        ("{file}:raises", ["raised ZeroDivisionError"]),
        ("{file}:vector", ["vector has the shape [6000, 6]"]),
        ("speed", ["reads 'speed'", "observation, action"]),
    ],
)
def test_a_bad_reward_is_named(tdjepa, cheetah_run, tmp_path, reward, words):
    (file := tmp_path / "mine.py").write_text("print(1)\nraises = lambda b: 1 / 0\nvector = lambda b: b['action']\n")
    tdjepa("eval", cheetah_run, "--reward", reward.format(file=file)).assert_refused(*words)


@pytest.mark.parametrize(
    ("name", "words"),
    [("Pendulm-v1", ["Did you mean"]), ("nowhere:X-v0", ["nowhere"])],
)
def test_an_unsuitable_environment_is_refused(tdjepa, tmp_path, name, words):
    tdjepa("data", "collect", name, "--episodes", 1, "--out", tmp_path / "data").assert_refused(name, *words)


@pytest.mark.slow
def test_names_need_not_be_ascii(tdjepa, puck, tmp_path):
    data, run, file = tmp_path / "péndulo", tmp_path / "größe" / "运行", tmp_path / "höhe.py"
    file.write_text("def höhe(batch):\n    return batch['observation'][:, 1]\n")
    sweep = {"datasets": "péndulo", "rewards": "höhe.py:höhe", "set": tiny() | {"steps": 10}}
    (tmp_path / "größe.yaml").write_text(json.dumps(sweep, ensure_ascii=False))
    reward = "--reward", f"{file}:höhe"
    for command in (
        ["data", "collect", "Puck-v0", "--episodes", 4, "--out", data],
        ["data", "import", data, "--out", tmp_path / "cópia"],
        ["train", "--data", data, "--out", run, *reward, *SHORT],
        ["eval", run, *reward],
        ["finetune", run, "--out", tmp_path / "später", *reward, "--mode", "online", "--steps", 10],
        ["sweep", tmp_path / "größe.yaml", "--out", tmp_path / "búsqueda"],
        ["report", tmp_path / "búsqueda"],
    ):
        assert (finished := tdjepa(*command)).status == 0, finished.err
    assert list(lines(run / "evaluations.jsonl")[-1]["tasks"]) == ["höhe"]
