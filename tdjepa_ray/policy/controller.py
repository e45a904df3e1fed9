"""From a raw observation to an action in the user's units: what an RLModule runs."""

from torch import Tensor, nn

from tdjepa_ray.methods import method_class
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.planning.feedback import Actuators
from tdjepa_ray.runs.config import DataFacts, RunConfig


class Controller(nn.Module):
    def __init__(self, agent: Agent, data: DataFacts) -> None:
        super().__init__()
        self.agent, self.actuators = agent, Actuators(data.action_bounds, data.action_levels)

    def forward(self, observation: Tensor, z: Tensor, noise: Tensor, explore: bool = False) -> Tensor:
        """States [B, n] or uint8 stacks [B, H, W, 3·stack], z [d] or [B, d], and standard normal noise [B, A]."""
        action = self.agent.act(observation, z.expand(observation.shape[0], -1), noise)
        if explore:
            action = self.agent.policy.explore(action, noise)  # type: ignore[union-attr, operator]
        return self.actuators.raw(action.cpu()).to(action.device)


def acting_agent(config: RunConfig) -> Agent:
    """A run's networks without their targets, ready to load `Agent.weights()`."""
    agent = method_class(config.method)(config.typed_settings(), *config.network_sizes)
    agent.target.clear()
    return agent


def task_size(agent: Agent) -> int:
    """The length of z. An agent that is not zero-shot has an empty one."""
    return len(agent.mean) if isinstance(agent, ZeroShotAgent) else 0
