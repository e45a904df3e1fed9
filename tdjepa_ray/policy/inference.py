"""From rewards on sampled states to the task vector z."""

import numpy as np
import torch

from tdjepa_ray.errors import UserError
from tdjepa_ray.methods.zero_shot import ZeroShotAgent

_CHUNK = 2048
_RANK_TOLERANCE = 1e-6  # features are float32, so weaker directions are rounding


class ZeroReward(UserError):
    pass


def checked_reward(values: object, count: int, name: str) -> np.ndarray:
    """`count` finite numbers, not all zero, as float64."""
    try:
        reward = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"The reward {name} must be numbers: {error}.") from None
    if reward.shape not in ((count,), (count, 1)):
        raise UserError(f"The reward {name} has the shape {list(reward.shape)}. It must be [{count}], one per state.")
    if not np.isfinite(reward).all():
        raise UserError(f"The reward {name} is NaN or infinite on {(~np.isfinite(reward)).sum()} of {count} states.")
    if not reward.any():
        raise ZeroReward(
            f"The reward {name} is zero on all {count:,} sampled states, so nothing tells the agent what to do. "
            "Choose another task, or use data that reaches this one."
        )
    return reward.reshape(count)


@torch.no_grad()
def reward_features(agent: ZeroShotAgent, observations: np.ndarray) -> np.ndarray:
    chunks = torch.tensor(observations).split(_CHUNK)
    return torch.cat([agent.reward_features(chunk) for chunk in chunks]).double().numpy()


def infer_z(agent: ZeroShotAgent, features: np.ndarray, reward: np.ndarray) -> np.ndarray:
    """The least-norm regression of `reward` on `features`, or their weighted sum; scaled to the radius √d."""
    reward = reward / np.abs(reward).max()  # only the direction matters, and a faint reward must not underflow
    average = agent.inference == "average"
    z = reward @ features if average else np.linalg.lstsq(features, reward, rcond=_RANK_TOLERANCE)[0]
    if not (z.any() and np.isfinite(z).all()):
        raise UserError("The agent's features express none of this reward. Check feature_rank in metrics.jsonl.")
    return on_sphere(z)


def on_sphere(z: np.ndarray) -> np.ndarray:
    """`z` at the length √d, the only one that the actor has seen. One that is there already keeps its bits."""
    if z.ndim != 1 or not z.any():
        raise UserError(f"z must be one vector that is not zero, but is {np.array2string(z, threshold=6)}.")
    factor = np.sqrt(len(z)) / np.linalg.norm(z.astype(np.float64))
    return (z if abs(factor - 1) < 1e-6 else z * factor).astype(np.float32)
