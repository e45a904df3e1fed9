"""Closing the loop on a plant, and the baselines that a controller is compared with."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import scipy.linalg

from benchmarks.plants.plant import Control, Plant

STEPS = 300
Controllers = Callable[[Sequence[float]], Control]  # a new one for a set-point


class Runs(NamedTuple):
    """Each is [set-points, seeds], in the plant's units."""

    error: np.ndarray  # the distance from the set-point over the last third
    overshoot: np.ndarray  # the furthest that an entry went past its set-point
    chatter: np.ndarray  # the mean change of action over the last third, in percent of its range
    crashed: np.ndarray


def episode(plant: Plant, control: Control, steps: int = STEPS) -> tuple[np.ndarray, np.ndarray]:
    observations, actions = [], []
    for _ in range(steps):
        observations.append(plant.observe())
        actions.append(plant.step(control(observations[-1])))
    return np.array(observations), np.array(actions)


def score(
    kind: type[Plant], controllers: Controllers, set_points: Sequence | None = None, seeds: int = 5, steps: int = STEPS
) -> Runs:
    rows, tail = [], -steps // 3
    for set_point in set_points or kind.set_points:
        for seed in range(seeds):
            observations, actions = episode(plant := kind(1000 + seed), controllers(set_point), steps)
            errors = observations[:, : len(set_point)] - set_point
            overshoot = max(0, (-errors * np.sign(errors[0])).max())
            chatter = 100 * (abs(np.diff(actions[tail:], axis=0)) / (kind.high - kind.low)).mean()
            rows.append((np.linalg.norm(errors[tail:], axis=1).mean(), overshoot, chatter, plant.crashed))
    return Runs(*np.array(rows).T.reshape(4, -1, seeds))


def lqr(kind: type[Plant], log: Path) -> Controllers:
    """For x′ = Ax + Bu + c, fitted to the log by least squares."""
    table, n, p = np.loadtxt(log, delimiter=",", skiprows=1), len(kind.columns), len(kind.held())
    x, u, same = table[:, 2 : 2 + n], table[:, 2 + n :], table[1:, 0] == table[:-1, 0]
    mean, deviation = x.mean(0), x.std(0) + 1e-12
    x = (x - mean) / deviation
    fit = np.linalg.lstsq(np.c_[x, u, np.ones(len(x))][:-1][same], x[1:][same])[0].T
    a, b, c, effort = fit[:, :n], fit[:, n:-1], fit[:, -1], 0.03 * np.diag(1 / u.var(0))
    value = scipy.linalg.solve_discrete_are(a, b, np.diag(np.arange(n) < p).astype(float), effort)
    gain = np.linalg.solve(effort + b.T @ value @ b, b.T @ value @ a)
    at_rest = np.block([[a - np.eye(n), b], [np.eye(p, n), np.zeros((p, b.shape[1]))]])

    def controller(set_point: Sequence[float]) -> Control:
        rest = np.linalg.lstsq(at_rest, np.r_[-c, (set_point - mean[:p]) / deviation[:p]])[0]
        return lambda observation: rest[n:] - gain @ ((observation - mean) / deviation - rest[:n])

    return controller


def exported(file: Path) -> Controllers:
    """An ONNX file, run as the manual says."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(file, options)
    shapes = {each.name: each.shape for each in (*session.get_inputs(), *session.get_overridable_initializers())}

    def controller(set_point: Sequence[float]) -> Control:
        given = {"target": np.float32([set_point])} if "target" in shapes else {}
        given |= {"memory": np.zeros((1, shapes["memory"][1]), np.float32)} if "memory" in shapes else {}
        wanted = ["action", *["next_memory"] * ("memory" in given)]

        def control(observation: np.ndarray) -> np.ndarray:
            action, *memory = session.run(wanted, given | {"observation": np.float32([observation])})
            given.update(zip(["memory"], memory, strict=False))
            return action[0]

        return control

    return controller
