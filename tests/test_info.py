"""`data info`, and the drift of stored steps."""

import json

import numpy as np
import pytest
from PIL import Image

import tdjepa_ray as tdj
from tdjepa_ray.api.data.inspecting import drift
from tdjepa_ray.checkup import checks
from tdjepa_ray.collection.replay import step_errors
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.rows import TEXT, join_episodes
from tdjepa_ray.datasets.writer import DatasetWriter, Recipe, WriteJob, encode
from tdjepa_ray.storage import Location


def write(folder, episodes, domain=None, cuts=(), self_collected=False, bounds=None):
    """A dataset, made without Ray, whose shards begin at the rows `cuts`."""
    rows = join_episodes(episodes, 0)
    origin = Origin(kind="test", self_collected=self_collected, domain=domain, details={})
    recipe = Recipe(origin, len(episodes), [WriteJob(range(len(cuts) + 1), list)], bounds)
    with DatasetWriter.open(Location.of(folder), recipe) as writer:
        for index, kept in enumerate(np.split(np.arange(len(rows["step"])), cuts)):
            writer.add(index, encode({name: values[kept] for name, values in rows.items()}))
        return writer.finish()


def logged(steps, seed=0):
    random = np.random.default_rng(seed)
    return {"observation": random.normal(size=(steps + 1, 3)), "action": random.uniform(-1, 1, (steps + 1, 2))}


def at_rest(places, action=(0, 0)):
    """A pointmass episode."""
    physics = np.pad(np.array(places, float), [(0, 0), (0, 2)])
    return {"observation": physics, "physics": physics, "action": np.tile(action, (len(places), 1))}


def test_ranges_constants_saturation_and_terminations(tdjepa, tmp_path):
    episodes = [logged(4, 0), logged(6, 1)]
    for k, episode in enumerate(episodes):
        steps = np.arange(len(episode["action"]))
        episode["observation"][:, 1] = 7
        episode["action"][:, 0] = np.where(steps == 0, 0, 2)
        episode["action"][-1] = 2, 99  # never taken
        episode["terminated"] = (steps == steps[-1]) & (k == 1)
        episode["[bold]$\\x$"] = np.where(steps == 2, np.nan, np.where(steps == 3, np.inf, steps + k))
        episode["empty"] = np.full(len(steps), np.nan)
        episode["operator"] = np.array(["Zoë" if k else "Al"] * len(steps), TEXT)
        episode["time"] = np.datetime64("2024-01-01T00:00:00") + (steps + 10 * k).astype("m8[ms]")
    write(tmp_path / "$\\x$", episodes, cuts=[5], bounds=([-2, -2], [2, 2]))
    info = json.loads(tdjepa("data", "info", tmp_path / "$\\x$", "--json").out, parse_constant=pytest.fail)
    assert (info["sample"], info["tasks"], info["episode_length"]) == (None, {}, {"min": 4, "mean": 5, "max": 6})
    assert (info["terminations"], info["saturated"]) == ({"episodes": 2, "terminated": 1}, [0.8, 0])
    ranges = info["ranges"]
    assert (ranges["observation"]["constant"], ranges["action"]["high"][1] < 1) == ([1], True)
    assert ranges["[bold]$\\x$"] == {"low": [0], "high": [7], "constant": [], "missing": 4}
    assert ranges["empty"] == {"low": [None], "high": [None], "constant": [], "missing": 12}
    assert (ranges["operator"]["high"], ranges["time"]["high"]) == (["Zoë"], ["2024-01-01T00:00:00.016"])
    shown = tdjepa("data", "info", tmp_path / "$\\x$").out
    for words in ("observation[1] never changes", "action[0] is mostly at a bound", "[bold]$\\x$ lacks 4", "1 of 2 ep"):
        assert words in shown
    assert "Sampled" not in shown


def test_rewards_are_those_of_arrivals_even_across_shards(tdjepa, tmp_path):
    goal, elsewhere = (0.15, 0.15), (-0.1, -0.1)
    long = at_rest([goal] + [elsewhere] * 1023 + [goal] * 3, action=(1, 0))
    write(tmp_path / "data", [long, at_rest([goal, elsewhere])], "pointmass", cuts=[1024], self_collected=True)
    info = tdj.data.info(tmp_path / "data")
    # Neither episode's start counts, nor row 1024, whose action lies in the shard before.
    assert info["tasks"]["reach_top_right"] == pytest.approx(
        {"mean": 0.9 * 2 / 1026, "low": 0, "high": 0.9, "coverage": 2 / 1026}, abs=1e-9
    )
    assert info["terminations"] == {"episodes": 2, "terminated": 0}
    assert any("cannot be inferred" in each and "square" in each for each in info["warnings"])
    assert any("No transition does well" in each and "reach_top_left" in each for each in info["warnings"])
    assert "self-collected" in tdjepa("data", "info", tmp_path / "data").out
    assert "self-collected pointmass" in Image.open(info["picture"]).info["Title"]


def test_frames_without_observations_and_ogbench_goals(tmp_path):
    physics = np.zeros((5, 41))
    physics[4, 14:17] = 0.425, -0.1, 0.02  # the goal of task 1
    pixels = np.arange(5 * 4 * 6 * 3).reshape(5, 4, 6, 3) % 200 + 3
    write(tmp_path / "data", [{"pixels": pixels, "physics": physics, "action": np.eye(5)}], "cube-single")
    info = tdj.data.info(tmp_path / "data")
    assert info["tasks"]["task1"] == {"mean": -0.75, "low": -1, "high": 0, "coverage": 0.25}
    assert (info["ranges"]["pixels"]["low"], info["ranges"]["pixels"]["high"]) == ([3], [202])


@pytest.mark.parametrize(
    ("domain", "has_reward", "cause"),
    [("Pendulum-v1", True, None), ("Pendulum-v1", False, "no column `reward`"), ("Gone-v3", True, "Gone")],
)
def test_a_gymnasium_domain_is_judged_by_its_logged_reward(tmp_path, domain, has_reward, cause):
    episode = logged(3) | ({"reward": np.array([0.0, -1, -2, -6])} if has_reward else {})
    write(tmp_path / "data", [episode], domain, bounds=([-2, -2], [2, 2]))
    info = tdj.data.info(tmp_path / "data")
    assert info["tasks"] == ({} if cause else {"reward": {"mean": -3, "low": -6, "high": -1, "coverage": None}})
    assert [cause in warning for warning in info["warnings"]] == [True] * bool(cause)


def test_a_large_dataset_is_sampled_and_says_so(tdjepa, tmp_path, monkeypatch):
    episodes = [logged(9, seed) | {"number": np.full(10, seed)} for seed in range(7)]
    episodes[1]["observation"][3, 0] = 50
    write(tmp_path / "data", episodes, cuts=range(10, 70, 10))
    (tmp_path / "data" / "part-000001.parquet").write_bytes(b"is not read")
    monkeypatch.setattr(checks, "_BYTES_READ", 1)
    monkeypatch.setattr(checks, "_TRANSITIONS", 15)
    info = tdj.data.info(tmp_path / "data")
    assert info["sample"] == {"files": 3, "transitions": 15}
    assert (info["ranges"]["number"]["high"], info["ranges"]["observation"]["high"][0]) == ([6], 50)
    assert "a sample of 15" in Image.open(info["picture"]).info["Title"]
    assert "15 transitions, from 3 of the files" in tdjepa("data", "info", tmp_path / "data").out


def test_the_dataset_is_left_alone_and_only_our_own_picture_is_replaced(tdjepa, tmp_path):
    write(tmp_path / "data", [logged(1)])
    before = {file: file.stat().st_mtime_ns for file in (tmp_path / "data", *(tmp_path / "data").iterdir())}
    assert tdjepa("data", "info", tmp_path / "data").status == 0
    assert {file: file.stat().st_mtime_ns for file in before} == before
    for _ in range(2):
        assert tdj.data.info(tmp_path / "data", picture=tmp_path / "a.png")["picture"] == str(tmp_path / "a.png")
    Image.new("RGB", (3, 3)).save(tmp_path / "mine.png")
    tdjepa("data", "info", tmp_path / "data", "--picture", tmp_path / "mine.png").assert_refused("did not draw it")
    assert Image.open(tmp_path / "mine.png").size == (3, 3)
    tdjepa("data", "info", tmp_path / "data", "--picture", tmp_path / "a.pdf").assert_refused(".png")


def simulated(name, steps):
    domain = tdj.domain(name)
    actions = np.random.default_rng(0).uniform(-1, 1, (steps + 1, domain.action_size)).astype(np.float32)
    simulator, states = domain.simulator([0]), []
    for action in actions:
        states.append(simulator.physics()[0])
        simulator.step(action[None])
    return {"observation": np.zeros((steps + 1, 1)), "physics": np.array(states), "action": actions}


@pytest.mark.parametrize("name", ["quadruped", "antmaze-medium", "cube-single", "scene"])
def test_steps_of_todays_simulator_have_no_drift(name):
    episode = simulated(name, 12)
    physics, action = episode["physics"], episode["action"]
    assert step_errors(tdj.domain(name), physics[:-1], action, physics[1:]).max() < 1e-8
    assert step_errors(tdj.domain(name), physics[:-1], action[1:], physics[1:]).min() > 0.01


def test_drift_measures_the_distance_and_counts_divergence(tmp_path):
    episodes = [simulated("walker", 1) for _ in range(4)]
    for episode, shift in zip(episodes, (0.1, 0.2, 0.6), strict=False):
        episode["physics"][1, 4] += shift
    episodes[3]["physics"][0, 12] = 1e12
    found = drift(write(tmp_path / "data", episodes, "walker", cuts=[4]))
    assert found == pytest.approx({"steps": 4, "diverged": 1, "median": 0.2, "largest": 0.6})
    assert drift(write(tmp_path / "unknown", episodes)) is None
    assert drift(write(tmp_path / "bare", [logged(2)], "walker")) is None
