"""The predictors, and refining and planning in them."""

import csv
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import toy
from hypothesis import given
from hypothesis import strategies as st
from logged import plant_agent
from prompted import HIGH, LOW, toy_agent
from support import outcome, tiny

import tdjepa_ray as tdj
from benchmarks.plants import Thermal
from tdjepa_ray.planning.dynamics.accuracy import accuracy
from tdjepa_ray.planning.dynamics.history import History
from tdjepa_ray.planning.dynamics.model import WorldModel
from tdjepa_ray.planning.dynamics.trajectories import Trajectories
from tdjepa_ray.policy.trained import TrainedAgent


def delayed(steps):
    """A first-order lag that its action reaches so many steps late."""
    random = np.random.default_rng(steps)
    actions, states = random.uniform(-1, 1, (4000, 1)).astype(np.float32), np.zeros((4000, 1), np.float32)
    for k in range(steps, 3999):
        states[k + 1] = 0.9 * states[k] + actions[k - steps] + random.normal(0, 0.01)
    return Trajectories(states, actions, np.arange(4000) == 0)


@pytest.mark.parametrize("delay", [0, 2, 12])
def test_history_reaches_as_far_back_as_the_dead_time(delay):
    layout = WorldModel.fit(delayed(delay), 60, 0).layout
    assert (layout.state_lags, layout.action_lags) == (0, delay)


@given(st.integers(0, 4), st.integers(0, 4), st.integers(0, 30))
def test_advancing_a_history_gives_that_of_the_next_row(state_lags, action_lags, row):
    values = np.random.default_rng(0).normal(size=(40, 5)).astype(np.float32)
    data = Trajectories(values[:, :3], values[:, 3:], np.arange(40) == 0)
    layout, rows = History(3, 2, state_lags, action_lags), torch.tensor([row])
    advanced = layout.advanced(data.histories(rows, layout), data.actions[rows], data.states[rows + 1])
    assert torch.equal(advanced, data.histories(rows + 1, layout))


def test_the_held_out_error_is_in_the_users_units_and_near_the_sensors_noise():
    agent = plant_agent(Thermal)
    shown = accuracy(agent.modelling.model, agent.config)
    own, idle = (np.array(shown["entries"]["T1_C"][key]) for key in ("predictors", "nothing_changes"))
    assert (shown["steps"], own[0]) == ([1, 10, 50], pytest.approx(0.055, abs=0.01))
    assert (own < idle / 5).all()


@pytest.fixture(scope="module")
def walker():
    """The toy problem's untrained agent, with predictors."""
    (lengths, columns), agent = toy.random_walks(), toy_agent()
    begins = np.concatenate([np.arange(length + 1) for length in lengths]) == 0
    model = WorldModel.fit(Trajectories(columns["observation"], columns["action"], begins), 400, 0)
    sample = agent.sample | {"action": LOW + (HIGH - LOW) * (agent.sample["action"] + 1) / 2}
    return TrainedAgent(agent.config, 1, safetensors.torch.save(agent.network.weights()), sample, model.to_bytes())


def final_distance(policy):
    states = toy.observe(np.random.default_rng(0).uniform(-2, 2, (8, 2)) + toy.GOALS[0])
    for _ in range(25):
        states = toy.move(states, 2 * (policy(states) - LOW) / (HIGH - LOW) - 1)
    return toy.distance(states, toy.GOALS[0]).mean()


@pytest.mark.parametrize("way", ["plan", pytest.param("refine", marks=pytest.mark.slow)])
def test_the_model_takes_an_agent_that_knows_nothing_to_its_goal(walker, way):
    goal = toy.observe(toy.GOALS[0])
    assert final_distance(walker.policy(goal=goal, refine=False)) > 1
    assert final_distance(walker.policy(goal=goal, **{way: True})) < 0.3


@pytest.mark.slow
def test_the_zero_shot_policy_is_kept_where_nothing_is_clearly_better(walker):
    assert walker.policy(reward=lambda batch: 1 + 0 * batch["observation"][:, 0]).kind == "zero-shot"


def test_a_planner_repeats_itself_and_is_not_exported(walker, tmp_path):
    policy, states = walker.policy(reward="reward", plan=True), walker.sample["observation"][:3]
    first = [policy(states) for _ in range(2)]
    policy.reset()
    assert np.array_equal(first, [policy(states) for _ in range(2)])
    with pytest.raises(tdj.UserError, match="Python only"):
        walker.export(policy, tmp_path / "plan.onnx")


def test_an_untrained_agent_is_not_exported(tmp_path):
    agent = toy_agent()
    with pytest.raises(tdj.UserError, match="untrained"):
        agent.export(agent.policy(reward="reward"), tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_a_run_with_only_its_first_checkpoint_is_neither_scored_nor_fine_tuned(cheetah_run, tmp_path):
    copy = shutil.copytree(cheetah_run, tmp_path / "run")
    for later in sorted((copy / "checkpoints").iterdir())[1:]:
        shutil.rmtree(later)
    for call in (lambda: tdj.eval(copy), lambda: tdj.finetune(copy, tmp_path / "tuned", task="run")):
        with pytest.raises(tdj.UserError, match="untrained"):
            call()


def test_a_run_without_predictors_gets_the_same_ones_from_its_dataset(cheetah_run, tmp_path):
    copy = shutil.copytree(cheetah_run, tmp_path / "run", ignore=shutil.ignore_patterns("predictors"))
    tdj.load(copy).modelling.model.to_bytes()
    [made], [stored] = ((run / "predictors").iterdir() for run in (copy, cheetah_run))
    assert made.read_bytes() == stored.read_bytes()
    made.write_bytes(b"broken")
    with pytest.raises(tdj.UserError, match="Remove it"):
        tdj.load(copy).policy("run", plan=True)


def test_the_predictors_change_nothing_in_the_agent(cheetah_data, cheetah_run, tmp_path):
    settings = tiny() | {"predictor_updates": 1000}
    result = tdj.train(cheetah_data, tmp_path / "run", steps=60, eval_every=30, checkpoint_every=20, set=settings)
    assert (result.prediction, outcome(tmp_path / "run")) == (None, outcome(cheetah_run))


@pytest.mark.parametrize("pixels", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_planning_has_a_column_of_its_own(cluster, puck, pixels, tdjepa, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    tdj.data.collect("Puck-v0", 20, data, pixels=pixels)
    assert tdj.train(data, run, steps=50, pixels=pixels, set=tiny()).prediction["steps"][:2] == [1, 10]
    zero_shot = (run / "evaluations.jsonl").read_text()
    line = json.loads(tdjepa("eval", run, "--plan", "--json").out)
    assert line["mean"] == json.loads(zero_shot.splitlines()[-1])["mean"] != line["plan"]["mean"]
    assert pixels or line["plan"]["mean"] > line["mean"]
    assert (run / "evaluations.jsonl").read_text() == zero_shot
    tdj.report(run)
    assert "With the world model" in (run / "report.md").read_text()
    [row] = csv.DictReader((run / "report.csv").read_text().splitlines())
    assert float(row["plan_mean"]) == pytest.approx(line["plan"]["mean"])
