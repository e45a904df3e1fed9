"""Actions that have only a few values: from the log or the environment to the policy and its ONNX file."""

import numpy as np
import onnxruntime
import pytest
import torch
from prompted import write_run
from support import TINY, as_options, tiny
from switches import SPACES, Panel, explored, trained

import tdjepa_ray as tdj
from tdjepa_ray.collection.rnd import Exploration
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.domains.spaces import entries_of
from tdjepa_ray.methods import BUILT_IN
from tdjepa_ray.methods.choices import Choices

COLUMNS = {"observation": ["level"], "action": ["mode", "valve", "relay"]}
MODES = np.float32([0.1, 0.7, 3.3]).tolist()
CLONING = {"actor": "flow", "actor_input": "trunk", "bc_weight": 0.3}


def tank_log(rows=2000):
    """The middle mode drains the tank, the first fills it, and the last holds it."""
    random = np.random.default_rng(0)
    mode, valve, relay = random.integers(3, size=rows), random.uniform(0, 10, rows), random.random(rows) < 0.5
    level = np.zeros(rows)
    for k in range(rows - 1):
        level[k + 1] = 0.9 * level[k] + (1, -1, 0)[mode[k]] + 0.02 * valve[k] + 0.2 * relay[k]
    return {"level": level, "mode": np.array(MODES)[mode], "valve": valve, "relay": relay, "reward": -level}


@pytest.fixture(scope="module")
def tank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tank") / "data"
    tdj.data.import_(tank_log(), folder, columns=COLUMNS)
    return Dataset.open(folder)


def assert_exist(actions):
    assert set(actions[:, 0].tolist()) <= set(MODES)
    assert set(actions[:, 2].tolist()) <= {0, 1}


def test_choices_are_one_hot_behind_the_continuous_entries():
    choices, action = Choices(((-1, 0.5, 1), (), (-1, 1))), torch.tensor([[0.5, 0.25, -1], [-1, -0.75, 1]])
    encoded = choices.encode(action)
    assert encoded.tolist() == [[0.25, 0, 1, 0, 1, 0], [-0.75, 1, 0, 0, 0, 1]]
    assert choices.decode(encoded).equal(action)

    def value(action):
        return (action @ torch.tensor([7.0, 1, 2, 4, 10, 30]))[None]

    modes, relay = choices.advantages(encoded, value(encoded), value)
    assert (modes.tolist(), relay.tolist()) == ([[-1, 0, 2], [0, 1, 3]], [[0, 20], [-20, 0]])


def test_a_log_column_with_few_values_is_discrete_unless_it_is_said_not_to_be(tank, tmp_path):
    def levels(name, rows=2000, mode=None, **options):
        log = tank_log(rows) | ({} if mode is None else {"mode": np.resize(mode, rows)})
        return tdj.data.import_(log, tmp_path / name, columns=COLUMNS, as_logged=True, **options)["action_levels"]

    assert tank.manifest.action_levels == [MODES, [], [0, 1]]
    assert levels("count", mode=np.arange(12))[0] == list(range(12))
    assert levels("percent", mode=np.arange(0, 101, 10))[0] == []
    assert levels("told", mode=np.arange(0, 101, 10), discrete="mode")[0] == list(range(0, 101, 10))
    assert levels("short", rows=15) == []
    assert levels("step test", continuous=["Mode", 2]) == []
    for name, options, words in [
        ("step test", {}, "already holds a dataset with continuous"),
        ("many", {"discrete": "valve"}, "valve is to be discrete, but it has more than 256"),
        ("unknown", {"discrete": "mod"}, "mode"),
        ("both", {"discrete": "mode", "continuous": "mode"}, "the same entry"),
    ]:
        with pytest.raises(tdj.UserError, match=words):
            levels(name, **options)


def test_a_value_that_the_domain_lacks_is_refused(tmp_path):
    log = {"observation": np.zeros((3, 2)), "action": np.array([0, 0.5, 1])}
    with pytest.raises(tdj.UserError, match=r"value 0\.5, which PanelDiscrete-v0 lacks"):
        tdj.data.import_(log, tmp_path / "data", domain="PanelDiscrete-v0")


@pytest.mark.parametrize("method", BUILT_IN)
def test_every_method_learns_from_choices_and_gives_only_those(tank, method):
    for actor in ({}, CLONING):
        agent, metrics = trained(tank, method, steps=2, **TINY, **actor)
        policy = agent.policy(reward="reward", refine=False) if agent.zero_shot else agent.policy()
        assert_exist(policy(agent.sample["observation"][:50]))
        assert metrics[-1]["advantage"] != 0


def test_the_onnx_file_gives_only_values_that_exist(tank, tmp_path):
    agent, _ = trained(tank, steps=2, **TINY)
    policy = agent.policy(reward="reward", refine=False, rates={"valve": 1})
    agent.export(policy, tmp_path / "tank.onnx", force=True)
    seen = np.vstack([agent.sample["observation"][:200], np.float32([[np.nan], [1e30]])])
    session = onnxruntime.InferenceSession(tmp_path / "tank.onnx")
    [actions] = session.run(["action"], {"observation": seen, "memory": np.zeros((len(seen), 4), np.float32)})
    assert_exist(actions)
    np.testing.assert_allclose(actions[:200], policy(seen[:200]), atol=1e-4)


@pytest.mark.parametrize("kind", SPACES)
def test_explorers_and_agents_act_within_each_kind_of_space(kind, tmp_path):
    """The environment refuses any other action."""
    name = f"Panel{kind}-v0"
    dataset = explored(name, 10, tmp_path / "data")
    assert dataset.manifest.action_levels == tdj.domain(name).action_levels
    plan = Exploration(tdj.domain(name), "small", 0, 8, None)
    weights = plan.learn(plan.new_learner(0, "cpu"), plan.collect(None, range(4)))
    for k, levels in enumerate(dataset.manifest.action_levels):
        taken = np.concatenate([each["action"][:-1, k] for each in plan.collect(weights, range(4, 8))])
        assert not levels or {*taken.tolist()} <= {*levels}
    agent, _ = trained(dataset, steps=2, **TINY)
    assert agent.policy(task="reward").forecast.source == "simulator"


def test_rollouts_draw_a_choice_anew_as_often_as_the_noise_scale_says(tank):
    actor = trained(tank, steps=1, noise_scale=0.3, **TINY)[0].network.policy
    noise = torch.randn(20_000, 3, generator=torch.Generator().manual_seed(0))
    modes = actor.explore(-torch.ones_like(noise), noise)[:, 0].unique(return_counts=True)[1]
    np.testing.assert_allclose(modes / len(noise), [0.8, 0.1, 0.1], atol=0.01)


def test_continuous_actions_do_not_go_to_an_environment_of_choices(tmp_path):
    random = np.random.default_rng(0)
    log = {"observation": random.normal(size=(99, 2)), "action": random.uniform(-1, 1, 99)}
    tdj.data.import_(log, tmp_path / "data")
    agent, _ = trained(Dataset.open(tmp_path / "data"), steps=1, **TINY)
    with pytest.raises(tdj.UserError, match="only the whole numbers from -1 to 1"):
        agent.policy(task="reward", env="PanelDiscrete-v0")


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize("kind", SPACES)
def test_an_env_runner_acts_with_the_module_as_the_policy_does(kind, tmp_path):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    agent, _ = trained(explored(f"Panel{kind}-v0", 10, tmp_path / "data"), steps=2, **TINY)
    module = tdj.rl_module(write_run(agent, tmp_path / "run"), task="reward")
    config = PPOConfig().environment(Panel, env_config={"kind": kind})
    runner = SingleAgentEnvRunner(config=config.rl_module(rl_module_spec=RLModuleSpec.from_module(module)))
    [episode] = runner.sample(num_timesteps=20, explore=False)
    expected = agent.policy(task="reward")(np.array(episode.get_observations()[:-1]))
    for info, action in zip(episode.get_infos()[1:], expected, strict=True):
        assert len(action) == len(entries_of(SPACES[kind]))
        np.testing.assert_allclose(
            np.hstack([*np.atleast_1d(info["got"]).flat] if kind != "Tuple" else info["got"]), action, atol=1e-4
        )
    runner.sample(num_timesteps=20, explore=True)


@pytest.mark.slow
def test_every_command_takes_cart_pole(cluster, tdjepa, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    online = {"warmup_steps": 100, "eval_every": 0, "log_every": 10}
    assert "action[0] is one of 0, 1" in tdjepa("data", "collect", "CartPole-v1", "--episodes", 50, "--out", data).out
    for command in (
        ["data", "info", data],
        ["train", "--data", data, "--out", run, "--steps", 20, *as_options(tiny())],
        ["eval", run, "--plan", "--refine"],
        ["prompt", run, "--task", "reward", "--force", "--out", tmp_path / "pole.onnx"],
        ["finetune", run, "--task", "reward", "--steps", 20, "--out", tmp_path / "offline"],
        [
            "finetune",
            run,
            "--task",
            "reward",
            "--steps",
            20,
            "--out",
            tmp_path / "online",
            "--mode",
            "online",
            *as_options(online),
        ],
    ):
        finished = tdjepa(*command)
        assert finished.status == 0, finished
    assert tdj.data.info(tmp_path / "online" / "collected")["action_levels"] == [[0, 1]]


@pytest.mark.slow
def test_the_actor_learns_the_middle_mode_beside_a_continuous_entry(tank):
    """With the true reward, so that the actor is judged and not the features."""
    agent, _ = trained(tank, "td3", steps=1500, batch_size=128, discount=0.9)
    actions = agent.policy()(agent.sample["observation"])
    assert np.mean(actions[:, 0] == MODES[1]) > 0.9
    assert np.mean(actions[:, 2] == 0) > 0.7
    assert actions[:, 1].mean() < 4
