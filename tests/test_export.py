import json

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import toy
from prompted import HIGH, LOW, first_entry, toy_agent, write_run

import tdjepa_ray as tdj
from tdjepa_ray.policy import export

QUICK = [("fb", "flow"), ("td-jepa", "pixels")]
# Acting differs between methods only in what the actor reads: φ, ψ, a centred ψ, or no encoder at all.
SLOW = [(method, actor) for method in ("td-jepa", "td-jepa-sym", "hilp", "td3") for actor in toy.ACTORS]
CASES = QUICK + [pytest.param(*case, marks=pytest.mark.slow) for case in SLOW if case not in QUICK]


def policy_of(agent):
    return agent.policy(reward=first_entry if agent.zero_shot else None)


@pytest.mark.parametrize(("method", "actor"), CASES)
def test_the_file_alone_acts_as_the_policy_on_a_batch_of_any_size(method, actor, tmp_path):
    agent, file = toy_agent(method, actor), tmp_path / "policy.onnx"
    policy = policy_of(agent)
    assert agent.export(policy, file, force=True) < 1e-4
    assert list(tmp_path.iterdir()) == [file]
    assert b"tdjepa_ray/" not in file.read_bytes()
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file.read_bytes())
    assert [(each.name, each.shape[0]) for each in session.get_inputs()] == [("observation", "batch")]
    for count in (1, 2000):
        states = agent.sample["observation"][:count]
        stacks = np.tile(toy.render(states), 2)
        action, *noise, trusted = session.run(None, {"observation": stacks if actor == "pixels" else states})
        if actor == "flow":
            unit = agent.network.act(
                torch.tensor(states), torch.tensor(policy.z).expand(count, -1), torch.tensor(noise[0])
            )
            expected = LOW + (HIGH - LOW) * (unit.detach().numpy() + 1) / 2
        else:
            policy.reset()
            expected = policy(toy.render(states) if actor == "pixels" else states)
        assert action == pytest.approx(expected, abs=1e-3)
        assert trusted.all()
        assert ((action >= LOW) & (action <= HIGH)).all()
    if actor == "flow":
        assert (noise[0].mean(), noise[0].std()) == pytest.approx((0, 1), abs=0.06)
        first, second = (onnxruntime.InferenceSession(file).run(None, {"observation": states})[0] for _ in range(2))
        assert np.array_equal(first, second)


def test_the_command_exports_a_learned_task_and_replaces_only_its_own_files(tdjepa, tmp_path, monkeypatch):
    agent, file, other = toy_agent("td3"), tmp_path / "new" / "policy.onnx", tmp_path / "other.onnx"
    words = "prompt", write_run(agent, tmp_path / "run"), "--json", "--force", "--out"
    assert json.loads(tdjepa(*words, file).out)["out"] == str(file)
    states, model = agent.sample["observation"][:5], onnx.load(file)
    [action] = onnxruntime.InferenceSession(file).run(["action"], {"observation": states})
    assert action == pytest.approx(agent.policy()(states), abs=1e-4)

    monkeypatch.setattr(export, "_model", lambda *_: model)
    assert tdjepa(*words, file).status == 0
    for content in (b"my notes", b"", onnx.ModelProto(producer_name="pytorch").SerializeToString()):
        other.write_bytes(content)
        tdjepa(*words, other).assert_refused("other.onnx exists")
        assert other.read_bytes() == content
    tdjepa(*words, tmp_path).assert_refused("is a folder")

    written = file.read_bytes()
    with pytest.raises(tdj.TdjepaError, match="differ from torch's"):  # the model is still td3's
        toy_agent().export(policy_of(toy_agent()), file, force=True)
    assert file.read_bytes() == written


class Dials(gymnasium.Env):
    """Tells in `info` which action reached it."""

    def __init__(self, config):
        self.pixels = config["pixels"]
        box = (0, 255, (9, 11, 6), np.uint8) if self.pixels else (-1, 1, (4,), np.float64)
        self.observation_space, self.action_space = gymnasium.spaces.Box(*box), gymnasium.spaces.Box(LOW, HIGH)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        state = toy.observe(self.np_random.uniform(-3, 3, 2))
        return np.tile(toy.render(state), 2) if self.pixels else state.astype(float), 0.0, False, False, {"got": action}


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(
    ("method", "actor", "options"),
    [("td-jepa", "gaussian", {}), ("td-jepa", "pixels", {}), ("td3", "gaussian", {"normalize_actions": False})],
)
def test_an_env_runner_acts_with_the_module_as_the_policy_does(method, actor, options, tmp_path):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    agent, pixels = toy_agent(method, actor), actor == "pixels"
    module = tdj.rl_module(write_run(agent, tmp_path / "run"), reward=first_entry if agent.zero_shot else None)
    module = RLModule.from_checkpoint(module.save_to_path(tmp_path / "module"))
    config = PPOConfig().environment(Dials, env_config={"pixels": pixels}, **options).debugging(seed=0)
    runner = SingleAgentEnvRunner(config=config.rl_module(rl_module_spec=RLModuleSpec.from_module(module)))
    for explore in (False, True):
        [episode] = runner.sample(num_timesteps=100, explore=explore)
        seen, got = np.array(episode.get_observations()[:-1]), [info["got"] for info in episode.get_infos()[1:]]
        offsets = (got - policy_of(agent)(seen[..., :3] if pixels else seen)) / (HIGH - LOW) * 2
        assert offsets.std() == pytest.approx(agent.settings.noise_scale * explore, abs=0.03 if explore else 1e-5)
        assert np.abs(offsets.mean()) < 0.05
