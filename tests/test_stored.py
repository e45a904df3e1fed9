"""Datasets, runs and a sweep that an earlier version wrote still open whole. See stored/README.md."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import lines

import tdjepa_ray as tdj

STORED = Path(__file__).with_name("stored")
ACTIONS = json.loads((STORED / "actions.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def policy_of(run, prompt):
    return tdj.load(run).policy(**prompt, refine=False)


def assert_trained_on(run):
    """From step 20 to 30, and the earlier lines are as they were."""
    before, after = lines(STORED / run / "metrics.jsonl"), lines(Path(run) / "metrics.jsonl")
    assert after[: len(before)] == before
    assert [line["step"] for line in after[len(before) :]] == [30]
    assert tdj.load(run).step == 30


@pytest.mark.parametrize("run", ACTIONS)
def test_an_agent_gives_the_same_actions(run):
    for case in ACTIONS[run]:
        actions = policy_of(run, case["prompt"])(case["observations"])
        np.testing.assert_allclose(actions, case["actions"], atol=1e-4, err_msg=str(case["prompt"]))


@pytest.mark.parametrize(
    ("data", "episodes", "transitions"),
    [("cheetah/data", 1, 1000), ("oven/data", 10, 390), ("sweep/data/pendulum", 2, 400)],
)
def test_a_dataset_opens(data, episodes, transitions):
    info = tdj.data.info(data)
    assert (info["episodes"], info["transitions"]) == (episodes, transitions)


@pytest.mark.parametrize("name", ["cheetah", "oven"])
def test_a_run_trains_on(cluster, name):
    tdj.train(f"{name}/data", f"{name}/run", steps=30)
    assert_trained_on(f"{name}/run")


@pytest.mark.parametrize(
    ("folder", "state", "trials"),
    [("cheetah/run", "finished", 1), ("oven/run", "unscored", 1), ("sweep", "finished", 2)],
)
def test_a_folder_is_reported(folder, state, trials):
    report = tdj.report(folder)
    assert report["trials"][state] == trials
    assert all(Path(file).stat().st_size for file in report["files"].values())


def test_a_sweep_continues_its_trials(cluster):
    file = Path("sweep.yaml")
    file.write_text(file.read_text().replace("steps: 20", "steps: 30"))
    trials = [f"sweep/trials/{trial['name']}" for trial in tdj.sweep(file, "sweep").trials]
    assert sorted(trials) == [run for run in ACTIONS if run.startswith("sweep")]
    for trial in trials:
        assert_trained_on(trial)
