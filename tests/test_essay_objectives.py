"""The losses that no golden file covers, against their formulas written out row by row."""

import pytest
import torch
from support import TINY
from torch.nn import functional
from toy import finish, move, new_learner

from tdjepa_ray.networks import project

H = 3


def trained(method):
    """A few updates part the targets from the online networks."""
    learner = new_learner(method, TINY | {"steps": 20, "horizon": H, "standardise": False})
    finish(learner)
    batch = learner.update.draw()
    return learner.agent, batch, learner.agent.losses(batch).metrics


def test_sequences_begin_with_the_transition():
    _, batch, _ = trained("spr")
    assert torch.equal(batch["actions"][0], batch["action"])
    assert torch.equal(batch["observations"][0], batch["next_observation"])
    observations, actions = batch["observations"].numpy(), batch["actions"].numpy()
    assert observations[1:] == pytest.approx(move(observations[:-1], actions[1:]), abs=1e-6)


def test_cpc_is_info_nce_over_the_batch():
    agent, batch, metrics = trained("cpc")
    context, d = agent.task_head(batch["observation"]), agent.settings.task_size
    losses = [
        functional.cross_entropy(context @ W.T @ agent.task_head(ahead).T / d**0.5, torch.arange(len(context)))
        for W, ahead in zip(agent.predictor.weight.chunk(H), batch["observations"], strict=True)
    ]
    assert metrics["info_nce"] == pytest.approx(sum(losses).item() / H, rel=1e-4)


def test_pbl_predicts_each_step_from_the_actions_before_it():
    agent, batch, metrics = trained("pbl")
    latent, total = agent.task_head(batch["observation"]), 0
    for k in range(H):
        plan = [functional.pad(action, (0, 1), value=1) * (j <= k) for j, action in enumerate(batch["actions"])]
        error = agent.dynamics(latent, torch.cat([latent, *plan], -1)) - agent.task_target(batch["observations"][k])
        total += error.square().sum(-1).mean().item()
    assert metrics["latent"] == pytest.approx(total / H, rel=1e-4)


def test_spr_is_a_cosine_loss_along_a_chain():
    agent, batch, metrics = trained("spr")
    latent, total = agent.task_head(batch["observation"]).expand(2, -1, -1), 0
    for action, ahead in zip(batch["actions"], batch["observations"], strict=True):
        latent = project(agent.dynamics(latent, torch.cat([latent, action.expand(2, -1, -1)], -1)))
        total += (2 - 2 * functional.cosine_similarity(latent, agent.task_target(ahead), dim=-1)).mean().item()
    assert metrics["latent"] == pytest.approx(agent.settings.task_size * total / H, rel=1e-4)


def test_the_contrastive_variant_is_the_measure_loss_on_one_encoder():
    agent, batch, _ = trained("td-jepa-contrastive")
    steps, terms = [], agent.terms
    agent.terms = lambda step: steps.append(step) or terms(step)
    metrics, (step,) = agent.losses(batch).metrics, steps
    following = batch["next_observation"]
    delta = step.prediction @ agent.task_head(following).T - step.bootstrap @ agent.task_target(following).T
    pairs = ~torch.eye(len(following), dtype=torch.bool)
    expected = sum(member[pairs].square().mean() / 2 - member.diagonal().mean() for member in delta)
    assert metrics["measure"] == pytest.approx(expected.item(), rel=1e-4)
