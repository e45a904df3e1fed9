"""Looking inside a trained agent. Observations and actions are raw, as in the data, and results are NumPy arrays."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tdjepa_ray.datasets.actions import to_unit_range
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.datasets.sample import observations as sampled
from tdjepa_ray.errors import UserError, check_count, unknown
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.methods.single_task import SingleTaskAgent
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.policy import shown
from tdjepa_ray.policy.controller import task_size
from tdjepa_ray.policy.policy import Policy, checked_array
from tdjepa_ray.policy.prompting.inference import CHUNK, RANK_TOLERANCE
from tdjepa_ray.runs.config import RunConfig

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Embedding(NamedTuple):
    phi: np.ndarray  # φ, what the successor network or the critic reads
    psi: np.ndarray | None  # ψ, what rewards are expressed in. An agent for one task has none.


class Neighbours(NamedTuple):
    rows: np.ndarray  # of `agent.sample`, the nearest first
    observations: np.ndarray
    distances: np.ndarray


class Inspection:
    """Each method takes one observation or any batch of them, and its result has the same leading axes."""

    config: RunConfig
    network: Agent
    sample: Rows

    def embed(self, observations: ArrayLike) -> Embedding:
        """φ and ψ. From pixels, an observation is a stack of frames, or one frame that stands for its whole stack."""
        network = self.network
        psi = self._mapped(network.reward_features, observations) if isinstance(network, ZeroShotAgent) else None
        return Embedding(self._mapped(self._phi, observations), psi)

    def successors(self, observations: ArrayLike, actions: ArrayLike | None, policy: Policy) -> np.ndarray:
        """T(φ(s), a, z), the mean of the twins: the discounted sum of ψ after `actions`, and then under π_z.

        Without `actions`, they are π_z's own.
        """
        if "successor" not in self.network.rates:
            raise UserError(f"{self.config.method} has no successor network. Use agent.value for its critic.")
        return self._mapped(self._predicting(self.network.get_submodule("successor"), policy), observations, actions)

    def value(self, observations: ArrayLike, policy: Policy, actions: ArrayLike | None = None) -> np.ndarray:
        """Q = Tᵀz for the reward ψᵀz, at π_z's action or at `actions`. An agent for one task gives its critic's Q."""
        network = self.network
        if isinstance(network, SingleTaskAgent):
            return self._mapped(self._predicting(lambda x, a, _: network.q(x, a), policy), observations, actions)
        return self.successors(observations, actions, policy) @ policy.z

    def nearest(self, observation: ArrayLike, count: int = 10, space: str | None = None) -> Neighbours:
        """The states of the run's sample that are nearest in `psi`, or in `phi` if that is named or all there is."""
        space = space or ("psi" if isinstance(self.network, ZeroShotAgent) else "phi")
        own = {name: each for name, each in self.embed(self._one(observation))._asdict().items() if each is not None}
        if space not in own:
            raise unknown("space", space, own)
        states = sampled(self.sample, np.arange(len(self.sample["action"])), self.config.pixels)
        distances = np.linalg.norm(getattr(self.embed(states), space) - own[space], axis=1)
        rows = np.argsort(distances, kind="stable")[: check_count("count", count, 1)]
        return Neighbours(rows, states[rows], distances[rows])

    def visitation(self, observation: ArrayLike, policy: Policy) -> np.ndarray:
        """How often π_z is predicted to visit each state of the sample from `observation`, relative to the data.

        It is (1 − γ)·Tᵀ⟨ψψᵀ⟩⁻¹ψ(s′), the successor measure's density as far as ψ spans it, and so may be negative.
        Where T and ψ factorise that measure, as in `fb`, it is (1 − γ)·Tᵀψ(s′).
        """
        states = sampled(self.sample, np.arange(len(self.sample["action"])), self.config.pixels)
        if (psi := self.embed(states).psi) is None:
            raise UserError(f"{self.config.method} has no task features, so it predicts no visitation.")
        psi, predicted = psi.astype(np.float64), self.successors(self._one(observation), None, policy)
        if not getattr(self.network, "learns_measure", False):
            predicted = np.linalg.lstsq(psi.T @ psi / len(psi), predicted, rcond=RANK_TOLERANCE)[0]
        return (1 - self.network.settings.discount) * psi @ predicted

    def plot_visitation(self, observation: ArrayLike, policy: Policy, entries: tuple[int, int] = (0, 1)) -> Figure:
        """`visitation` over two entries of the state, by default a maze's x and y. Save it with `savefig`."""
        from tdjepa_ray.policy.maps import visitation_map

        states = self.sample.get("observation", self.sample.get("physics"))
        if states is None:
            raise UserError("The data has only frames, so there are no positions to draw over. Use agent.visitation.")
        axes = [check_count("entries", entry, 0, states.shape[1] - 1) for entry in entries]
        density, start = self.visitation(observation, policy), np.asarray(observation)
        if self.config.pixels:
            start = states[self.nearest(observation, 1).rows[0]]
        names = self.config.data.names("observation") or [f"physics[{k}]" for k in range(states.shape[1])]
        return visitation_map(states[:, axes], density, start.ravel()[axes], [names[k] for k in axes])

    def _phi(self, observation: Tensor) -> Tensor:
        network = self.network
        if isinstance(network, SingleTaskAgent):
            return network.critic_input(network.through("critic_branch", network.encode("state", observation)), False)
        if not isinstance(network, ZeroShotAgent):
            raise UserError(f"{self.config.method} has no encoder that is known here. See agent.network.")
        return network.state_features(network.see_state(observation))

    def _predicting(self, twins: Callable[..., Tensor], policy: Policy) -> Callable[..., Tensor]:
        network = self.network
        if not isinstance(policy, Policy) or policy.network is not network:
            raise UserError("The policy must be one of this agent's. Make it with agent.policy(…).")
        if policy.z.shape != (task_size(network),):
            raise UserError("This policy has no task vector z. Prompt for a task, a reward or a goal.")
        random, actions = np.random.default_rng(policy.seed), self.config.data.action_size

        def predict(observation: Tensor, action: Tensor | None = None) -> Tensor:
            rows = len(observation)
            z = torch.tensor(policy.z).expand(rows, -1)
            z = network.task_vector(rows) if isinstance(network, SingleTaskAgent) else z
            if action is None:
                action = network.act(observation, z, torch.from_numpy(random.standard_normal((rows, actions), "f")))
            return twins(self._phi(observation), network.choices.encode(action), z).mean(0)

        return predict

    def _one(self, observation: ArrayLike) -> np.ndarray:
        if len(rows := shown.batch(observation, self.config)[0]) != 1:
            raise UserError(f"Give one observation, not {len(rows):,}.")
        return rows[0]

    @torch.no_grad()
    def _mapped(
        self, function: Callable[..., Tensor], observations: ArrayLike, actions: ArrayLike | None = None
    ) -> np.ndarray:
        rows, leading = shown.batch(observations, self.config)
        inputs, data = [rows], self.config.data
        if actions is not None:
            given = checked_array(actions, data.action_size, "actions")
            if given.shape[:-1] != leading:
                raise UserError(f"The actions' shape is {list(given.shape)}. Give one for each observation.")
            inputs.append(to_unit_range(given.reshape(len(rows), -1), data.action_bounds))
        chunks = zip(*(torch.tensor(each).split(CHUNK[self.config.pixels]) for each in inputs), strict=True)
        found = torch.cat([function(*chunk) for chunk in chunks]).numpy()
        return found.reshape((*leading, *found.shape[1:]))
