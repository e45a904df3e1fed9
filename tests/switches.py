"""Small Gymnasium environments with discrete actions, and training in them without Ray."""

import gymnasium
import numpy as np
import toy
from gymnasium import spaces
from support import known_to

import tdjepa_ray as tdj
from tdjepa_ray.api.configuring import plan_training
from tdjepa_ray.collection.noise import explore
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.sample import Sampler
from tdjepa_ray.methods import method_class
from tdjepa_ray.policy.trained import TrainedAgent
from tdjepa_ray.runs.checkpoints import WEIGHTS
from tdjepa_ray.training.learner import Learner
from tdjepa_ray.training.replay.layout import MemoryBudget, plan_layout


class Drain(gymnasium.Env):
    """A swimmer in a square pool, which is drawn slowly to the drain in one corner. Each step pays 1."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(5)
    STROKES = np.array([[1, 0], [-1, 0], [0, 0], [0, -1], [0, 1]])  # in no order that a number could stand for

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 0.3, 2)
        return self.place.astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.place = (self.place + 0.15 * self.STROKES[action] + 0.03).clip(-1, 1)
        return self.place.astype(np.float32), 1.0, bool(self.place.min() > 0.7), False, {}


class Panel(gymnasium.Env):
    """Takes an action of every kind, and tells in `info` which reached it."""

    observation_space = spaces.Box(-9, 9, (2,))

    def __init__(self, config):
        self.action_space = SPACES[config["kind"]]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=2).astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        seen = self.np_random.normal(size=2).astype(np.float32)
        return seen, float(seen[0]), False, False, {"got": action}


SPACES = {
    "Discrete": spaces.Discrete(3, start=-1),
    "MultiDiscrete": spaces.MultiDiscrete([2, 4]),
    "MultiBinary": spaces.MultiBinary(2),
    "Tuple": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 5, (1,)), spaces.MultiBinary(1)]),
}
gymnasium.register("Drain-v0", Drain, max_episode_steps=100)
for kind in SPACES:
    gymnasium.register(f"Panel{kind}-v0", Panel, max_episode_steps=20, kwargs={"config": {"kind": kind}})


def explored(name, episodes, folder):
    """A dataset of noise, imported as episodes in memory are."""
    tdj.data.import_(explore(tdj.domain(name), 0, range(episodes)), folder, domain=name, on_arrival=True)
    return Dataset.open(folder)


def trained(dataset, method="td-jepa", **settings):
    """The agent, and the run's metrics."""
    task = "reward" if method_class(method).needs_reward else None
    job = plan_training(dataset.folder / "run", dataset, method, "small", known_to(method, settings), None, task, None)
    config, rows, lengths = job.run.config, dataset.read(0), dataset.lengths()
    layout = plan_layout(lengths, config.typed_settings(), 1, MemoryBudget(2**30))
    learner = Learner(config, layout, dataset.manifest.statistics["observation"], "cpu")
    learner.columns = {name: rows[name] for name in learner.store.columns if name in rows}
    toy.fill(learner, layout.loads(0))
    learner.start()
    reports, sampler = toy.finish(learner), Sampler(lengths, 1, 0)
    sampler.add(np.arange(len(rows["step"])), rows)
    agent = TrainedAgent(config, learner.step, reports[-1].checkpoint[WEIGHTS], sampler.sample())
    return agent, [report.metrics for report in reports if report.metrics]
