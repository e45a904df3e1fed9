"""Looking inside an agent."""

import numpy as np
import pytest
import safetensors.torch
import torch
import toy
from prompted import HIGH, LOW, first_entry, toy_agent
from support import TINY

import tdjepa_ray as tdj
from tdjepa_ray.datasets.sample import observations
from tdjepa_ray.methods import BUILT_IN
from tdjepa_ray.policy.trained import TrainedAgent


@pytest.mark.parametrize(
    ("method", "actor"), [*((name, "gaussian") for name in BUILT_IN), ("td-jepa", "pixels"), ("fb", "flow")]
)
def test_every_method_shows_the_parts_that_it_has(method, actor):
    agent = toy_agent(method, actor)
    states = observations(agent.sample, np.arange(6), actor == "pixels")
    policy = agent.policy_for(agent.infer("r", first_entry(agent.sample), 0), 0)
    phi, psi = agent.embed(states.reshape(2, 3, *states.shape[1:]))
    assert phi.shape[:-1] == (2, 3)
    values = agent.value(states, policy)
    assert (values.shape, agent.value(states[0], policy)) == ((6,), pytest.approx(values[0], abs=1e-4))
    found = agent.nearest(states[4], 3)
    np.testing.assert_array_equal(found.observations[0], states[4])
    assert found.distances[0] < 1e-3 and (np.diff(found.distances) >= 0).all()
    if agent.zero_shot:
        np.testing.assert_allclose(psi.reshape(6, -1), agent.features[:6], atol=1e-4)
        assert agent.visitation(states[0], policy).shape == (len(agent.sample["action"]),)
    else:
        assert psi is None
        with pytest.raises(tdj.UserError, match="no successor network"):
            agent.successors(states, None, policy)


def test_successors_of_raw_values_are_those_that_the_loss_sees(monkeypatch):
    agent, steps = toy_agent(), []
    learner = toy.new_learner("td-jepa", agent.config.settings)
    monkeypatch.setattr(learner.agent, "terms", lambda step: steps.append(step) or learner.agent.ortho_term(step.task))
    with torch.no_grad():
        learner.agent.batch_losses(batch := learner.update.draw())
    [step], state = steps, batch["observation"][0].numpy()
    action = LOW + (HIGH - LOW) * (batch["action"][0].numpy() + 1) / 2
    policy = agent.policy(z=step.z[0].numpy())
    np.testing.assert_allclose(agent.embed(state).phi, step.state[0], atol=1e-5)
    np.testing.assert_allclose(agent.successors(state, action, policy), step.prediction[:, 0].mean(0), atol=1e-4)
    assert agent.value(state, policy) == pytest.approx(agent.value(state, policy, policy(state)), abs=1e-4)


def test_mistakes_are_named():
    agent = toy_agent()
    state, policy = agent.sample["observation"][0], agent.policy(z=np.ones(16))
    for call, words in [
        (lambda: agent.embed(state[:3]), "must have 4 entries"),
        (lambda: agent.successors(state, np.zeros((3, 2)), policy), "one for each observation"),
        (lambda: toy_agent("fb").value(state, policy), "one of this agent's"),
        (lambda: agent.nearest([state, state]), "one observation"),
        (lambda: agent.nearest(state, space="z"), "phi, psi"),
        (lambda: agent.plot_visitation(state, policy, (0, 4)), "from 0 to 3"),
    ]:
        with pytest.raises(tdj.UserError, match=words):
            call()


def test_the_map_is_drawn(tmp_path):
    agent = toy_agent()
    figure = agent.plot_visitation(agent.sample["observation"][0], agent.policy(z=np.ones(16)), entries=(0, 2))
    figure.savefig(tmp_path / "map.png")
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("cos a", "sin a")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["td-jepa", "fb"])
def test_a_trained_agent_predicts_that_it_will_visit_its_goal(method):
    settings = TINY | {"batch_size": 128, "successor_width": 64, "actor_width": 64, "task_width": 64}
    learner = toy.new_learner(method, settings | {"task_size": 16, "steps": 600, "decay_steps": 600, "discount": 0.9})
    toy.finish(learner)
    agent = TrainedAgent(learner.config, 600, safetensors.torch.save(learner.agent.weights()), toy_agent().sample)
    states = agent.sample["observation"]
    for goal in states[:3]:
        density = agent.visitation(goal, agent.policy(goal=goal, refine=False))
        distances = np.linalg.norm(states - goal, axis=1)
        assert density[distances < 0.7].mean() > 1 + abs(density[distances > 2].mean())
