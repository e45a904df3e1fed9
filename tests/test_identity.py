"""A result belongs to what produced it. Nothing here starts Ray."""

import gymnasium
import numpy as np
import pytest
from prompted import toy_agent
from test_report import write_run

import tdjepa_ray as tdj
from tdjepa_ray.api.configuring import plan_training
from tdjepa_ray.api.finetune import _check_columns, _check_system
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.policy.prompting.rewards import Reward
from tdjepa_ray.reporting.reading import read_results
from tdjepa_ray.runs.checkpoints import TRAINING, WEIGHTS
from tdjepa_ray.runs.config import DataFacts, Start
from tdjepa_ray.runs.identity import training_changes
from tdjepa_ray.runs.writer import RunWriter
from tdjepa_ray.storage import Location

CODE = "GOAL = 1\ndef error(x):\n    return x - GOAL\ndef r(batch):\n    return error(batch['observation'][:, 0])\n"


def imported(folder, observation="a,b,c", most=2):
    table = dict(zip("abc", np.eye(3), strict=True)) | {
        "action": [-most, most, 0],
        "reward": [1, 2, 3],
        "episode": [0, 0, 0],
    }
    return Dataset.open(tdj.data.import_(table, folder, columns={"observation": observation})["path"])


@pytest.fixture
def plan(tmp_path):
    dataset = imported(tmp_path / "data")

    def plan(method="td-jepa", code=CODE, env="Pendulum-v1", data=dataset, **settings):
        (file := tmp_path / f"r{len(list(tmp_path.iterdir()))}.py").write_text(code)
        return plan_training(Location.of(tmp_path / "run"), data, method, None, settings, None, f"{file}:r", env).run

    return plan


@pytest.fixture
def twin(monkeypatch):
    twin = gymnasium.envs.registration.EnvSpec("P-v0", gymnasium.spec("Pendulum-v1").entry_point, max_episode_steps=9)
    monkeypatch.setitem(gymnasium.registry, "P-v0", twin)


def scored(run):
    writer = RunWriter(run)
    writer.write_config()
    writer.rewind()
    writer.add_evaluation({"step": 0, "mean": 1.0, "tasks": {}})
    writer.add_checkpoint(0, {WEIGHTS: b"", TRAINING: b""})


def test_a_learned_reward_may_be_reworded_but_not_changed(plan):
    scored(plan("td3"))
    plan("td3", f"# A note\n{CODE.replace('x - ', 'x-')}\ndef other(batch): ...")
    for old, new in (("= 1", "= 2"), ("x - ", "x + "), (", 0]", ", 1]")):
        with pytest.raises(tdj.UserError, match="digest of the reward r was"):
            plan("td3", CODE.replace(old, new))


def test_a_closure_is_told_by_its_values():
    def near(goal):
        return Reward.of(lambda batch: batch["observation"] - goal).digest

    assert near(np.ones(2)) == near(np.ones(2)) != near(np.zeros(2))


@pytest.mark.parametrize("change", [{}, {"eval_episodes": 77}, {"code": CODE.replace("= 1", "= 2")}, {"env": "P-v0"}])
def test_scores_do_not_outlast_a_change_to_scoring(plan, tmp_path, twin, change):
    scored(plan())
    RunWriter(run := plan(**change)).write_config()
    assert len(run.evaluations.read()) == (not change)
    assert (tmp_path / "run/set-aside/1/evaluations.jsonl").exists() == bool(change)


def test_a_plug_in_and_an_online_environment_must_stay():
    stored = toy_agent().config
    first, edited = (stored.model_copy(update={"method_digest": digest}) for digest in "ab")
    assert (bool(training_changes(first, edited)), training_changes(stored, edited)) == (True, {})
    online = stored.model_copy(update={"settings": {"mode": "online"}, "env": "A-v0"})
    assert training_changes(online, online.model_copy(update={"env": "B-v0"})) == {"the environment": ("A-v0", "B-v0")}


def test_other_columns_and_narrower_bounds_are_refused(plan, tmp_path):
    with pytest.raises(tdj.UserError, match="would be clipped"):
        plan(data=imported(tmp_path / "wide", most=100))
    with pytest.raises(tdj.UserError, match="--column observation=a,b,c"):
        _check_columns(plan().config.data, DataFacts.of(imported(tmp_path / "other", "b,a,c")))


def test_a_report_pools_only_runs_of_one_code_and_drops_no_fine_tuning(tmp_path):
    for seed, digest in enumerate("aab"):
        write_run(tmp_path / f"plug-in{seed}", {100: 1}, settings={"seed": seed}, method_digest=digest)
    for parent in "ab":
        start = Start(run=parent, method="fb", step=1, sha256=parent)
        write_run(tmp_path / f"tuned-{parent}", {100: 1}, method="finetune", tasks=["run"], start=start)
    results = read_results(Location.of(tmp_path))[1]
    first, second, third, *tuned = (result.trial.point for result in results)
    assert first == second != third
    assert (tuned, {result.state for result in results}) == ([{"start": "a"}, {"start": "b"}], {"finished"})


def planned(folder, text):
    (file := folder / "sweep.yaml").write_text(f"datasets: data\n{text}")
    return tdj.sweep(file, folder / "out", dry_run=True).trials


def test_a_sweep_keeps_two_rewards_of_one_name_apart(tmp_path):
    imported(tmp_path / "data")
    (tmp_path / "a.py").write_text(CODE)
    (tmp_path / "b.py").write_text(CODE.replace("= 1", "= 2"))
    assert [trial["task"] for trial in planned(tmp_path, "methods: td3\nrewards: [a.py:r, b.py:r]")] == ["a.r", "b.r"]
    parts = planned(tmp_path, "env: Pendulum-v1\nsweeps: [{rewards: a.py:r}, {rewards: b.py:r}]")
    assert [trial["dataset"] for trial in parts] == [f"data ({file}.r, in Pendulum-v1)" for file in "ab"]


@pytest.mark.parametrize("text", ["env: [Pendulum-v1, P-v0]", "sweeps: [{env: Pendulum-v1}, {env: P-v0, seeds: 1}]"])
@pytest.mark.usefixtures("twin")
def test_another_environment_adds_trials_and_a_row(tmp_path, text):
    imported(tmp_path / "data")
    [alone], (first, second) = planned(tmp_path, "env: Pendulum-v1"), planned(tmp_path, text)
    assert alone["name"] == first["name"] != second["name"]
    assert (first["dataset"], second["dataset"]) == ("data (in Pendulum-v1)", "data (in P-v0)")


def unnamed_log(folder, seed, pull=0.1, set_point=0.0, order=(0, 1, 2)):
    """Three tanks in a row, under a noisy controller."""
    random, states, actions = np.random.default_rng(seed), [np.zeros(3)], []
    for _ in range(500):
        actions.append(set_point - states[-1][0] + random.normal())
        states.append(states[-1] + pull * (np.append(actions[-1], states[-1][:2]) - states[-1]))
    table = {"observations": np.array(states[:-1])[:, order], "actions": actions, "episode": [0] * 500}
    return Dataset.open(tdj.data.import_(table, folder)["path"])


def test_data_without_names_must_move_as_the_agents_did(tmp_path, caplog):
    trained = DataFacts.of(unnamed_log(tmp_path / "trained", 0))
    _check_system(trained, unnamed_log(tmp_path / "other-controller", 1, set_point=8))
    assert "Nothing shows that" not in caplog.text
    for name, change in {"faster": {"pull": 0.6}, "reordered": {"order": (2, 0, 1)}}.items():
        with pytest.raises(tdj.UserError, match="move by another law"):
            _check_system(trained, other := unnamed_log(tmp_path / name, 2, **change))
    _check_system(trained.model_copy(update={"location": str(tmp_path / "gone")}), other)
    assert "Nothing shows that" in caplog.text
