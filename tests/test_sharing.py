"""Fine-tuning's mathematics: what each variant loads and freezes, and which loss reaches which weights."""

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TINY
from toy import ACTORS, finish, new_learner

import tdjepa_ray as tdj
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.methods import BUILT_IN, method_class, single_task
from tdjepa_ray.methods.finetune import VARIANTS, Finetune
from tdjepa_ray.networks import project
from tdjepa_ray.training.replay.recent import Piece, Ring

SHORT = TINY | {"steps": 3}
Z = project(torch.arange(1.0, 9.0))


def tuned(start, **settings):
    values = Finetune.settings_after(start.agent, Situation(domain="toy"), {"steps": 3} | settings)
    weights = Finetune(Finetune.settings_class.checked(values), *start.config.network_sizes).inheritance(start.agent)
    initial = safetensors.torch.save(weights | {"z": Z, "largest_reward": torch.tensor(0.25)})
    return new_learner("finetune", values, initial=initial)


def trained(method, actor):
    finish(learner := new_learner(method, SHORT | ACTORS[actor]))
    return learner


def reached(learner, monkeypatch):
    """The networks that get a gradient from each loss."""
    groups = {}

    def spy(terms, actor_terms):
        groups.update({name: term.value * term.weight for name, term in terms.items()})
        groups["actor"] = sum(term.value * term.weight for term in actor_terms.values())

    for _ in range(2):  # a branch's gate opens with the first update
        learner.update()
    monkeypatch.setattr(single_task, "weigh", spy)
    learner.agent.batch_losses(learner.update.draw())
    weights, found = learner.update.parameters, {}
    for loss, value in groups.items():
        gradients = torch.autograd.grad(value, list(weights.values()), allow_unused=True, retain_graph=True)
        moved = [name for name, each in zip(weights, gradients, strict=True) if each is not None and each.any()]
        found[loss] = {name.partition(".")[0] for name in moved}
    return found


@pytest.mark.parametrize(
    ("method", "actor", "shared", "critic", "policy"),
    [
        ("finetune", "gaussian", ["head"], {"successor"}, {"actor"}),
        ("finetune", "pixels", ["trunk", "head"], {"successor"}, {"actor"}),
        ("finetune", "flow-pixels", ["trunk"], {"successor", "state_head"}, {"actor", "velocity"}),
        ("td3", "pixels", ["trunk"], {"critic"}, {"actor"}),
    ],
)
@pytest.mark.parametrize("option", ["separate", "actor", "critic", "both", "stem", "stem with α"])
def test_each_loss_reaches_exactly_its_weights(method, actor, shared, critic, policy, option, monkeypatch):
    encoder, own = ({f"{owner}_{part}" for part in shared} for owner in ("state", "actor"))
    stem = {"td": critic | encoder | {"critic_branch"}, "prediction": encoder | {"dynamics"}}
    expected = {
        "separate": {"td": critic | encoder, "actor": policy | own},
        "actor": {"td": critic, "actor": policy | encoder},
        "critic": {"td": critic | encoder, "actor": policy},
        "both": {"td": critic | encoder, "actor": policy | encoder},
        "stem": stem | {"actor": policy | {"actor_branch"}},
        "stem with α": stem | {"actor": policy | encoder | {"actor_branch"}},
    }[option]
    settings = SHORT | {key: value for part in actor.split("-") for key, value in ACTORS[part].items()}
    settings |= {"sharing": option.split()[0], "actor_gradient": 0.1 * ("α" in option)}
    assert reached(new_learner(method, settings), monkeypatch) == expected


def test_the_stem_gets_the_critics_gradient_plus_λ_and_α_times_the_others():
    def gradient(weight, share):
        learner = new_learner(
            "finetune", SHORT | {"sharing": "stem", "prediction_weight": weight, "actor_gradient": share}
        )
        learner.update()
        return learner.agent.state_head.layers[0].weight.grad

    critic = gradient(0, 0)
    prediction, actor = gradient(1, 0) - critic, gradient(0, 1) - critic
    assert min(prediction.norm(), actor.norm()) > 1e-3
    torch.testing.assert_close(gradient(3, 0.1), critic + 3 * prediction + 0.1 * actor, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("readout", ["paper", "bounded"])
def test_the_losses_by_hand(readout):
    learner = tuned(trained("td-jepa", "gaussian"), sharing="stem", prediction_steps=2, readout=readout)
    learner.update()
    agent, batch = learner.agent, learner.update.draw()
    z = Z.expand(16, -1)
    largest = float(learner.columns["reward"].max())
    z_q = Z / Z.norm() * {"paper": largest**0.5, "bounded": largest / 8**0.5}[readout]
    h, next_h = (
        agent.state_head(agent.see(batch["observation"])),
        agent.target["state_head"](agent.see(batch["next_observation"])),
    )
    action = agent.policy.sample(agent.actor_branch(next_h), z, batch["next_action_noise"])
    y = batch["reward"] + 0.99 * (
        agent.target["successor"](agent.target["critic_branch"](next_h), action, z) @ z_q
    ).mean(0)
    td = (agent.successor(agent.critic_branch(h), batch["action"], z) @ z_q - y).square().mean()
    prediction = 0
    for action, seen in zip(batch["actions"], batch["observations"], strict=True):
        h, goal = h + agent.dynamics(torch.cat([h, action], 1)), agent.target["state_head"](agent.see(seen))
        prediction += (2 - 2 * torch.cosine_similarity(h, goal)).mean()
    metrics = agent.losses(batch).metrics
    torch.testing.assert_close([metrics["td"], metrics["prediction"]], [td, prediction], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("method", "actor", "sharing"),
    [(method, "gaussian", "critic") for method in BUILT_IN if not method_class(method).needs_reward]
    + [("td-jepa", "flow", "critic")]
    + [(method, "pixels", each) for method in ("fb", "td-jepa-sym") for each in ("separate", "both", "stem")],
)
def test_it_starts_as_the_zero_shot_policy(method, actor, sharing):
    start = trained(method, actor)
    learner, seen, noise = tuned(start, sharing=sharing), start.update.draw()["observation"], torch.randn(16, 2)
    assert torch.equal(learner.agent.act(seen, None, noise), start.agent.act(seen, Z.expand(16, -1), noise))
    assert all(torch.equal(*pair) for pair in learner.agent.target_pairs())
    assert finish(learner)[-1].step == 3


@pytest.mark.parametrize(
    ("variant", "loaded", "frozen"),
    [
        ("full", "state_trunk state_head successor actor", ""),
        ("frozen-encoder", "state_trunk state_head successor actor", "state_trunk state_head"),
        ("frozen-trunk", "state_trunk state_head successor actor", "state_trunk"),
        ("encoder-only", "state_trunk state_head", ""),
        ("frozen-encoder-only", "state_trunk state_head", "state_trunk state_head"),
        ("scratch", "", ""),
    ],
)
def test_each_variant_loads_and_freezes_what_the_paper_says(variant, loaded, frozen):
    def weights(agent):
        return {name: torch.cat([w.flatten() for w in agent.get_submodule(name).parameters()]) for name in names}

    start = trained("td-jepa", "pixels")
    learner = tuned(start, variant=variant)
    names = set(learner.agent.rates)
    assert names == {"state_trunk", "state_head", "successor", "actor"}
    theirs, before = weights(start.agent), weights(learner.agent)
    finish(learner)
    assert {name for name in names if torch.equal(theirs[name], before[name])} == set(loaded.split())
    assert {name for name, after in weights(learner.agent).items() if torch.equal(after, before[name])} == set(
        frozen.split()
    )
    assert len(VARIANTS) == 6


@pytest.mark.parametrize(
    ("method", "settings"),
    [("td3", {}), ("finetune", {"variant": "frozen-encoder"}), ("finetune", {"actor_input": "trunk"})],
)
def test_sharing_is_refused_where_there_is_nothing_to_share(method, settings):
    with pytest.raises(tdj.UserError, match="needs an encoder that learns"):
        method_class(method).resolve(Situation(), settings | {"sharing": "both"})


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(0, 3)), min_size=1, max_size=60), st.integers(12, 90))
def test_the_ring_holds_the_latest_pieces_whole(pieces, most):
    ring, store, placed = Ring(range(5, 75), most), np.full(75, -1), []
    for number, (count, start) in enumerate(pieces):
        store[ring.place(start + count + 1, start)] = number
        placed.append(count)
        held = ring.fragments()
        owners = [set(store[first : last + 1]) for first, last in zip(held.first, held.last, strict=True)]
        assert sorted(owner for [owner] in owners) == list(range(number + 1 - len(held), number + 1))
        assert held.count.sum() == sum(placed[-len(held) :]) <= most
        assert (store[:5] == -1).all()


def test_half_of_each_batch_is_online_once_there_is_any():
    learner = new_learner("finetune", SHORT | {"mode": "online"})
    assert (learner.update.draw()["reward"] <= 1).all()
    columns = {name: values[:6] for name, values in learner.columns.items()} | {"reward": np.arange(6) + 10.0}
    learner.add([Piece(columns, 1)])
    learner.advance(until=1)
    rewards = torch.stack([learner.update.draw()["reward"] for _ in range(20)])
    assert ((rewards > 1).sum(1) == 8).all()
    assert set(rewards[rewards > 1].tolist()) == {12, 13, 14, 15}
    assert len(rewards[rewards <= 1].unique()) > 100
