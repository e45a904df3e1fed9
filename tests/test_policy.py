import shutil
import subprocess
import sys

import numpy as np
import pytest
from golden_cases import Case, assert_matches

import tdjepa_ray as tdj
from tdjepa_ray.policy.prompting.inference import reward_features, scaled_z


@pytest.mark.parametrize("name", ["infer_regression", "infer_regression_centred", "infer_average"])
def test_inference_matches_the_golden_files(name):
    case = Case(name)
    agent, states = case.agent(), case.tensors["input.next_obs"].numpy()
    features = reward_features(agent, {"observation": states}, np.arange(len(states)))
    assert_matches(features, case.tensors["expected.features"])
    z, _ = scaled_z(agent, features, case.tensors["input.reward"].numpy().ravel())
    assert_matches(z, case.tensors["expected.z"])


def test_collapsed_features_give_the_least_norm_z_and_a_faint_reward_the_same_as_a_strong_one():
    agent, column = Case("infer_regression").agent(), np.linspace(1, 2, 50)
    features = np.outer(column, [3, 0, 4, 0]).astype(np.float32).astype(np.float64)
    for scale in (1.0, 1e-200):
        assert scaled_z(agent, features, scale * column)[0] == pytest.approx([1.2, 0, 1.6, 0], abs=1e-5)


@pytest.fixture(scope="module")
def agent(cheetah_run):
    return tdj.load(cheetah_run)


def test_a_policy_takes_one_observation_or_a_batch(agent):
    policy, observations = agent.policy(task="Run-Backward"), agent.sample["observation"][:5]
    actions = policy(observations)
    assert (actions.shape, actions.dtype) == ((5, 6), np.float32)
    assert np.abs(actions).max() <= 1
    assert policy(observations[2].tolist()) == pytest.approx(actions[2], abs=1e-5)
    assert np.linalg.norm(policy.z) == pytest.approx(8**0.5)
    assert np.array_equal(agent.policy(z=policy.z)(observations), actions)
    assert agent.policy(z=policy.z / 9).z == pytest.approx(policy.z)
    assert not np.allclose(agent.policy(task="run")(observations), actions)


def test_a_reward_function_sees_the_state_arrived_in_and_finds_the_named_tasks_z(agent):
    def walk(batch):
        return tdj.domain("cheetah").rewards(batch["physics"], batch["action"])["walk"]

    assert agent.policy(reward=walk).z @ agent.policy(task="walk").z / 8 > 0.9
    simulator = tdj.domain("cheetah").simulator([0])
    first, second = (
        {name: column[row] for name, column in agent.sample.items()} for row in (10, 11)
    )  # a small dataset is sampled whole
    simulator.restore(first["physics"][None])
    simulator.step(second["action"][None])
    assert simulator.physics()[0] == pytest.approx(second["physics"], abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.policy(task="runn"), "Did you mean 'run'"),
        (lambda agent: agent.policy(), "exactly one"),
        (lambda agent: agent.policy(reward=lambda batch: 0 * batch["step"]), "zero on all 6,000"),
        (lambda agent: agent.policy(reward=lambda batch: batch["action"]), r"shape \[6000, 6\]"),
        (lambda agent: agent.policy(reward=lambda batch: np.nan * batch["step"]), "NaN"),
        (lambda agent: agent.policy(z=[0] * 8), "not zero"),
        (lambda agent: agent.policy(z=[1, 2]), "8 entries"),
        (lambda agent: agent.policy(task="run")(np.zeros((3, 18))), "17 entries"),
        (lambda agent: agent.policy(task="run")(np.full(17, np.nan)), "NaN"),
    ],
)
def test_bad_prompts_and_observations_are_named(agent, call, message):
    with pytest.raises(tdj.UserError, match=message):
        call(agent)


def test_a_copied_run_acts_the_same_without_ray_or_the_dataset(agent, cheetah_run, tmp_path):
    copy = shutil.copytree(cheetah_run, tmp_path / "run")
    config = (copy / "config.json").read_text()
    (copy / "config.json").write_text(config.replace(agent.config.data.location, "/gone"))
    program = (
        "import sys; sys.modules['ray'] = None; import tdjepa_ray as tdj;"
        f"print(tdj.load({str(copy)!r}).policy(task='run')([0.1] * 17).tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    policy = agent.policy(task="run")
    assert (printed.stdout.strip(), printed.stderr) == (str(policy([0.1] * 17).tolist()), "")
