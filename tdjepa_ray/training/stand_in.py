"""An update on random data in the calling process, for checking a method and for pricing it."""

import numpy as np
import torch

from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.training.replay.buffer import ReplayBuffer, Store
from tdjepa_ray.training.replay.fragments import Fragments

_EPISODES, _LEAST_STEPS = 4, 30


def random_buffer(agent: Agent, generator: torch.Generator) -> ReplayBuffer:
    """A few episodes in the agent's shapes, of which the last ends in a terminal state."""
    lengths = np.full(_EPISODES, agent.horizon + _LEAST_STEPS)
    shape = (*agent.frame_shape, 3) if agent.frame_shape else (agent.observation_size,)
    store = Store(int(np.sum(lengths + 1)), shape, agent.action_size, "cpu")
    for column in store.columns.values():
        if column.is_floating_point():
            column.uniform_(-1, 1, generator=generator)
        else:
            column.random_(256 if column.dtype == torch.uint8 else 1, generator=generator)
    store.columns["terminated"][-1] = True
    buffer = ReplayBuffer(store, generator, _EPISODES, agent.horizon, agent.settings.stack)
    buffer.draw_from(Fragments.of_episodes(lengths))
    return buffer
