"""The same checks for every method with either actor, and from pixels."""

import numpy as np
import pytest
import torch
import toy
from support import TINY
from torch.utils._python_dispatch import TorchDispatchMode
from toy import ACTORS, EVERY_AGENT, finish, new_learner

from tdjepa_ray.datasets.sample import Sampler
from tdjepa_ray.methods import BUILT_IN, method_class
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.runs.checkpoints import WEIGHTS
from tdjepa_ray.training.acceleration import accelerate

every_agent = pytest.mark.parametrize(("method", "actor"), EVERY_AGENT)


def short(actor, **more):
    return TINY | ACTORS[actor] | {"steps": 7, "checkpoint_every": 3, "log_every": 5} | more


@every_agent
def test_the_seed_alone_decides_the_weights(method, actor):
    def trained(seed):
        torch.seed()
        return finish(new_learner(method, short(actor, seed=seed)))[-1].checkpoint

    assert trained(0) == trained(0) != trained(1)


@every_agent
def test_resuming_equals_not_stopping(method, actor):
    def results(reports):
        metrics = [report.metrics | {"time": 0, "updates_per_second": 0} for report in reports if report.metrics]
        return reports[-1].checkpoint, metrics

    whole = finish(new_learner(method, short(actor)))
    [middle] = [report.checkpoint for report in whole if report.step == 3]
    assert results(finish(new_learner(method, short(actor), middle))) == results(whole)


@pytest.mark.parametrize(
    ("method", "actor"),
    [
        pytest.param(*each, marks=[] if {"td-jepa", "gaussian"} & set(each) else pytest.mark.slow)
        for each in EVERY_AGENT
    ],
)
def test_the_loss_traces_as_one_graph_that_serves_other_coefficients(method, actor):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    learner = new_learner(method, short(actor))
    compiled = torch.compile(learner.agent.batch_losses, fullgraph=True, dynamic=False, backend=backend)
    for discount in (0.9, 0.5):
        learner.agent.numbers.discount.fill_(discount)
        batch = learner.update.draw()
        assert torch.equal(compiled(batch).total, learner.agent.batch_losses(batch).total)
    assert len(graphs) == 1


class HostTrips(TorchDispatchMode):
    """Notes each operation that reads a value back, has a shape that depends on values, or uploads a constant."""

    def __init__(self):
        super().__init__()
        self.found, self.count = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += 1
        tagged = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if tagged or any(name in str(operation) for name in ("lift_fresh", "check_errors")):
            self.found.append(operation)
        return operation(*args, **(kwargs or {}))


@every_agent
def test_the_update_makes_no_trip_to_the_host(method, actor, monkeypatch):
    learner = new_learner(method, short(actor, whiten_goal_z=True))
    for reader in ("tolist", "numpy", "cpu"):
        monkeypatch.setattr(torch.Tensor, reader, None)
    with HostTrips() as trips:
        learner.update()
    assert trips.count > 100
    assert trips.found == []


@pytest.mark.parametrize("trip", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x + torch.tensor([1.0])])
def test_trips_to_the_host_are_noticed(trip):
    x = torch.ones(3)
    with HostTrips() as trips:
        trip(x)
    assert trips.found


@every_agent
def test_every_weight_learns_and_targets_follow(method, actor):
    learner = new_learner(method, short(actor))
    before = [target.clone() for target, _ in learner.agent.target_pairs()]
    assert all(torch.equal(*pair) for pair in learner.agent.target_pairs())
    learner.update()
    for name, weight in learner.update.parameters.items():
        assert weight.grad.any() or name.endswith("bias"), name  # a bias cancels in HILP's distances
    trunks = {name.partition(".")[0] for name in learner.update.parameters if "_trunk." in name}
    single = {"td3": {"state_trunk"}, "td-jepa-sym": {"task_trunk"}, "td-jepa-contrastive": {"task_trunk"}}
    assert trunks == (single.get(method, {"state_trunk", "task_trunk"}) if actor == "pixels" else set())
    rate = learner.settings.target_rate
    for old, (target, online) in zip(before, learner.agent.target_pairs(), strict=True):
        torch.testing.assert_close(target, (1 - rate) * old + rate * online)


@every_agent
def test_bf16_passes_the_proof_and_keeps_float32_weights(method, actor):
    learner = new_learner(method, ACTORS[actor] | {"batch_size": 64})
    exact = learner.agent.losses(batch := learner.update.draw()).total
    accelerate(learner.update, bf16=True, compiled=False)()
    rounded = learner.agent.losses(batch).total
    assert rounded.dtype == torch.float32
    assert rounded != exact
    assert {value.dtype for value in learner.agent.state_dict().values()} == {torch.float32}


UNUSUAL = [
    {"actor": "flow", "bc_weight": 0},
    {"actor": "flow", "bc_weight": 1, "actor_input": "state_head", "flow_depth": 0, "flow_steps": 1},
    {"actor": "gaussian", "bc_weight": 1, "actor_input": "trunk", "noise_scale": 0},
    {"state_encoder": False, "standardise": False, "whiten_goal_z": True, "critic_norm": True},
    {"actor_depth": 0, "successor_depth": 0, "task_depth": 0, "critic_depth": 0, "state_depth": 3, "horizon": 1},
    {"batch_size": 2, "actor_width": 3, "successor_width": 2, "task_size": 2, "state_size": 2, "horizon": 30},
    toy.PIXELS | {"linear_z_probability": 1, "whiten_goal_z": True},
    toy.PIXELS | {"actor": "flow", "actor_input": "trunk", "bc_weight": 1, "frame_stack": 1, "shift": 0},
    {"discount": 0, "future_discount": 0, "target_rate": 1, "goal_z_probability": 1, "ortho_weight": 0},
]


def test_a_linear_z_is_the_features_weighted_by_its_reward_and_other_rows_keep_theirs():
    learner = new_learner("td-jepa", TINY | {"linear_z_probability": 0.5})
    agent, batch = learner.agent, learner.update.draw()
    seen, linear = agent.see(batch["next_observation"]), batch["z_is_linear"]
    features = agent.task_features(seen).detach()
    z = agent._draw_z(batch, seen, features, agent.moment)
    assert 0 < linear.sum() < len(z)
    for row in linear.nonzero()[:, 0]:
        reward = seen @ batch["z_reward_weights"][row]
        expected = sum((each - reward.mean()) * feature for each, feature in zip(reward, features, strict=True))
        torch.testing.assert_close(z[row], 8**0.5 * expected / expected.norm())
    del batch["z_is_linear"]
    assert torch.equal(z[~linear], agent._draw_z(batch, seen, features, agent.moment)[~linear])


@pytest.mark.parametrize("method", BUILT_IN)
def test_unusual_settings_train_and_act(method):
    for settings in UNUSUAL:
        if method == "icvf" and "state_encoder" in settings:
            with pytest.raises(ValueError, match="needs state_encoder=true"):
                new_learner(method, TINY | settings)
            continue
        learner = new_learner(method, TINY | settings | {"steps": 3})
        assert np.isfinite(finish(learner)[-1].metrics["loss"])
        z = torch.ones(5, getattr(learner.settings, "task_size", 0))
        assert (
            learner.agent.act(learner.update.draw()["observation"][[0, 1, 0, 1, 0]], z, torch.randn(5, 2)).abs().max()
            <= 1
        )


@pytest.mark.slow
@every_agent
def test_a_toy_problem_is_really_learned(method, actor):
    widths = dict.fromkeys(("actor_width", "successor_width", "critic_width", "task_width", "flow_width"), 64)
    settings = {
        "steps": 600,
        "decay_steps": 600,
        "batch_size": 64,
        "discount": 0.8,
        "future_discount": 0.8,
        "ortho_weight": 1.0,
    }
    settings |= {"task_size": 16, "state_size": 16, "flow_steps": 4, "flow_depth": 2}
    settings |= ACTORS[actor]
    if (method, actor) == ("hilp", "flow"):  # after 600 updates, some seeds are not there yet
        settings |= {"steps": 900, "decay_steps": 900}
    if actor == "pixels":  # a trunk with room to learn
        settings |= {"trunk_channels": 8, "trunk_size": 32, "state_learning_rate": 1e-3}
        # On frames this small, hilp and icvf fall just short with shifts, and the contrastive loss without them.
        settings |= {"steps": 900, "decay_steps": 900, "shift": int(method == "td-jepa-contrastive")}
    learner = new_learner(method, widths | settings)
    lengths, columns = toy.random_walks()
    see = toy.render if actor == "pixels" else np.asarray
    sampler = Sampler(lengths, 10_000, 0, stack=learner.settings.frame_stack)
    sampler.add(np.arange(len(columns["action"])), columns | {"pixels": toy.render(columns["observation"])})
    agent = TrainedAgent(learner.config, settings["steps"], finish(learner)[-1].checkpoint[WEIGHTS], sampler.sample())

    distances = []
    for goal in toy.GOALS[:1] if method_class(method).needs_reward else toy.GOALS:
        z = agent.infer("goal", toy.reward(agent.sample["observation"], goal), seed=0)
        policy = agent.policy_for(z, seed=0)
        position = toy.observe(np.random.default_rng(1).uniform(-np.pi, np.pi, (50, 2)))
        for _ in range(20):
            position = toy.move(position, policy(see(position)))
        distances.append(toy.distance(position, goal).mean())
    # Standing still, or any policy that ignores the goal, scores 1.9.
    assert np.mean(distances) < 0.6, distances
