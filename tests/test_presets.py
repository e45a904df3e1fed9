"""The presets. `paper` is held against the authors' launch settings, written out here a second time."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import TINY
from toy import new_learner

from tdjepa_ray.api.configuring import situation_of
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.config.traits import Traits
from tdjepa_ray.domains import DOMAINS
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import BUILT_IN, method_class
from tdjepa_ray.methods.finetune import Finetune

EVERYWHERE = {
    "task_size": 50, "learning_rate": 1e-4, "task_learning_rate": 1e-4, "goal_z_probability": 0.5, "noise_scale": 0.2,
    "noise_clip": 0.3, "flow_steps": 10, "flow_learning_rate": 3e-4, "standardise": False, "episodes": None,
    "eval_every": 250_000, "checkpoint_every": 250_000, "log_every": 10_000, "eval_episodes": 10,
    "inference_samples": 10_000, "actor_learning_rate": None, "state_encoder": True, "horizon": 5,
    "random_goal_probability": 0.375, "intent_goal_probability": 0.5, "decay_steps": 0, "adam_beta2": 0.999,
    "saturation_weight": 0, "state_learning_rate": None, "held_out": 0, "pixels": False, "frame_stack": 3, "shift": 2,
    "trunk_channels": 32, "trunk_depth": 4, "trunk_halvings": 1, "trunk_size": 256, "inference": "paper",
    "linear_z_probability": 0, "constant_z_probability": 0,
}  # fmt: skip
DMC = {
    "steps": 3_000_000, "batch_size": 1024, "discount": 0.98, "target_rate": 0.001, "state_depth": 0, "state_size": 256,
    "task_width": 256, "task_depth": 2, "successor_width": 1024, "successor_depth": 1, "actor": "gaussian",
    "actor_width": 1024, "actor_depth": 1, "actor_input": "state_head", "bc_weight": 0, "state_ortho_weight": 0.1,
}  # fmt: skip
OGBENCH = {
    "steps": 1_000_000, "batch_size": 256, "discount": 0.99, "target_rate": 0.005, "state_width": 512, "state_depth": 4,
    "state_size": 50, "task_width": 512, "task_depth": 4, "successor_width": 512, "successor_depth": 2, "actor": "flow",
    "actor_width": 512, "actor_depth": 2, "actor_input": "trunk", "flow_width": 512, "flow_depth": 4,
    "state_ortho_weight": 1,
}  # fmt: skip
# λ on DMC, in navigation and in manipulation
ORTHO = {"td-jepa": (0.1, 1, 1), "td-jepa-sym": (0.1, 1, 1), "td-jepa-contrastive": (0.1, 1, 1), "fb": (1, 100, 100)}
ORTHO |= {"laplacian": (1, 1, 1)} | dict.fromkeys(["rldp", "byol", "byol-gamma", "cpc", "pbl", "spr"], (0.1, 0.01, 0.1))


def expected(method, domain):
    dmc = DOMAINS[domain].suite == "dmc"
    column = 0 if dmc else 1 if domain.startswith("antmaze") else 2
    values = EVERYWHERE | (DMC if dmc else OGBENCH) | {"bc_weight": (0, 0.3, 3)[column]}
    if method == "td3":
        width, depth = (1024, 2) if dmc else (512, 4)
        values |= {"critic_width": width, "critic_depth": depth, "actor_depth": depth, "critic_norm": not dmc}
        return values | {"target_rate": 0.005, "learning_rate": 1e-4 if dmc else 3e-4}
    if domain == "pointmass":
        values |= {"discount": 0.99, "actor_learning_rate": 1e-6}
    values["whiten_goal_z"] = not dmc if method.startswith("td-jepa") else method not in ("fb", "rldp")
    values["ortho_weight"] = ORTHO.get(method, (None,) * 3)[column]
    values["future_discount"] = 0.98 if dmc and method == "byol-gamma" else 0.99
    return values | ({"expectile": 0.9, "state_size": 50} if method == "icvf" else {"expectile": 0.5})


@pytest.mark.parametrize("method", BUILT_IN)
def test_paper_is_the_authors_settings_on_every_domain(method):
    for domain in DOMAINS:
        resolved = method_class(method).resolve(situation_of("paper", domain), {}).model_dump()
        wanted = {key: value for key, value in expected(method, domain).items() if key in resolved}
        assert {key: resolved[key] for key in wanted} == wanted, domain
        unused_on_dmc = {"state_width", "flow_width", "flow_depth"}
        unused = {
            "predictor_updates",
            "task_successor_width",
            "task_successor_depth",
            "prediction_weight",
            "prediction_steps",
            "actor_gradient",
        } | unused_on_dmc
        assert resolved.pop("ensemble_size", 2) == 2
        assert resolved.pop("sharing", "critic") == "critic"
        assert (
            set(resolved) - set(wanted) <= {"seed", "clip", "precision", "compile", "memory", "window_reuse"} | unused
        )


@pytest.mark.parametrize(
    ("method", "domain", "changes"),
    [
        ("td-jepa", "walker", {"steps": 2_000_000, "batch_size": 512}),
        ("fb", "pointmass", {"steps": 2_000_000, "batch_size": 512, "actor_learning_rate": None}),
        ("rldp", "scene", {"state_depth": 0, "state_size": 256, "ortho_weight": 1}),
        ("icvf", "scene", {"state_depth": 0}),
        ("td3", "walker", {"steps": 1_000_000, "batch_size": 512, "target_rate": 0.001}),
        ("td3", "antmaze-large", {"bc_weight": 0.1}),
        ("td3", "scene", {"bc_weight": 1}),
    ],
)
def test_paper_from_pixels_differs_only_where_the_authors_do(method, domain, changes):
    states = situation_of("paper", domain)
    before, after = (method_class(method).resolve(each, {}) for each in (states, replace(states, pixels=True)))
    assert dict(set(after) - set(before)) == changes | {"pixels": True}


@pytest.mark.parametrize("pixels", [False, True])
@pytest.mark.parametrize("preset", ["small", "fast"])
@pytest.mark.parametrize("method", BUILT_IN)
def test_only_paper_goes_by_the_domain_and_other_rates_fall_to_the_end(method, preset, pixels):
    resolve = method_class(method).resolve
    [settings] = {resolve(situation_of(preset, domain, pixels), {}) for domain in [*DOMAINS, "Pendulum-v1"]}
    assert settings.decay_steps == settings.steps
    assert resolve(situation_of(preset, None, pixels), {}) == settings.model_copy(update={"held_out": 0.05})


@pytest.mark.parametrize("preset", ["small", "fast"])
@pytest.mark.parametrize("method", BUILT_IN)
def test_every_method_is_pulled_towards_logged_actions_by_how_narrow_they_are(method, preset):
    def pull(spread, actions=6):
        data = Traits(10**6, 20, spread, half_life=4, episode_length=1000, terminal=False, actions=actions)
        return method_class(method).resolve(Situation(preset, data=data), {}).bc_weight

    assert [pull(spread) for spread in (0.17, 0.45, 0.54, 0.6)] == [3, 0.05, 0.025, 0]
    assert [pull(0.45, actions) for actions in (2, 4, 12)] == [0, 0.025, 0.05]


@pytest.mark.parametrize(
    ("method", "situation", "asked", "decay_steps"),
    [
        ("fb", Situation("small"), {"steps": "2e4"}, 20_000),
        ("td-jepa", Situation("fast"), {"steps": 1}, 1),
        ("td-jepa", Situation("paper"), {"steps": 8000}, 0),
        ("td-jepa", Situation("fast"), {"steps": 8000, "decay_steps": 500}, 500),
        ("td-jepa", Situation("fast"), {"steps": 8000, "decay_steps": 0}, 0),
    ],
)
def test_rates_fall_with_the_steps_asked_for_unless_told_when(method, situation, asked, decay_steps):
    assert method_class(method).resolve(situation, asked).decay_steps == decay_steps


@pytest.mark.parametrize("preset", ["small", "fast"])
def test_fine_tuning_has_a_schedule_of_its_own_length(preset):
    start = new_learner("td-jepa", TINY, preset=preset).agent
    assert Finetune.settings_after(start, Situation(preset), {"steps": 300})["decay_steps"] == 300


def test_walker_networks_have_the_papers_sizes():
    method = method_class("td-jepa")
    agent = method(method.resolve(Situation("paper", "walker"), {}), 24, 6)
    sizes = {name: sum(weight.numel() for weight in getattr(agent, name).parameters()) for name in agent.rates}
    assert sizes == {
        "state_head": 6_400,
        "task_head": 85_554,
        "successor": 5_476_452,
        "successor_2": 5_054_976,
        "actor": 2_686_982,
    }


@pytest.mark.parametrize(
    ("method", "rates"),
    [
        ("td-jepa", {"state_head": 1, "task_head": 10, "successor": 1, "successor_2": 1}),
        ("td-jepa-sym", {"task_head": 10, "successor": 1}),
        ("rldp", {"state_head": 1, "task_head": 10, "successor": 1, "dynamics": 10}),
        ("byol", {"state_head": 1, "task_head": 10, "successor": 1, "dynamics": 1}),
        ("hilp", {"state_head": 1, "task_head": 10, "successor": 1, "task_head_2": 10}),
        ("icvf", {"state_head": 11, "task_head": 10, "successor": 1, "intent": 10}),
    ],
)
def test_each_network_learns_at_its_rate(method, rates):
    chosen = {"learning_rate": 1, "task_learning_rate": 10, "actor_learning_rate": 100, "flow_learning_rate": 1000}
    agent = method_class(method)
    settings = agent.resolve(Situation("paper"), chosen | {"actor": "flow", "bc_weight": 1})
    assert agent(settings, 3, 2).rates == rates | {"actor": 100, "velocity": 1000}
    trunks = {name.replace("head", "trunk"): rate for name, rate in rates.items() if name.endswith("head")}
    assert agent(settings, (16, 16), 2).rates == rates | trunks | {"actor": 100, "velocity": 1000}


def test_weights_start_orthogonal_with_the_gain_of_their_kind():
    method = method_class("td-jepa")
    agent = method.fresh(method.resolve(Situation(), {"ensemble_size": 2}), 5, 2, seed=0)
    for network, gain in ((agent.actor, 1.0), (agent.successor, 2**0.5)):
        joined = torch.cat([network.join.p.weight, network.join.q.weight], dim=-2)
        for weight in (network.embed_p.layers[0].weight, joined, network.body[-1].weight):
            assert torch.linalg.svdvals(weight.detach()).flatten().tolist() == pytest.approx(
                [gain] * (weight.numel() // max(weight.shape[-2:])), abs=1e-4
            )
    assert not torch.equal(*agent.successor.body[-1].weight)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("steps", "3e6", 3_000_000),
        *(("memory", text, 8 * 10**9) for text in ("8GB", "8 gb", "8G", "8e9")),
        ("memory", "0.5GiB", 2**29),
        ("steps", "10_000", 10_000),
        ("learning_rate", "3E-4", 3e-4),
        ("discount", " .9", 0.9),
        ("standardise", "False", False),
        ("actor_learning_rate", "None", None),
    ],
)
def test_values_are_read_as_people_type_them(key, text, value):
    assert getattr(method_class("td-jepa").resolve(Situation(), {key: text}), key) == value


@pytest.mark.parametrize(
    ("key", "text"),
    [("discount", "1"), ("discount", "0,9"), ("learning_rate", "nan"), ("steps", "1.5"), ("actor_width", "1e9")],
)
def test_a_bad_value_is_named(key, text):
    with pytest.raises(UserError, match=re.escape(f"{key}={text} is not valid")):
        method_class("td-jepa").resolve(Situation(), {key: text})


def test_every_setting_is_in_the_manual():
    manual = "".join(path.read_text() for path in (Path(__file__).parents[1] / "docs").glob("*.md"))
    names = {name for method in BUILT_IN for name in method_class(method).settings_class.model_fields}
    assert [name for name in sorted(names | set(BUILT_IN)) if f"`{name}`" not in manual] == []


def test_rates_follow_their_own_schedule_however_long_the_run():
    parts = ("", "task_", "state_", "actor_")
    learner = new_learner("td-jepa", TINY | {"decay_steps": 10} | {f"{part}learning_rate": 0.01 for part in parts})
    rates = []
    for _ in range(13):
        learner.update()
        rates += [group["lr"].item() for group in learner.update.optimiser.param_groups]
    assert rates == pytest.approx([0.01] * 6 + [0.0082, 0.0064, 0.0046, 0.0028, 0.001, 0.001, 0.001])
