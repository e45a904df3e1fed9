"""`tdjepa prompt`, and the same policy as an RLlib module."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from tdjepa_ray.policy.trained import load
from tdjepa_ray.storage import Location, Where

if TYPE_CHECKING:
    from tdjepa_ray.runtime.rl_module import PolicyModule


def prompt(run: Where, *, out: Where | None = None, checkpoint: int | None = None, **asked: Any) -> dict[str, Any]:
    """Prompt a run's agent with the keywords of `agent.policy`, and write the policy to the ONNX file `out`.

    Returns `step`, `z`, `r_squared`, `rewarded`, `prompts` and `warnings`, and with a file `out` and `onnx_difference`.
    """
    if out is not None:
        from tdjepa_ray.policy.export import check_replaceable

        check_replaceable(Location.of(out))
    agent = load(run, checkpoint)
    policy = agent.policy(**asked)
    result = {
        "step": agent.step,
        "r_squared": policy.r_squared,
        "rewarded": policy.rewarded,
        "prompts": [asdict(fit) for fit in policy.fits],
        "warnings": policy.warnings,
        "z": policy.z.tolist(),
    }
    if out is None:
        return result
    return result | {"out": str(Location.of(out)), "onnx_difference": agent.export(policy, out)}


def rl_module(run: Where, *, checkpoint: int | None = None, **asked: Any) -> "PolicyModule":
    """The policy for the keywords of `agent.policy`, as an RLlib module. This starts no cluster."""
    from tdjepa_ray.runtime.rl_module import PolicyModule

    agent = load(run, checkpoint)
    z = agent.policy(**asked).z
    module = PolicyModule(model_config=PolicyModule.spec(agent.config).model_config)
    module.set_state({"z": z} | {f"agent.{name}": value for name, value in agent.network.weights().items()})
    return module
