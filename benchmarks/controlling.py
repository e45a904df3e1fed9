"""Controllers from logs, scored on the plants that wrote the logs, and planning on the DMC domains."""

import time
import timeit
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tdjepa_ray as tdj
from benchmarks.plants import PLANTS, Plant, scoring
from benchmarks.processes import tdjepa
from benchmarks.suite import Bench, Table
from tdjepa_ray.compute.process import one_thread
from tdjepa_ray.policy.policy import Policy
from tdjepa_ray.policy.trained import TrainedAgent

_SEEDS = 5


def control(bench: Bench) -> Table:
    """from a plant's log to controllers with default settings; means over five set-points and five seeds"""
    for name, kind in PLANTS.items():
        (folder := bench.scratch / name).mkdir()
        kind.write_log(folder / "log.csv")
        roles = {"observation": kind.columns, "action": kind.actions, "episode": ["episode"], "step": ["step"]}
        columns = [f"--column={role}={','.join(names)}" for role, names in roles.items()]
        seconds = tdjepa("data", "import", folder / "log.csv", "--out", folder / "data", *columns).seconds
        seconds += tdjepa("train", "--data", folder / "data", "--out", folder / "run").seconds
        for row in control_rows(kind, folder, seconds):
            yield {"plant": name} | row


def plan(bench: Bench) -> Table:
    """returns of π_z and of planning, on three episodes of each task of --runs, or else of a cheetah on noise data"""
    if not bench.runs:
        tdjepa("train", "--data", bench.cheetah(1000), "--out", bench.scratch / "run")
    for run in bench.runs or [bench.scratch / "run"]:
        line, agent = tdj.eval(run, plan=True, episodes=3, seed=1), tdj.load(run)
        act = partial(agent.policy(next(iter(line["tasks"])), plan=True), agent.sample["observation"][0])
        with one_thread():
            action = np.median(timeit.repeat(act, number=1, repeat=200, timer=time.process_time))
        scores = {"π_z": line["mean"], "--plan": line["plan"]["mean"], "ms an action": 1000 * action}
        yield {"run": run.name} | {name: f"{value:.0f}" for name, value in scores.items()}


def control_rows(kind: type[Plant], folder: Path, trained_in: float) -> Table:
    yield _row("the logger", [scoring.score(kind, kind.logger)])
    yield _row("fitted LQR", [scoring.score(kind, scoring.lqr(kind, folder / "log.csv"))])
    held = [f"--hold={column}" for column in kind.held()]
    seconds = tdjepa("prompt", folder / "run", *held, "--force", "--out", folder / "hold.onnx").seconds
    controllers, observation = scoring.exported(folder / "hold.onnx"), kind(0).observe()
    action = np.median(timeit.repeat(partial(controllers(kind.set_points[0]), observation), number=1, repeat=1000))
    timings = f"{trained_in + seconds:.0f} s from the CSV, {seconds:.0f} s a prompt, {1000 * action:.2f} ms an action"
    yield _row("--hold, as one ONNX file", [scoring.score(kind, controllers)], time=timings)
    agent = tdj.load(folder / "run")
    for way in ("hold", "reward", "goal", "reward, not refined"):
        yield _prompted(kind, agent, way)


def _prompted(kind: type[Plant], agent: TrainedAgent, way: str) -> dict[str, object]:
    """One policy for each set-point, with its forecast and its refusal checked against the plant."""
    runs, counts, seconds = [], Counter[str](), []
    for set_point in kind.set_points:
        start = time.perf_counter()
        policy = agent.policy(**_prompt(kind, agent, way, set_point))
        refused = bool(policy.warnings)
        seconds.append(time.perf_counter() - start)
        own, logger, idle = (
            scoring.score(kind, controllers, [set_point], _SEEDS)
            for controllers in (partial(_started, policy), kind.logger, lambda _: lambda _: 0 * kind.low)
        )
        runs.append(own)
        harmful = own.crashed.any() or own.error.mean() > idle.error.mean()
        good = not harmful and own.error.mean() <= 2 * logger.error.mean()
        counts.update(harmful=int(harmful), passed=int(harmful and not refused))
        counts.update(good=int(good), refused=int(good and refused))
        counts.update(_covered(kind, policy, set_point))
    return _row(
        way,
        runs,
        inside=f"{counts['inside']} of {counts['results']}",
        passed=f"{counts['passed']} of {counts['harmful']}",
        refused=f"{counts['refused']} of {counts['good']}",
        time=f"{max(seconds):.0f} s at most, in Python",
    )


def _prompt(kind: type[Plant], agent: TrainedAgent, way: str, set_point: Sequence[float]) -> dict[str, Any]:
    count = len(set_point)
    scale = agent.sample["observation"][:, :count].std(0)
    if way == "hold":
        return {"hold": dict(zip(kind.held(), set_point, strict=True))}
    if way == "goal":  # where the logger settles
        states = [scoring.episode(kind(k), kind.logger(set_point, k))[0][-scoring.STEPS // 3 :] for k in range(_SEEDS)]
        return {"goal": np.r_[set_point, np.mean(states, (0, 1))[count:]]}

    def bell(batch: Any) -> np.ndarray:
        return np.exp(-np.square((batch["observation"][:, :count] - set_point) / (0.5 * scale)).sum(1))

    return {"reward": bell, "refine": way == "reward" and None}


def _started(policy: Policy, set_point: Sequence[float]) -> Policy:
    policy.reset()
    return policy


def _covered(kind: type[Plant], policy: Policy, set_point: Sequence[float]) -> dict[str, int]:
    """How many true steady errors and overshoots, or returns, lie in the forecast's intervals."""
    assert policy.forecast
    assert policy.purpose
    steps, controllers = policy.forecast.steps, partial(_started, policy)
    if policy.purpose.rewarding is None:
        runs = scoring.score(kind, controllers, [set_point], _SEEDS, steps)
        true = {"steady error": runs.error, "overshoot": runs.overshoot}
    else:
        episodes = [scoring.episode(kind(1000 + k), controllers(set_point), steps + 1) for k in range(_SEEDS)]
        states, actions = (torch.tensor(np.array(each)).float() for each in zip(*episodes, strict=True))
        reward = policy.purpose.rewarding.objective.reward
        true = {"return": reward(states[:, 1:], policy.feedback.actuators.unit(actions[:, :-1])).sum(1).numpy()}
    measures = policy.forecast.measures
    inside = np.array([(measures[name].low <= x) & (x <= measures[name].high) for name, x in true.items()])
    return {"inside": int(inside.sum()), "results": inside.size}


def _row(controller: str, runs: Sequence[scoring.Runs], **more: str) -> dict[str, object]:
    error, overshoot, chatter, crashed = np.mean(runs, (0, 2, 3))
    return {
        "controller": controller,
        "steady error": f"{error:.3g}",
        "overshoot": f"{overshoot:.3g}",
        "chatter, %": f"{chatter:.3g}",
        "crashes": f"{crashed:.0%}",
        "inside the interval": more.get("inside", ""),
        "harmful passed": more.get("passed", ""),
        "good refused": more.get("refused", ""),
        "time": more.get("time", ""),
    }
