"""Weighted inference, and the search over z."""

import json

import numpy as np
import onnx
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from prompted import first_entry, toy_agent
from support import tiny

import tdjepa_ray as tdj
from tdjepa_ray.evaluation import search
from tdjepa_ray.policy.prompting.inference import on_sphere, regression
from tdjepa_ray.policy.trained import TrainedAgent


def test_the_weighted_fit_agrees_with_a_case_worked_by_hand():
    features, reward = np.array([[1.0], [1.0], [2.0]]), np.array([0.0, 0.0, 3.0])
    assert regression(features, reward, centred=False, weighted=False) == pytest.approx(6 / 6)
    # The weights are 1, 1 and 4, and the centred rewards −1, −1 and 2.
    assert regression(features, reward, centred=True, weighted=True) == pytest.approx((-1 - 1 + 16) / (1 + 1 + 16))
    assert regression(features, np.full(3, 3.0), centred=True, weighted=True) == pytest.approx(12 / 6)


@given(st.floats(-100, 100), st.floats(0.01, 100))
def test_a_constant_in_the_reward_counts_only_where_episodes_can_end(constant, factor):
    agent = toy_agent.__wrapped__()
    assert agent.settings.inference == "weighted"

    def z(constant, factor):
        return agent.policy(reward=lambda batch: constant + factor * first_entry(batch).astype(float)).z

    agent.sample = agent.sample | {"terminated": np.zeros_like(agent.sample["terminated"])}
    assert z(constant, factor) == pytest.approx(z(0, 1), abs=1e-4)
    agent.sample["terminated"][0] = True
    assert z(5, 1) @ z(-5, 1) < 0


@pytest.mark.parametrize("ties", [False, True])
def test_a_search_climbs_within_its_budget_and_stays_put_where_all_episodes_tie(monkeypatch, ties):
    agent, played = toy_agent(), []
    start, labels = agent.policy(reward=first_entry).z, {"task": first_entry(agent.sample)}
    best = on_sphere(start + agent.policy(goal=toy.observe(toy.GOALS[1])).z)

    def score(agent, tasks, candidates, starts, seed):
        played.extend(starts)
        return {"task": list(candidates["task"] @ best * (not ties))}

    monkeypatch.setattr(search, "score", score)
    found = search.search(agent, None, {"task": start}, labels, 59, seed=0)["task"]
    assert len(played) == 50
    assert np.array_equal(found, start) if ties else np.linalg.norm(found - best) < 0.7 * np.linalg.norm(start - best)


@pytest.fixture(scope="module")
def puck_run(cluster, puck, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    tdj.data.collect("Puck-v0", 8, folder / "data")
    tdj.train(folder / "data", folder / "run", steps=60, eval_every=0, set=tiny() | {"eval_episodes": 5})
    return folder / "run"


def test_searched_scores_stand_apart_and_the_z_found_is_what_a_prompt_exports(tdjepa, puck, puck_run, tmp_path):
    reward = f"{puck}:left"
    line = json.loads(tdjepa("eval", puck_run, "--task", "reward", "--reward", reward, "--search", 50, "--json").out)
    searched = line.pop("search")
    assert line == tdj.eval(puck_run, tasks="reward", rewards=[reward])
    assert searched["mean"] != line["mean"]
    assert searched["z"].keys() == searched["episodes"].keys() == {"reward", "left"}
    assert "after 10 episodes of search" in tdjepa("eval", puck_run, "--search", 19).out
    shown = tdjepa("prompt", puck_run, "--reward", reward, "--search", 50, "--force", "--out", tmp_path / "left.onnx")
    assert f"{searched['tasks']['left']:.3g} after 50 episodes" in shown.out
    notes = {entry.key: entry.value for entry in onnx.load(tmp_path / "left.onnx").metadata_props}
    assert json.loads(notes["tdjepa"])["z"] == searched["z"]["left"]


@pytest.mark.slow
def test_a_search_gains_on_average(puck, puck_run):
    """One search can lose, since a single episode of this puck says little."""
    lines = [tdj.eval(puck_run, rewards=[f"{puck}:left"], search=50, episodes=20, seed=seed) for seed in range(5)]
    assert np.mean([line["search"]["mean"] - line["mean"] for line in lines]) > 0


def test_either_inference_works_on_the_same_weights_and_a_run_that_names_none_has_the_papers(puck_run):
    agent, paper = tdj.load(puck_run), tdj.prompt(puck_run, task="reward", inference="paper")["z"]
    assert agent.policy(task="reward").z != pytest.approx(paper, abs=0.01)
    assert tdj.eval(puck_run, inference="paper")["mean"] != tdj.eval(puck_run)["mean"]
    del agent.config.settings["inference"]
    weights = next(iter(sorted((puck_run / "checkpoints").iterdir(), reverse=True))) / "agent.safetensors"
    assert (
        TrainedAgent(agent.config, agent.step, weights.read_bytes(), agent.sample).policy("reward").z.tolist() == paper
    )


def test_what_cannot_be_searched_or_inferred_is_refused(tdjepa, puck_run):
    tdjepa("eval", puck_run, "--search", 9).assert_refused("--search", "10")
    tdjepa("eval", puck_run, "--inference", "ridge").assert_refused("inference=ridge", "weighted")
    tdjepa("prompt", puck_run, "--task", "reward@-1", "--search", 10).assert_refused("one --task or one --reward")
