"""The paper's Proposition 1 and Theorems 1 to 4 on tabular problems, and the real agent against exact answers."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from support import buffer_of
from tabular import DISCOUNT, POLICIES, STATES, Draws, Problem, best_predictor, discounted_visits, gradient

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.methods import method_class
from tdjepa_ray.training.update import Update

each_seed = pytest.mark.parametrize("seed", range(3))
ROUNDING = 1e-10
CLEARLY = 1e-2  # a control must miss by more than this


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Tensors this small are slower on several threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def gap(actual, expected):
    assert actual.shape == expected.shape
    return ((actual - expected).norm() / expected.norm()).item()


def best(loss, source, target):
    return best_predictor(lambda t: loss(source, t, target), source, target)


class ActionProblem(Draws):
    """Proposition 1 assumes nothing: actions, random policies, skewed data and a non-linear predictor."""

    actions, size, hidden = 3, 4, 5

    def __init__(self, seed):
        super().__init__(seed)
        self.dynamics = self.distribution(STATES, self.actions, STATES)
        self.policy = self.distribution(POLICIES, STATES, self.actions)
        self.data = self.distribution(STATES * self.actions).view(STATES, self.actions)
        self.phi = self.normal(STATES, self.size)
        self.inner = self.normal(self.size, self.hidden)
        chain = torch.einsum("zsa,sat->zst", self.policy, self.dynamics)
        self.measure = discounted_visits(self.dynamics.expand(POLICIES, -1, -1, -1), chain[:, None])

    def predictor(self):
        return self.normal(POLICIES, self.actions, self.hidden, self.size)

    def predict(self, phi, predictor):
        return torch.einsum("sh,zahd->zsad", (phi @ self.inner).tanh(), predictor)

    def successor_features(self):
        """From Bellman's equation over (s, a), without the measure."""
        step = torch.einsum("sat,ztb->zsatb", self.dynamics, self.policy).flatten(3).flatten(1, 2)
        system = torch.eye(step.shape[-1]) - DISCOUNT * step
        features = torch.linalg.solve(system, (self.dynamics @ self.phi).flatten(0, 1))
        return features.unflatten(1, self.data.shape)

    def mean(self, values):
        return (self.data * values).sum() / POLICIES

    def monte_carlo(self, prediction, phi, scale=1 / (1 - DISCOUNT)):
        """Eq. 5. Successors are drawn from (1 − γ)·M, and `scale` gives M its mass back."""
        errors = (prediction[..., None, :] - scale * phi.detach()).square().sum(-1)
        return self.mean(((1 - DISCOUNT) * self.measure * errors).sum(-1))


@each_seed
def test_proposition_1_monte_carlo_loss_is_regression_on_successor_features_plus_a_constant(seed):
    p = ActionProblem(seed)
    features, differences = p.successor_features(), []
    for _ in range(3):
        phi, predictor = p.phi.clone().requires_grad_(), p.predictor().requires_grad_()
        sampled = p.monte_carlo(p.predict(phi, predictor), phi)
        regression = p.mean((p.predict(phi, predictor) - features).square().sum(-1))
        gradients = [torch.autograd.grad(loss, (phi, predictor)) for loss in (sampled, regression)]
        assert max(gap(*pair) for pair in zip(*gradients, strict=True)) < ROUNDING
        differences.append(sampled - regression)
    # The constant is the variance of the target, which is what a perfect predictor is left with.
    assert max(gap(difference, p.monte_carlo(features, p.phi)) for difference in differences) < ROUNDING


@each_seed
def test_proposition_1_without_the_mass_of_the_measure_gives_scaled_successor_features(seed):
    p = ActionProblem(seed)
    features = p.successor_features()

    def slope(at):
        return gradient(lambda prediction: p.monte_carlo(prediction, p.phi, scale=1), at).norm()

    assert slope((1 - DISCOUNT) * features) < ROUNDING
    assert slope(features) > CLEARLY


def orthogonal_projection(features):
    return features @ torch.linalg.pinv(features)


def oblique_projection(p, features):
    """Onto the features' span, along the errors whose Bellman residual is orthogonal to that span."""
    tested = features.mT @ (p.identity - DISCOUNT * p.chain)
    return features @ torch.linalg.solve(tested @ features, tested)


def gradient_gaps(p, latent, for_phi, for_psi):
    """How far the gradients of a latent loss are from those of two matrix losses, at arbitrary predictors."""
    t_phi, t_psi = p.predictor(p.phi, p.psi), p.predictor(p.psi, p.phi)
    return (
        gap(gradient(lambda x: latent(x, t_phi, p.psi), p.phi), gradient(lambda x: for_phi(x, t_phi, p.psi), p.phi)),
        gap(gradient(lambda x: latent(x, t_psi, p.phi), p.psi), gradient(lambda x: for_psi(p.phi, t_psi, x), p.psi)),
    )


def transposed(loss):
    return lambda phi, predictor, psi: loss(phi, predictor.mT, psi)


def theorem_1_gaps(p):
    return gradient_gaps(p, p.mc_jepa, p.successor_measure, transposed(p.successor_measure))


def theorem_3_gaps(p):
    # The paper prints the forward loss for ψ too. A control below shows that it must be the backward one.
    return gradient_gaps(p, p.td_jepa, p.forward, p.backward)


@each_seed
def test_theorem_1_best_predictors_project_successor_features_orthogonally(seed):
    p = Problem(seed)
    shared = best(p.successor_measure, p.phi, p.psi)
    for source, target, of_measure in [(p.phi, p.psi, shared), (p.psi, p.phi, shared.mT)]:
        expected = orthogonal_projection(source) @ p.measure @ target
        assert gap(source @ best(p.mc_jepa, source, target), expected) < ROUNDING
        assert gap(source @ of_measure, expected) < ROUNDING


@each_seed
def test_theorem_1_gradients_are_those_of_the_successor_measure_loss(seed):
    assert max(theorem_1_gaps(Problem(seed))) < ROUNDING


def follow_flow(p, predictors, duration=0.2, steps=40):
    """φ and ψ after gradient flow on the two TD-JEPA losses, by fourth-order Runge-Kutta."""
    sizes, h = [p.phi.shape[1], p.psi.shape[1]], duration / steps

    def velocity(both):
        phi, psi = both.split(sizes, dim=1)
        t_phi, t_psi = predictors(phi, psi)
        of_phi = gradient(lambda x: p.td_jepa(x, t_phi, psi), phi)
        return -torch.cat([of_phi, gradient(lambda x: p.td_jepa(x, t_psi, phi), psi)], dim=1)

    both = torch.cat([p.phi, p.psi], dim=1)
    for _ in range(steps):
        k1 = velocity(both)
        k2 = velocity(both + h / 2 * k1)
        k3 = velocity(both + h / 2 * k2)
        both = both + h / 6 * (k1 + 2 * k2 + 2 * k3 + velocity(both + h * k3))
    return both.split(sizes, dim=1)


def best_td_predictors(p, phi, psi):
    return best(p.td_jepa, phi, psi), best(p.td_jepa, psi, phi)


@each_seed
def test_theorem_2_covariances_stay_constant_while_the_features_move(seed):
    p = Problem(seed, orthonormal=False, symmetric=False)  # the theorem needs neither
    ends = follow_flow(p, lambda phi, psi: best_td_predictors(p, phi, psi))
    for start, end in zip((p.phi, p.psi), ends, strict=True):
        assert gap(end, start) > CLEARLY
        assert gap(end.mT @ end, start.mT @ start) < 1e-6  # the integrator's error


@each_seed
def test_theorem_2_fails_with_predictors_that_are_not_optimal(seed):
    p = Problem(seed, orthonormal=False, symmetric=False)
    fixed = p.predictor(p.phi, p.psi), p.predictor(p.psi, p.phi)
    for start, end in zip((p.phi, p.psi), follow_flow(p, lambda phi, psi: fixed), strict=True):
        assert gap(end.mT @ end, start.mT @ start) > CLEARLY


@each_seed
def test_theorem_3_best_predictors_project_successor_features_obliquely(seed):
    p = Problem(seed)
    forward = best(p.forward, p.phi, p.psi)
    backward = best_predictor(lambda t: p.backward(p.phi, t, p.psi), p.psi, p.phi)
    for source, target, of_measure in [(p.phi, p.psi, forward), (p.psi, p.phi, backward)]:
        projection = oblique_projection(p, source)
        expected = projection @ p.measure @ target
        assert gap(source @ best(p.td_jepa, source, target), expected) < ROUNDING
        assert gap(source @ of_measure, expected) < ROUNDING
        assert gap(projection @ projection, projection) < ROUNDING
        assert gap(orthogonal_projection(source) @ p.measure @ target, expected) > CLEARLY


@each_seed
def test_theorem_3_gradients_are_those_of_the_forward_and_backward_losses(seed):
    assert max(theorem_3_gaps(Problem(seed))) < ROUNDING


@each_seed
def test_theorem_3_gradient_for_psi_is_not_that_of_the_forward_loss(seed):
    p = Problem(seed)
    assert gradient_gaps(p, p.td_jepa, p.forward, transposed(p.forward))[1] > CLEARLY


@each_seed
@pytest.mark.parametrize("gaps", [theorem_1_gaps, theorem_3_gaps])
def test_gradients_differ_when_an_assumption_is_dropped(seed, gaps):
    assert min(gaps(Problem(seed, orthonormal=False))) > CLEARLY
    assert min(gaps(Problem(seed, uniform=False))) > CLEARLY
    # Only ψ needs symmetry: it predicts forwards in time, where the matrix losses look backwards.
    for_phi, for_psi = gaps(Problem(seed, symmetric=False))
    assert for_phi < ROUNDING
    assert for_psi > CLEARLY


def worst_value_error(p, phi, predictor, psi):
    """The left side of Theorem 4. The error is linear in r, so the worst unit reward is an eigenvector."""
    rewards = p.identity
    values = torch.linalg.solve(p.identity - DISCOUNT * p.chain, p.chain @ rewards)
    errors = values - phi @ predictor @ torch.linalg.lstsq(psi, rewards).solution
    return torch.linalg.eigvalsh((errors.mT @ errors).mean(0))[-1]


def predictors_to_bound(p):
    return [p.predictor(p.phi, p.psi), best(p.successor_measure, p.phi, p.psi), best(p.td_jepa, p.phi, p.psi)]


@each_seed
@pytest.mark.parametrize("symmetric", [True, False])
def test_theorem_4_successor_measure_loss_bounds_the_value_error_of_every_reward(seed, symmetric):
    p = Problem(seed, symmetric=symmetric)
    for predictor in predictors_to_bound(p):
        assert 0 < worst_value_error(p, p.phi, predictor, p.psi) <= 2 * p.successor_measure(p.phi, predictor, p.psi)


@each_seed
def test_theorem_4_bound_is_attained_and_needs_orthonormal_task_features(seed):
    p = Problem(seed, symmetric=False)
    phi, psi = (torch.linalg.qr(p.normal(STATES, STATES)).Q for _ in range(2))
    exact = phi.mT @ p.measure @ psi
    assert worst_value_error(p, phi, exact, psi) < ROUNDING
    # An error of rank one falls wholly on one reward.
    off = exact + p.normal(STATES, 1) @ p.normal(1, STATES)
    assert gap(worst_value_error(p, phi, off, psi), 2 * p.successor_measure(phi, off, psi)) < ROUNDING
    # Rescaling keeps the model of M perfect, but not the regression weights.
    assert p.successor_measure(phi, exact / 2, 2 * psi) < ROUNDING
    assert worst_value_error(p, phi, exact / 2, 2 * psi) > CLEARLY


@each_seed
@pytest.mark.parametrize("symmetric", [True, False])
def test_theorem_4_td_losses_bound_the_successor_measure_loss(seed, symmetric):
    p = Problem(seed, symmetric=symmetric)
    # The paper leaves c open. A TD error is I − γP, or its transpose, times the error in M.
    c = torch.linalg.svdvals(p.identity - DISCOUNT * p.chain).min() ** -2
    assert c <= (1 if symmetric else STATES) / (1 - DISCOUNT) ** 2 + ROUNDING
    for predictor in predictors_to_bound(p):
        loss = p.successor_measure(p.phi, predictor, p.psi)
        assert loss <= c * p.forward(p.phi, predictor, p.psi)
        assert loss <= c * p.backward(p.phi, predictor.mT, p.psi)  # printed without the transpose that its shape needs


# The next state for the actions −1 and +1. Transitions are deterministic, so that the TD error can reach zero.
NEXT = torch.tensor([[1, 2], [0, 3], [3, 0], [2, 4]])
TERMINAL = len(NEXT)
ONE_HOT = torch.eye(TERMINAL + 1)
TIME_LIMIT = 2
UPDATES = 1500
TOLERANCE = 0.02  # on every entry of every member; the largest entries are near 6


def all_episodes(generator):
    """Every start and sequence of actions. Most episodes are cut by the time limit, and must still bootstrap."""
    episodes = []
    for start, *choices in itertools.product(range(TERMINAL), *[range(2)] * TIME_LIMIT):
        states = [start]
        for choice in choices:
            if states[-1] != TERMINAL:
                states.append(int(NEXT[states[-1], choice]))
        episodes.append((states, [*choices[: len(states) - 1], 0]))  # the last row's action is never read
    lengths = np.array([len(states) - 1 for states, _ in episodes])
    states, choices = (np.concatenate(column) for column in zip(*episodes, strict=True))
    actions = (2 * choices[:, None] - 1).astype(np.float32)
    columns = {"observation": ONE_HOT.numpy()[states], "action": actions, "terminated": states == TERMINAL}
    return buffer_of(lengths, columns, generator)


def agent_with_only_its_successor_networks_free(seed):
    sizes = {"state_size": 4, "task_size": 3, "task_depth": 0, "successor_width": 48, "actor_width": 16}
    training = {"batch_size": 64, "discount": DISCOUNT, "learning_rate": 5e-3, "target_rate": 0.2}
    # With every z a state's features and no action noise, there are a few policies, each known exactly.
    exact = {"goal_z_probability": 1.0, "noise_scale": 0.0}
    method = method_class("td-jepa")
    agent = method.fresh(method.resolve(Situation("paper"), sizes | training | exact), len(ONE_HOT), 1, seed)
    agent.rates |= {"state_head": 0.0, "task_head": 0.0, "actor": 0.0}
    with torch.no_grad():
        agent.actor.body[-1].weight.mul_(1e6)  # saturates tanh, so that the actor takes only the data's two actions
    return agent


def exact_successor_features(choices, features):
    """[z, s, a, d] for the policies `choices` [z, s]. The terminal state is counted once, and nothing follows it."""
    step = ONE_HOT.double()[NEXT]
    chain = torch.zeros(len(choices), *ONE_HOT.shape, dtype=torch.float64)
    chain[:, :TERMINAL] = step[torch.arange(TERMINAL), choices]
    visits = torch.linalg.inv(ONE_HOT - DISCOUNT * chain)
    return torch.einsum("sat,ztu,ud->zsad", step, visits, features.double())


def test_the_agent_learns_the_exact_successor_features_of_each_of_its_policies():
    agent, generator = agent_with_only_its_successor_networks_free(seed=0), torch.Generator().manual_seed(0)
    with torch.no_grad():
        phi, psi = agent.state_features(ONE_HOT), agent.task_features(ONE_HOT)
        goal, state, choice = torch.cartesian_prod(*map(torch.arange, (len(ONE_HOT), *NEXT.shape))).unbind(1)
        taken = agent.act(ONE_HOT[state], psi[goal], torch.zeros(len(state), 1)).view(-1, *NEXT.shape)[..., 0]
    assert (taken.abs() == 1).all()
    choices = (taken > 0).long()
    assert len(choices.unique(dim=0)) > 1, "the policies must differ, or z would go unchecked"

    update = Update(agent, partial(agent.new_batch, all_episodes(generator)), generator)
    for step in range(UPDATES):
        update()
        # At a constant rate, Adam keeps circling the solution.
        if step >= UPDATES // 2:
            for group in update.optimiser.param_groups:
                group["lr"].mul_(0.995)

    for network, source, target in [(agent.successor, phi, psi), (agent.successor_2, psi, phi)]:
        expected = exact_successor_features(choices, target)
        with torch.no_grad():
            members = network(source[state], 2.0 * choice[:, None] - 1, psi[goal])
        assert (members - expected.flatten(0, 2)).abs().max() < TOLERANCE
