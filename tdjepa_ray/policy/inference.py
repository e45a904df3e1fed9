"""From rewards on sampled states to the task vector z."""

import numpy as np
import torch

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.datasets.sample import observations
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods.zero_shot import ZeroShotAgent, whiten

_CHUNK = {False: 2048, True: 256}  # by whether they are frames
RANK_TOLERANCE = 1e-6  # features are float32, so weaker directions are rounding


@torch.no_grad()
def reward_features(agent: ZeroShotAgent, sample: Rows, rows: np.ndarray) -> np.ndarray:
    pixels = agent.frame_shape is not None
    chunks = np.split(rows, range(_CHUNK[pixels], len(rows), _CHUNK[pixels]))
    features = [agent.reward_features(torch.from_numpy(observations(sample, chunk, pixels))) for chunk in chunks]
    return torch.cat(features).double().numpy()


def infer_z(agent: ZeroShotAgent, features: np.ndarray, reward: np.ndarray) -> np.ndarray:
    """The least-norm regression of `reward` on `features`, or their weighted sum; scaled to the radius √d."""
    return scaled_z(agent, features, reward)[0]


def scaled_z(agent: ZeroShotAgent, features: np.ndarray, reward: np.ndarray) -> tuple[np.ndarray, float]:
    """`infer_z`, and the factor that takes `features` · z to the reward's own units."""
    largest = np.abs(reward).max()
    reward = reward / largest  # a faint reward must not underflow
    average = agent.inference == "average"
    z = reward @ features if average else np.linalg.lstsq(features, reward, rcond=RANK_TOLERANCE)[0]
    if not (z.any() and np.isfinite(z).all()):
        raise UserError("The agent's features express none of this reward. Check feature_rank in metrics.jsonl.")
    return on_sphere(z), float(largest * np.sqrt(np.mean(z**2)) / (len(reward) if average else 1))


def visiting_z(agent: ZeroShotAgent, features: np.ndarray) -> np.ndarray:
    """For being in the states that have these `features`. It is made as training makes the z of its goals."""
    mean = torch.from_numpy(features.mean(0, keepdims=True)).float()
    return on_sphere((whiten(mean, agent.moment) if agent.settings.whiten_goal_z else mean)[0].numpy())


def on_sphere(z: np.ndarray) -> np.ndarray:
    """`z` at the length √d, the only one that the actor has seen. One that is there already keeps its bits."""
    if z.ndim != 1 or not z.any():
        raise UserError(f"z must be one vector that is not zero, but is {np.array2string(z, threshold=6)}.")
    factor = np.sqrt(len(z)) / np.linalg.norm(z.astype(np.float64))
    return (z if abs(factor - 1) < 1e-6 else z * factor).astype(np.float32)
