"""Untrained agents of the toy problem, and their run folders. They need no Ray."""

from functools import cache

import numpy as np
import safetensors.torch
import toy
from support import TINY

from tdjepa_ray.datasets.sample import Sampler
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.runs.checkpoints import WEIGHTS
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runs.writer import RunWriter
from tdjepa_ray.storage import Location

COLUMNS = ["cos a", "cos b", "sin a", "sin b"]
LOW, HIGH = np.float32([0, -50]), np.float32([10, 0.1])


@cache
def toy_agent(method="td-jepa", actor="gaussian"):
    """As if its data had been imported from `COLUMNS`, with actions from `LOW` to `HIGH`."""
    learner = toy.new_learner(method, TINY | toy.ACTORS[actor] | {"task_size": 16, "state_size": 16})
    lengths, columns = toy.random_walks()
    sampler = Sampler(lengths, 10_000, 0, stack=learner.settings.frame_stack * (actor == "pixels"))
    frames = {"pixels": toy.render(columns["observation"])} if actor == "pixels" else {}
    steps = np.concatenate([np.arange(length + 1) for length in lengths])
    sampler.add(np.arange(len(steps)), columns | frames | {"step": steps})
    data = learner.config.data
    source = data.source.model_copy(update={"original_names": {"observation": ", ".join(COLUMNS)}})
    data = data.model_copy(update={"source": source, "action_low": LOW.tolist(), "action_high": HIGH.tolist()})
    weights = safetensors.torch.save(learner.agent.weights())
    return TrainedAgent(learner.config.model_copy(update={"data": data}), 0, weights, sampler.sample())


def write_run(agent, folder):
    writer = RunWriter(Run(Location.of(folder), agent.config))
    writer.begin(agent.sample)
    writer.run.checkpoints.write(agent.step, {WEIGHTS: safetensors.torch.save(agent.network.weights())})
    return folder


def first_entry(batch):
    return batch["observation"][:, 0]
