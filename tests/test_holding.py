"""Controllers from logs, with the loop closed on the plants that wrote them."""

import json

import numpy as np
import onnxruntime
import pytest
from logged import plant_agent, plant_run, started

import tdjepa_ray as tdj
from benchmarks.plants import Cart, OnOff, Partial, Thermal, scoring
from benchmarks.plants.thermal import Pi

HELD = ["T1_C", "T2_C"]


@pytest.fixture(scope="module")
def regulator():
    return plant_agent(Thermal).policy(hold=HELD)


def errors(kind, controllers):
    return scoring.score(kind, controllers, kind.set_points[::2], seeds=1)


@pytest.mark.parametrize("kind", [Cart, *(pytest.param(each, marks=pytest.mark.slow) for each in (Partial, OnOff))])
def test_one_policy_holds_every_set_point_better_than_the_controller_that_wrote_the_log(kind):
    policy = plant_agent(kind).policy(hold=kind.held())
    runs = errors(kind, started(policy))
    assert runs.error.mean() < 0.7 * errors(kind, kind.logger).error.mean()
    assert (runs.crashed.any(), policy.warnings) == (False, [])
    forecast = policy.forecast.measures["steady error"]
    assert forecast.low < runs.error.mean() < forecast.high < forecast.nothing


def test_a_constant_disturbance_leaves_no_offset(regulator):
    observations, _ = scoring.episode(Thermal(0, ambient=12.0), started(regulator)((45, 40)))
    assert observations[-100:, :2].mean(0) == pytest.approx([45, 40], abs=0.05)


def test_a_limit_and_a_rate_hold_on_the_plant(regulator):
    free = scoring.episode(Thermal(0), started(regulator)((45, 40)))
    assert (free[0][:, 2].max() > 45.8, abs(np.diff(free[1][:, 0])).max() > 5) == (True, True)
    policy = plant_agent(Thermal).policy(hold={"T1_C": 45, 1: 40}, limits=["H1_C<=45.8"], rates={"Q1_pct": 5})
    observations, actions = scoring.episode(Thermal(0), policy)
    assert observations[:, 2].max() <= 45.8
    assert abs(np.diff(actions[:, 0])).max() <= 5 + 1e-4
    assert observations[-100:, :2].mean(0) == pytest.approx([45, 40], abs=0.1)
    assert (policy.warnings, policy.forecast.measures["time outside limits"].mean) == ([], 0)


@pytest.mark.slow
def test_a_relay_is_given_only_the_values_that_were_logged():
    policy = plant_agent(OnOff).policy(reward=lambda batch: -abs(batch["T1_C"] - 45))
    actions = [policy(state) for state in plant_agent(OnOff).sample["observation"][::100]]
    assert set(np.ravel(actions)) == {0, 100}


@pytest.mark.parametrize(
    "way", ["goal", *(pytest.param(each, marks=pytest.mark.slow) for each in ("reward", "labels"))]
)
def test_a_prompt_is_refined_by_default_until_it_does_as_well_as_the_log(way):
    agent = plant_agent(Thermal)
    states = agent.sample["observation"]

    def bell(batch):
        return np.exp(-((batch["T1_C"] - 45) ** 2 + (batch["T2_C"] - 40) ** 2) / 50)

    labels = states, bell({"T1_C": states[:, 0], "T2_C": states[:, 1]})
    prompt = {way: {"reward": bell, "goal": [45, 40, 45, 40], "labels": labels}[way]}
    policy = agent.policy(**prompt)
    error, logged = (scoring.score(Thermal, each, [(45, 40)], 2).error.mean() for each in (started(policy), Pi))
    assert error < (1 if way == "labels" else 2 * logged)  # labels are known only through a fit
    assert (policy.warnings, agent.policy(**prompt, refine=False).kind) == ([], "zero-shot")


def test_the_file_holds_what_was_asked_and_is_safe_with_any_input(tdjepa, tmp_path):
    run, file = plant_run(Thermal, tmp_path / "run"), tmp_path / "hold.onnx"
    result = json.loads(tdjepa("prompt", run, "--hold", "T1_C=45", "--hold", "1=40", "--out", file, "--json").out)
    assert (result["held"], result["warnings"]) == (HELD, [])
    assert (tmp_path / "hold.forecast.png").read_bytes().startswith(b"\x89PNG")
    assert errors(Thermal, scoring.exported(file)).error.mean() < 0.1

    session, memory = onnxruntime.InferenceSession(file), np.zeros((6, result["memory"]), np.float32)
    readings = np.float32([[40, 40, 41, 41]] * 6)
    readings[1:, 0] = np.nan, np.inf, -999999, 1e30, 90
    left_out, given = (
        session.run(None, {"observation": readings, "memory": memory} | target)
        for target in ({}, {"target": np.float32([[45, 40]] * 6)})
    )
    action, after, trusted = left_out
    assert np.array_equal(action, given[0])
    assert trusted.tolist() == [True] + [False] * 5
    assert ((action >= 0) & (action <= 100)).all()
    assert np.isfinite(after).all()
    # A lost reading repeats the last action, and does not spoil the memory.
    again, kept, _ = session.run(None, {"observation": readings[1:2], "memory": after[:1]})
    assert (again.tolist(), kept.tolist()) == (action[:1].tolist(), after[:1].tolist())
    for bad in (
        {"target": np.float32([[np.nan, 40]])},
        {"target": np.float32([[450, 40]])},
        {"memory": after[:1] * np.nan},
    ):
        action, after, trusted = session.run(None, {"observation": readings[:1], "memory": memory[:1]} | bad)
        assert (trusted[0], np.isfinite(after).all(), ((action >= 0) & (action <= 100)).all()) == (False, True, True)


class OneSetPoint(Thermal):
    @classmethod
    def logged_set_point(cls, random):
        return np.array([45.0, 40.0])


@pytest.mark.parametrize(
    ("kind", "words", "reason"),
    [
        (Thermal, ["--hold", "T1_C=90"], "outside the data: it is T1_C = 90, and it was logged from"),
        (Thermal, ["--reward", "{rewards}:too_hot", "--no-refine"], "the reward is highest at T1_C = 120"),
        (Thermal, ["--reward", "{rewards}:cool", "--no-refine"], "worse than doing nothing"),
        (Thermal, ["--reward", "{rewards}:cool", "--no-refine", "--limit", "T1_C<=30"], "break the limit T1_C<=30"),
        (Thermal, ["--reward", "{rewards}:narrow", "--no-refine"], "miss what was asked"),
        (OneSetPoint, ["--goal", "{goal}", "--no-refine"], "cannot tell what the action Q1_pct, Q2_pct does"),
    ],
)
def test_a_policy_that_would_do_harm_is_not_written(kind, words, reason, tdjepa, tmp_path):
    (rewards := tmp_path / "rewards.py").write_text(
        "too_hot = lambda batch: -abs(batch['T1_C'] - 120)\ncool = lambda batch: -batch['T1_C']\n"
        "narrow = lambda batch: abs(batch['T1_C'] - 33) < 2"
    )
    (tmp_path / "goal.json").write_text("[45, 40, 45, 40]")
    (file := tmp_path / "out" / "policy.onnx").parent.mkdir()
    words = [word.format(rewards=rewards, goal=tmp_path / "goal.json") for word in words]
    finished = tdjepa("prompt", plant_run(kind, tmp_path / "run"), *words, "--out", file)
    assert (finished.status, list(file.parent.iterdir())) == (2, [])
    assert reason in finished.err.splitlines()[-1]
    assert "doing nothing" in finished.out


def test_eval_forecasts_where_there_is_no_simulator(tdjepa, tmp_path):
    run = plant_run(Thermal, tmp_path / "run")
    shown = tdjepa("eval", run, "--hold", "T1_C=45").out
    assert all(words in shown for words in ("Held-out prediction error", "50 steps", "steady error", "overshoot"))
    tdjepa("eval", run).assert_refused("no simulator", "--hold")


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"hold": "T1"}, "Choose from: T1_C"),
        ({"hold": "Q1_pct=3"}, "is an action"),
        ({"hold": ["T1_C=45", "T2_C"]}, "every --hold or with none"),
        ({"hold": ["T1_C", 0]}, "twice"),
        ({"hold": "T1_C=45,5"}, "no finite number"),
        ({"hold": {"T1_C": np.nan}}, "no finite number"),
        ({"hold": "T1_C=45", "limits": "T1_C<=40"}, "rules out its set-point"),
        ({"hold": "T1_C", "limits": "H1_C=40"}, "not understood"),
        ({"hold": "T1_C", "rates": "Q1_pct=0"}, "above zero"),
        ({"hold": "T1_C", "goal": [45, 40, 45, 40]}, "no other prompt"),
        ({"goal": [45, 40, 45, 40], "plan": True, "refine": True}, "Choose one"),
    ],
)
def test_a_bad_demand_is_named(asked, message):
    with pytest.raises(tdj.UserError, match=message):
        plant_agent(Thermal).policy(**asked)


def test_a_policy_with_memory_says_how_to_call_it(regulator):
    regulator.reset()
    with pytest.raises(tdj.UserError, match="no set-point"):
        regulator([40, 40, 40, 40])
    both = regulator([[40, 40, 40, 40]] * 2, target=[[45, 40], [35, 40]])
    assert both[0, 0] > both[1, 0]
    with pytest.raises(tdj.UserError, match=r"reset\(\)"):
        regulator([40, 40, 40, 40], target=[45, 40])
