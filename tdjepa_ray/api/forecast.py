"""`tdjepa eval` where there is no simulator to score in, or no score: forecasts."""

from collections.abc import Mapping
from typing import Any

from tdjepa_ray.errors import UserError
from tdjepa_ray.planning.dynamics.accuracy import accuracy
from tdjepa_ray.policy.policy import Policy
from tdjepa_ray.policy.trained import TrainedAgent


def judged(policy: Policy) -> dict[str, Any]:
    return {
        "policy": policy.kind,
        "forecast": policy.forecast and policy.forecast.summary(),
        "warnings": policy.warnings,
    }


def forecasts(agent: TrainedAgent, prompts: Mapping[str, Mapping[str, Any]], **options: Any) -> dict[str, Any]:
    """For named prompts, each with the `options` of `agent.policy`."""
    made, modelled = {}, False
    for name, asked in prompts.items():
        policy = agent.policy(**asked, **options)
        if policy.forecast is None:
            raise UserError(policy.warnings[-1])
        made[name], modelled = judged(policy), policy.forecast.source == "model"
    prediction = accuracy(agent.modelling.model, agent.config) if modelled else None
    return {"step": agent.step, "prediction": prediction, "forecasts": made}
