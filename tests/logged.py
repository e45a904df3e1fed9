"""Agents of the benchmark's plants, with fitted predictors and untrained networks. They need no Ray."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.torch
from prompted import toy_agent, write_run

from tdjepa_ray.compute.process import one_thread
from tdjepa_ray.datasets.actions import to_unit_range
from tdjepa_ray.datasets.sample import Sampler
from tdjepa_ray.methods import method_class
from tdjepa_ray.planning.dynamics.model import WorldModel
from tdjepa_ray.planning.dynamics.stored import model_file
from tdjepa_ray.planning.dynamics.trajectories import Trajectories
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.runs.run import Run


@cache
def plant_agent(kind, episodes=12, updates=200):
    with tempfile.TemporaryDirectory() as folder:
        kind.write_log(Path(folder) / "log.csv", episodes)
        table = np.loadtxt(Path(folder) / "log.csv", np.float32, delimiter=",", skiprows=1)
    steps, (states, actions) = table[:, 1].astype(int), np.split(table[:, 2:], [len(kind.columns)], 1)
    toy, bounds = toy_agent().config, (actions.min(0).tolist(), actions.max(0).tolist())
    names = {"observation": ", ".join(kind.columns), "action": ", ".join(kind.actions)}
    facts = {"source": toy.data.source.model_copy(update={"original_names": names})}
    facts |= {"observation_size": len(kind.columns), "action_low": bounds[0], "action_high": bounds[1]}
    config = toy.model_copy(update={"data": toy.data.model_copy(update=facts)})
    sampler = Sampler(np.full(episodes, kind.logged_steps - 1), 10_000, 0, stack=0)
    columns = {"observation": states, "action": actions, "step": steps, "terminated": np.zeros(len(steps), bool)}
    sampler.add(np.arange(len(steps)), columns)
    with one_thread():
        model = WorldModel.fit(Trajectories(states, to_unit_range(actions, bounds), steps == 0), updates, 0)
    network = method_class(config.method).fresh(config.typed_settings(), *config.network_sizes, seed=0)
    weights = safetensors.torch.save(network.weights())
    return TrainedAgent(config, 1, weights, sampler.sample(), model.to_bytes())


def plant_run(kind, folder):
    agent = plant_agent(kind)
    model_file(Run.open(write_run(agent, folder)), agent.step).write(agent.modelling.model.to_bytes())
    return folder


def started(policy):
    """As `scoring.score` takes controllers."""

    def controller(set_point):
        policy.reset()
        return lambda observation: policy(observation, target=set_point if policy.held else None)

    return controller
