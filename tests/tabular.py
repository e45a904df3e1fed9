"""The paper's tabular setting, in float64: features are [S, d] matrices, and each policy has a linear predictor.

Two constants, which the paper leaves out, make its losses comparable:

- The matrix losses are half a sum over states, so the latent ones are S/2 times their expectation over states.
- M has mass 1/(1 − γ). A successor is drawn from (1 − γ)·M, and its features are divided by 1 − γ.
"""

import torch

STATES, POLICIES, STATE_SIZE, TASK_SIZE = 7, 2, 3, 2
DISCOUNT = 0.8
_SERIES_TERMS = 200  # γ²⁰⁰ is below float64's resolution


class Draws:
    def __init__(self, seed):
        self.generator = torch.Generator().manual_seed(seed)

    def normal(self, *shape):
        return torch.randn(shape, generator=self.generator, dtype=torch.float64)

    def distribution(self, *shape):
        return (2 * self.normal(*shape)).softmax(-1)


class Problem(Draws):
    """Random chains and features. Each flag drops one of the assumptions A1 to A3."""

    def __init__(self, seed, orthonormal=True, uniform=True, symmetric=True):
        super().__init__(seed)
        self.identity = torch.eye(STATES, dtype=torch.float64)
        self.chain = self.distribution(POLICIES, STATES, STATES)
        if symmetric:
            links = self.chain + self.chain.mT
            links = links / links.sum(-1).max()
            self.chain = links + torch.diag_embed(1 - links.sum(-1))
        self.weights = torch.ones(STATES, dtype=torch.float64) if uniform else STATES * self.distribution(STATES)
        self.phi, self.psi = self.normal(STATES, STATE_SIZE), self.normal(STATES, TASK_SIZE)
        if orthonormal:
            self.phi, self.psi = torch.linalg.qr(self.phi).Q, torch.linalg.qr(self.psi).Q
        self.measure = discounted_visits(self.chain, self.chain)

    def predictor(self, source, target):
        return self.normal(POLICIES, source.shape[1], target.shape[1])

    def mc_jepa(self, source, predictor, target):
        """Eq. 8, with an error for every (z, s, s⁺)."""
        error = (source @ predictor)[:, :, None] - target.detach() / (1 - DISCOUNT)
        return self._expectation(error, (1 - DISCOUNT) * self.measure)

    def td_jepa(self, source, predictor, target):
        """Eq. 9, with an error for every (z, s, s′)."""
        prediction = source @ predictor
        error = prediction[:, :, None] - (target + DISCOUNT * prediction).detach()[:, None]
        return self._expectation(error, self.chain)

    def successor_measure(self, phi, predictor, psi):
        """Eq. 12."""
        return _half_squared_norm(phi @ predictor @ psi.mT - self.measure)

    def forward(self, phi, predictor, psi):
        """Eq. 13."""
        return _bellman_error(phi @ predictor @ psi.mT, self.chain)

    def backward(self, phi, predictor, psi):
        """Eq. 14. The predictor is [d_ψ, d_φ]."""
        return _bellman_error(psi @ predictor @ phi.mT, self.chain.mT)

    def _expectation(self, error, successors):
        return (self.weights[:, None] * successors * error.square().sum(-1)).sum() / (2 * POLICIES)


def discounted_visits(first_step, chain):
    """Σₜ γᵗ·Pr(sₜ₊₁), term by term as M is defined, so that no inverse is shared with the closed forms."""
    total, visits = torch.zeros_like(first_step), first_step
    for _ in range(_SERIES_TERMS):
        total, visits = total + visits, DISCOUNT * visits @ chain
    return total


def gradient(loss, at):
    at = at.detach().requires_grad_()
    return torch.autograd.grad(loss(at), at)[0]


def best_predictor(loss, source, target):
    """The predictor at which autograd's gradient of `loss` vanishes: a minimum, or for a TD loss its fixed point.

    That gradient is affine, so differences give its slope exactly. A Hessian would miss the bootstrap, which moves
    with the predictor although no gradient passes through it.
    """
    zero = torch.zeros(POLICIES, source.shape[1], target.shape[1], dtype=torch.float64)
    offset = gradient(loss, zero)
    units = torch.eye(zero.numel(), dtype=torch.float64)
    slope = torch.stack([(gradient(loss, unit.view_as(zero)) - offset).flatten() for unit in units], dim=1)
    return torch.linalg.solve(slope, -offset.flatten()).view_as(zero)


def _half_squared_norm(error):
    return error.square().sum() / (2 * POLICIES)


def _bellman_error(model, chain):
    return _half_squared_norm(model - chain - DISCOUNT * chain @ model.detach())
