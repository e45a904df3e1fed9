import json

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from prompted import first_entry, toy_agent, write_run

import tdjepa_ray as tdj
from tdjepa_ray.datasets.sample import observations
from tdjepa_ray.methods import method_class
from tdjepa_ray.policy import shown
from tdjepa_ray.policy.prompting.fit import count_rewarded, held_out_r_squared
from tdjepa_ray.policy.prompting.inference import on_sphere, reward_features

GOAL = toy.observe(toy.GOALS[0])
QUICK = [("td-jepa", "gaussian"), ("fb", "flow"), ("hilp", "pixels")]
ZERO_SHOT = [
    pytest.param(*case, marks=[] if case in QUICK else pytest.mark.slow)
    for case in toy.EVERY_AGENT
    if not method_class(case[0]).needs_reward
]


def test_r_squared_is_the_share_of_variance_that_features_explain_on_rows_they_were_not_fitted_to():
    random = np.random.default_rng(0)
    features, noise = random.normal(size=(4000, 30)), random.normal(size=4000)
    assert held_out_r_squared(features, 1e-200 * features[:, 0]) == pytest.approx(1)
    assert held_out_r_squared(features, 3**0.5 * features[:, 0] + noise) == pytest.approx(0.75, abs=0.02)
    assert held_out_r_squared(features[:30], noise[:30]) < 0  # which a regression on all rows fits exactly
    assert held_out_r_squared(features[:50].repeat(80, 0), noise[:50].repeat(80)) < 0  # neighbours give nothing away
    assert held_out_r_squared(features, np.ones(4000)) == 0


@pytest.mark.parametrize(
    ("reward", "count"), [([0, 0, 1], 1), ([-1, -1, 0, 0], 2), ([1e-30, 1e-9, 0.6, 1], 2), ([3, 3], 0)]
)
def test_the_rewarded_samples_are_those_in_the_upper_half_of_the_range(reward, count):
    assert count_rewarded(np.array(reward)) == count


@pytest.mark.parametrize(("method", "actor"), ZERO_SHOT)
def test_every_kind_of_prompt_points_the_features_at_what_was_asked(method, actor):
    agent, see = toy_agent(method, actor), toy.render if actor == "pixels" else np.asarray
    states, reward = agent.sample["observation"], first_entry(agent.sample)
    as_seen = observations(agent.sample, np.arange(len(states)), actor == "pixels")
    best = states[np.argsort(-reward)[:100]]
    by_function, by_labels = agent.policy(reward=first_entry), agent.policy(labels=(as_seen, reward))
    assert (by_labels.r_squared, by_labels.rewarded) == (pytest.approx(by_function.r_squared), (reward > 0).sum())
    near = -toy.distance(states, toy.GOALS[0])
    cases = [(by_function, reward), (by_labels, reward), (agent.policy(goal=see(GOAL)), near)]
    for policy, wanted in [*cases, (agent.policy(demo=see(best)), reward)]:
        assert np.corrcoef(agent.features @ policy.z, wanted)[0, 1] > 0.15
        assert np.linalg.norm(policy.z) == pytest.approx(4, rel=1e-5)
        assert policy(see(states[:3])).shape == (3, 2)


def test_a_goal_is_the_z_that_training_draws_for_it():
    for method, whitened in (("td-jepa", False), ("laplacian", True)):
        agent = toy_agent.__wrapped__(method)
        agent.network.moment[0, 0] = 4
        features = reward_features(agent.network, {"observation": GOAL[None]}, np.arange(1))[0]
        features[0] /= 4 if whitened else 1
        assert agent.policy(goal=GOAL).z == pytest.approx(on_sphere(features), abs=1e-4)
        assert np.array_equal(agent.policy(demo=[GOAL]).z, agent.policy(goal=GOAL).z)


@given(st.sampled_from(["td-jepa", "fb"]), st.floats(0.01, 100), st.floats(-100, 100))
def test_a_weighted_sum_is_the_sum_of_the_rewards_in_their_own_units(method, first, second):
    def other(batch):
        return 30 * batch["reward"]

    agent = toy_agent(method)
    mixed = agent.policy(mix=[{"reward": first_entry, "weight": first}, {"reward": other, "weight": second}])
    whole = agent.policy(reward=lambda batch: first * first_entry(batch).astype(float) + second * other(batch))
    assert mixed.z == pytest.approx(whole.z, abs=1e-3)
    assert mixed.r_squared == min(agent.policy(reward=each).r_squared for each in (first_entry, other))


def test_in_a_sum_a_goal_is_worth_one_more_than_the_average_state():
    agent = toy_agent.__wrapped__()
    agent.network.settings = agent.settings.model_copy(update={"inference": "paper"})  # which fits ψᵀz by z exactly
    z = agent.policy(goal=GOAL).z
    at_goal = reward_features(agent.network, {"observation": GOAL[None]}, np.arange(1))[0] @ z
    reward = agent.features @ z / (at_goal - (agent.features @ z).mean())
    other = {"reward": first_entry}
    as_labels = agent.policy(mix=[other, {"labels": (agent.sample["observation"], 2 * reward)}])
    assert agent.policy(mix=[other, {"goal": GOAL, "weight": 2}]).z == pytest.approx(as_labels.z, abs=1e-3)


@pytest.mark.parametrize(
    ("prompt", "outside"),
    [({"goal": GOAL}, False), ({"goal": 3 * GOAL}, True), ({"demo": [1e20 * GOAL, 5 * GOAL]}, True)],
)
def test_states_unlike_the_datas_are_a_reason_not_to_deploy(prompt, outside):
    policy = toy_agent().policy(**prompt)
    assert any("unlike any logged state" in each for each in policy.warnings) == outside
    assert np.isfinite(policy.r_squared)


@pytest.mark.parametrize("actor", ["gaussian", "pixels"])
def test_about_a_hundredth_of_the_data_is_near_a_goal_that_lies_in_it(actor):
    [fit] = toy_agent("td-jepa", actor).policy(goal=toy.render(GOAL) if actor == "pixels" else GOAL).fits
    assert 0.005 < fit.rewarded / fit.samples < 0.02


def test_frames_are_stacked_as_a_policy_stacks_them():
    config, frames = toy_agent("td-jepa", "pixels").config, toy.render(toy.observe(toy.GOALS))

    def stacks(*pairs):
        return np.stack([np.concatenate(frames[list(pair)], axis=-1) for pair in pairs])

    assert np.array_equal(shown.demonstration(frames, config), stacks((0, 0), (0, 1), (1, 2), (2, 3)))
    two_episodes = stacks((0, 0), (0, 1), (2, 2), (2, 3))
    assert np.array_equal(shown.demonstration(frames.reshape(2, 2, 9, 11, 3), config), two_episodes)
    shuffled = {"pixels": frames[[1, 2, 0, 3]], "episode": ["a", "b", "a", "b"], "step": [1, 0, 0, 1]}
    assert np.array_equal(shown.demonstration(shuffled, config), two_episodes)
    assert np.array_equal(shown.labelled((frames[:2], [0, 1]), config)[0], stacks((0, 0), (1, 1)))


@pytest.mark.parametrize(
    ("actor", "prompt", "message"),
    [
        ("gaussian", {"reward": lambda batch: 1 / 0}, "raised ZeroDivisionError"),
        ("gaussian", {"reward": lambda batch: None}, r"shape \[\]"),
        ("gaussian", {"task": first_entry}, "as reward="),
        ("gaussian", {"goal": [1, 2]}, r"goal is \[2\].*4 entries"),
        ("gaussian", {"goal": [GOAL, GOAL]}, "holds 2 observations"),
        ("gaussian", {"goal": [0, 1, np.nan, 0]}, "NaN"),
        ("gaussian", {"demo": np.zeros((0, 4))}, "no observation"),
        ("gaussian", {"labels": ([GOAL] * 3, [1, 2])}, r"shape \[2\]. It must be \[3\]"),
        ("gaussian", {"labels": ([[1, 2]], [1])}, "4 entries"),
        ("gaussian", {"labels": [GOAL]}, "then reward.*5 entries"),
        ("gaussian", {"labels": ([GOAL], [0])}, "all zero"),
        ("gaussian", {"goal": GOAL, "demo": [GOAL]}, "exactly one"),
        ("gaussian", {"goal": GOAL, "seed": -1}, "--seed -1"),
        ("gaussian", {"mix": {"goal": GOAL}}, "a list of parts"),
        ("gaussian", {"mix": [{"gaol": GOAL}]}, "Did you mean 'goal'"),
        ("gaussian", {"mix": [{"goal": GOAL, "weight": np.inf}]}, "finite"),
        ("gaussian", {"mix": [{"goal": GOAL}, {"goal": GOAL, "weight": -1}]}, "add up to zero"),
        ("pixels", {"goal": GOAL}, r"frames of uint8\[9, 11, 3\]"),
        ("pixels", {"goal": toy.render(GOAL) / 255}, "float64"),
        ("pixels", {"labels": toy.render(GOAL)}, "a reward each"),
    ],
)
def test_a_bad_prompt_is_named(actor, prompt, message):
    with pytest.raises(tdj.UserError, match=message):
        toy_agent("td-jepa", actor).policy(**prompt)


def test_an_agent_that_is_not_zero_shot_takes_no_prompt():
    policy = toy_agent("td3").policy()
    assert (policy.z.shape, policy.r_squared, policy.rewarded, policy(GOAL).shape) == ((0,), None, None, (2,))
    with pytest.raises(tdj.UserError, match="not zero-shot"):
        toy_agent("td3").policy(goal=GOAL)


def test_the_command_adds_up_weighted_prompts_and_reports_each(tdjepa, tmp_path):
    agent, goal = toy_agent(), tmp_path / "goal@2x.npy"
    np.save(goal, 3 * GOAL)
    words = "prompt", write_run(agent, tmp_path / "run"), "--reward", "reward@-2", "--goal", goal
    expected = agent.policy(mix=[{"reward": "reward", "weight": -2}, {"goal": 3 * GOAL}])
    finished = tdjepa(*words, "--json")
    result = json.loads(finished.out)
    assert result["z"] == expected.z.tolist()
    assert [(fit["weight"], fit["rewarded"]) for fit in result["prompts"]] == [(-2, expected.fits[0].rewarded), (1, 0)]
    assert finished.err.splitlines() == [f"Do not deploy this policy. {each}" for each in result["warnings"]]
    assert f"the goal {goal} is unlike any logged state" in finished.err
    assert "reward reward × -2" in tdjepa(*words).out
    tdjepa(*words[:2]).assert_refused("--task", "--goal")
    tdjepa(*words[:2], "--reward", "reward@0,5").assert_refused("'0,5' is no number")
