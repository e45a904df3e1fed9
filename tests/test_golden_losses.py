import pytest
import torch
from golden_cases import FOLDER, STATISTICS, Case, assert_matches, our_names

from tdjepa_ray.methods.zero_shot import ZeroShotAgent, whiten
from tdjepa_ray.networks import project

LOSS_CASES = sorted(path.stem for path in FOLDER.iterdir() if not path.stem.startswith(("infer", "goal_z")))
METRIC_NAMES = {"total": "loss", "actor_total": "actor_loss", "q_mean": "q"}


@pytest.mark.parametrize("name", LOSS_CASES)
def test_losses_gradients_and_statistics_match(name):
    case = Case(name)
    agent = case.agent()
    losses = agent.losses(case.batch())
    losses.total.backward()

    for key, expected in case.group("loss.").items():
        assert_matches(losses.metrics[METRIC_NAMES.get(key, key)], expected, key)
    gradients = {key: weight.grad for key, weight in agent.named_parameters() if weight.requires_grad}
    expected_gradients = our_names(case.group("grad."))
    assert gradients.keys() == expected_gradients.keys()
    for key, expected in expected_gradients.items():
        assert_matches(gradients[key], expected, key)
    assert set(agent.target) == {key.partition(".")[0] for key in case.group("target.")}
    for ours, key in STATISTICS.items():
        if key in case.tensors:
            assert_matches(losses.statistics[ours], case.tensors[key.replace("input", "expected")], ours)


@pytest.mark.parametrize("name", [name for name in LOSS_CASES if not name.startswith("td3")])
def test_z_and_next_action_match(name):
    case, steps = Case(name), []
    agent = case.agent()
    assert isinstance(agent, ZeroShotAgent)
    terms = agent.terms
    agent.terms = lambda step: steps.append(step) or terms(step)
    agent.losses(case.batch())
    assert_matches(steps[0].z, case.tensors["input.z"])
    assert_matches(steps[0].next_action, case.tensors["expected.next_action"])


def test_goal_z_matches():
    tensors = Case("goal_z").tensors
    features = tensors["input.features"]
    assert_matches(project(features), tensors["expected.z_plain"])
    for suffix in ("", "_small"):
        z = project(whiten(features, tensors[f"input.stat_C{suffix}"]))
        assert_matches(z, tensors[f"expected.z_whitened{suffix}"])


class RecordedDraws:
    """A source that replays a golden file's draws. Rows 2i, 2i + 1 and 2B + i are s, s′ and s⁺ of transition i."""

    def __init__(self, case, permutations, coins):
        pairs = torch.stack([case.tensors["input.obs"], case.tensors["input.next_obs"]], dim=1).flatten(0, 1)
        self.states = torch.cat([pairs, case.tensors["input.future_obs"]])
        self.permutations = [case.tensors[f"draw.{name}"] for name in permutations]
        self.coins = [case.tensors[f"draw.{name}"].flatten() for name in coins]

    def future(self, rows, discount):
        return 2 * len(rows) + rows // 2

    def observation(self, rows):
        return self.states[rows]

    action = terminated = observation

    def permutation(self, count):
        return self.permutations.pop(0)

    partners = permutation

    def uniform(self, *shape):
        return (~self.coins.pop(0)).float()

    def normal(self, *shape):
        return torch.zeros(shape)


@pytest.mark.parametrize(
    ("name", "permutations", "coins", "drawn"),
    [
        ("hilp", ["goal_perm"], ["goal_is_random"], ["goal"]),
        (
            "icvf",
            ["future_perm", "intent_perm", "goal_perm"],
            ["intent_is_random", "goal_is_random", "goal_is_intent"],
            ["goal", "intent"],
        ),
    ],
)
def test_goals_are_mixed_as_recorded(name, permutations, coins, drawn):
    case = Case(name)
    source = RecordedDraws(case, [*permutations, "z_perm"], [*coins, "z_is_goal"])
    batch = case.agent().draw(source, 2 * torch.arange(case.settings["B"]))
    for key in drawn:
        assert torch.equal(batch[key], case.tensors[f"input.{key}"])
