"""`tdjepa prompt`, and the same policy as an RLlib module."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from tdjepa_ray.api.evaluate import evaluate
from tdjepa_ray.api.forecast import judged
from tdjepa_ray.errors import Refused, UserError
from tdjepa_ray.methods import Method
from tdjepa_ray.policy.prompting.prompts import Prompt, prompts_of
from tdjepa_ray.policy.trained import load
from tdjepa_ray.storage import Location, Where

if TYPE_CHECKING:
    from tdjepa_ray.runtime.online.rl_module import PolicyModule


def prompt(
    run: Where,
    *,
    out: Where | None = None,
    force: bool = False,
    checkpoint: int | None = None,
    inference: str | None = None,
    search: int | None = None,
    method: Method | None = None,
    **asked: Any,
) -> dict[str, Any]:
    """Prompt a run's agent with the keywords of `agent.policy`, and write the policy to the ONNX file `out`.

    Returns `step`, `policy`, `forecast`, `warnings`, `held`, `memory`, `z`, `r_squared`, `rewarded` and `prompts`, and
    with a file `out`, `picture` and `onnx_difference`. A policy with warnings is written only with `force`.
    With `search`, z is found in that many episodes, and the key `search` has the scores before and after.
    """
    if out is not None:
        from tdjepa_ray.policy.export import check_replaceable, picture_file

        check_replaceable(Location.of(out))
    task = None if search is None else _as_task(asked)
    agent = load(run, checkpoint, inference, method)
    asked |= {"refine": False} if task else {}
    policy, searched = agent.policy(**asked), {}
    if task:
        line = evaluate(run, checkpoint=agent.step, inference=inference, search=search, **task)
        [z] = line["search"]["z"].values()
        policy = agent.with_z(policy, np.array(z, np.float32))
        scores = {"zero_shot": line["mean"], "searched": line["search"]["mean"]}
        searched = {"search": scores | {"searched_episodes": line["search"]["searched_episodes"]}}
    result = {
        "step": agent.step,
        "r_squared": policy.r_squared,
        "rewarded": policy.rewarded,
        "prompts": [asdict(fit) for fit in policy.fits],
        **judged(policy),
        "held": [agent.config.data.names("observation")[k] for k in policy.held],
        "memory": policy.feedback.memory_size,
        "z": policy.z.tolist(),
    } | searched
    if out is None:
        return result
    try:
        difference = agent.export(policy, file := Location.of(out), force)
    except Refused as refusal:
        refusal.result = result
        raise
    return result | {
        "out": str(file),
        "picture": policy.forecast and str(picture_file(file)),
        "onnx_difference": difference,
    }


def _as_task(asked: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `evaluate` for a prompt."""
    if _beyond_zero_shot(asked):
        raise UserError("--search improves z alone. Leave out --hold, --limit, --rate and --refine, or --search.")
    match prompts_of(asked):
        case [Prompt("task" | "reward" as kind, value, weight)] if weight > 0:
            return {f"{kind}s": [value], "env": asked.get("env"), "seed": asked.get("seed")}
    raise UserError("--search scores episodes in the simulator, so it takes one --task or one --reward, and no sum.")


def _beyond_zero_shot(asked: Mapping[str, Any]) -> bool:
    return any(asked.get(key) for key in ("hold", "limits", "rates", "refine", "plan"))


def rl_module(
    run: Where,
    *,
    checkpoint: int | None = None,
    inference: str | None = None,
    method: Method | None = None,
    **asked: Any,
) -> PolicyModule:
    """The zero-shot policy for the keywords of `agent.policy`, as an RLlib module. This starts no cluster."""
    from tdjepa_ray.runtime.online.rl_module import PolicyModule

    if _beyond_zero_shot(asked):
        raise UserError("An RLlib module is the zero-shot policy. For hold, limits, rates or refine, export to ONNX.")
    agent = load(run, checkpoint, inference, method)
    asked["refine"] = False
    z = agent.policy(**asked).z
    weights = {f"agent.{name}": value for name, value in agent.network.weights().items()}
    return PolicyModule.exported(agent.config, {"z": z} | weights)
