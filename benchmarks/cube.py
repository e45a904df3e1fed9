"""What `cube-single` allows: its scripted expert and a cloner of its scripted data, scored as agents are."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.processes import tdjepa
from benchmarks.suite import Bench, Table
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.rows import joined
from tdjepa_ray.domains import DOMAINS
from tdjepa_ray.domains.ogbench.goals import GOALS
from tdjepa_ray.evaluation.rollouts import score
from tdjepa_ray.policy.tasks import Tasks

DOMAIN = DOMAINS["cube-single"]
EPISODES, UPDATES, BATCH, WIDTH, SCORED = 25, 12_000, 256, 256, 10
EFFECTOR, CUBE = slice(12, 15), slice(19, 22)  # in an observation
CENTRE, SCALE = np.array([0.425, 0, 0]), 10  # of those positions
Act = Callable[[np.ndarray], np.ndarray]


def cube(bench: Bench) -> Table:
    """successes on `cube-single` of its scripted expert, and of a cloner of self-collected data; about 6 minutes"""
    tdjepa(
        "data", "collect", DOMAIN.name, "--explorer", "scripted", "--episodes", EPISODES, "--out", bench.scratch / "d"
    )
    dataset = Dataset.open(bench.scratch / "d")
    rows = joined([dataset.read(k) for k in range(len(dataset.manifest.shards))])
    return table(*(rows[name].reshape(EPISODES, -1, rows[name].shape[1]) for name in ("observation", "action")))


def table(observations: np.ndarray, actions: np.ndarray) -> Table:
    """For episodes [n, steps + 1, ·]."""
    yield _row("the scripted expert", _expert)
    cloner = _cloner(observations[:, :-1], actions[:, :-1], _resting(observations[..., CUBE])[:, :-1])
    yield _row("a cloner, given where the cube is next put down", cloner)


def _row(name: str, policy_for: Callable[[np.ndarray], Act]) -> dict[str, object]:
    """The evaluator's own episodes and rule of success. It needs no more of an agent than this stand-in has."""
    agent: Any = SimpleNamespace(step=0, network=SimpleNamespace(frame_shape=None))
    tasks, shares = Tasks(DOMAIN, list(DOMAIN.tasks), {}, chosen=True), {}
    for task, goal in zip(DOMAIN.tasks, GOALS[DOMAIN.name], strict=True):
        policy: Any = policy_for(np.array(goal.places[0].point))
        shares[task] = np.mean(score(agent, tasks, {task: np.zeros(1)}, range(SCORED), 0, policy)[task])
    shares["mean"] = np.mean(list(shares.values()))
    return {"policy": name} | {task: f"{share:.0%}" for task, share in shares.items()}


def _expert(goal: np.ndarray) -> Act:
    """The controller that made the data, with its noise. It is told nothing that the observation lacks."""
    from tdjepa_ray.domains.ogbench import play

    def episode() -> Iterator[np.ndarray]:
        controller = None
        for step in range(DOMAIN.time_limit):
            state = seen.pop(0)
            info = {
                "time": [step * DOMAIN.seconds_per_action],
                "proprio/effector_pos": state[EFFECTOR] / SCALE + CENTRE,
                "proprio/effector_yaw": [np.arctan2(state[16], state[15])],
                "proprio/gripper_opening": [state[17] / 3],
                "privileged/block_0_pos": state[CUBE] / SCALE + CENTRE,
                "privileged/block_0_yaw": [np.arctan2(state[27], state[26])],
                "privileged/target_block": 0,
                "privileged/target_block_pos": goal,
                "privileged/target_block_yaw": [0.0],
            }
            if controller is None or controller.done:
                controller = play.controllers(DOMAIN)["cube"]
                controller.reset(state, info)
            yield controller.select_action(state, info)

    def act(observations: np.ndarray) -> np.ndarray:
        seen.extend(observations.astype(np.float64))
        return np.array([next(each) for each in episodes])

    np.random.seed(0)  # the controller draws from NumPy's global generator
    seen: list[np.ndarray] = []
    episodes = [episode() for _ in range(SCORED)]
    return act


def _resting(places: np.ndarray) -> np.ndarray:
    goals, lifted = places.copy(), places[..., 2] > 0.025 * SCALE
    for step in reversed(range(places.shape[1] - 1)):
        lands = lifted[:, step] & ~lifted[:, step + 1]
        goals[:, step] = np.where(lands[:, None], places[:, step + 1], goals[:, step + 1])
    return goals


def _cloner(observations: np.ndarray, actions: np.ndarray, goals: np.ndarray) -> Callable[[np.ndarray], Act]:
    torch.manual_seed(0)
    inputs, targets = (
        torch.tensor(each).flatten(0, 1) for each in (np.concatenate([observations, goals], -1), actions)
    )
    deviation, mean = torch.std_mean(inputs, 0)
    hidden = [part for sizes in pairwise([len(mean), WIDTH, WIDTH, WIDTH]) for part in (nn.Linear(*sizes), nn.GELU())]
    network = nn.Sequential(*hidden, nn.Linear(WIDTH, DOMAIN.action_size))
    optimiser = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, UPDATES)
    for rows in torch.randint(len(inputs), (UPDATES, BATCH)):
        optimiser.zero_grad()
        nn.functional.mse_loss(network((inputs[rows] - mean) / deviation), targets[rows]).backward()
        optimiser.step()
        schedule.step()

    @torch.no_grad()
    def act(goal: np.ndarray, seen: np.ndarray) -> np.ndarray:
        both = np.hstack([seen, np.tile((goal - CENTRE) * SCALE, (len(seen), 1))])
        return network((torch.tensor(both).float() - mean) / deviation).numpy()

    return lambda goal: lambda seen: act(goal, seen)
