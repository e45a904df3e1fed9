"""From rewards on sampled states to the task vector z."""

import numpy as np
import torch

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.datasets.sample import observations
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods.zero_shot import ZeroShotAgent, whiten

CHUNK = {False: 2048, True: 256}  # by whether they are frames
RANK_TOLERANCE = 1e-6  # features are float32, so weaker directions are rounding
_CENTRING = 5  # a broader peak leaves the agent to the noise in its values


@torch.no_grad()
def reward_features(agent: ZeroShotAgent, sample: Rows, rows: np.ndarray) -> np.ndarray:
    pixels = agent.frame_shape is not None
    chunks = np.split(rows, range(CHUNK[pixels], len(rows), CHUNK[pixels]))
    features = [agent.reward_features(torch.from_numpy(observations(sample, chunk, pixels))) for chunk in chunks]
    return torch.cat(features).double().numpy()


def scaled_z(
    agent: ZeroShotAgent, features: np.ndarray, reward: np.ndarray, endless: bool = True
) -> tuple[np.ndarray, float]:
    """z at the radius √d, and the factor that takes `features` · z to the reward's own units.

    In data that is not `endless`, a constant in the reward pays for staying alive, and so must stay in it.
    """
    largest = np.abs(reward).max()
    reward = reward / largest  # a faint reward must not underflow
    weighted = agent.settings.inference == "weighted"
    if agent.inference == "average" and not weighted:
        z = reward @ features / len(reward)
    else:
        z = regression(features, reward, centred=weighted and endless, weighted=weighted)
    if not (z.any() and np.isfinite(z).all()):
        raise UserError("The agent's features express none of this reward. Check feature_rank in metrics.jsonl.")
    return on_sphere(z), float(largest * np.sqrt(np.mean(z**2)))


def per_step(reward: np.ndarray, features: np.ndarray, sample: Rows, discount: float) -> np.ndarray:
    """A reward on the `sample` for the same task, which features with a constant entry can express.

    They would spread a bonus for ending over the states nearby, where an agent could collect it for ever. So it
    becomes a cost of bonus·(1 − γ)/γ a step, which changes every return by the same amount.
    """
    ends = sample["terminated"]
    if ends.all() or not (ends.any() and discount):
        return reward
    bonus = np.linalg.lstsq(np.column_stack([features, ends]), reward, rcond=RANK_TOLERANCE)[0][-1]
    converted = reward - bonus * (ends + (1 - discount) / discount)
    if np.ptp(reward[~ends]) or converted.mean() <= 0 or "observation" not in sample:
        return converted
    # Only staying alive pays. With no preference among states, the agent drifts to endings that the data never showed.
    return converted / (1 + _CENTRING * _squared_mahalanobis(sample["observation"].astype(np.float64)))


def _squared_mahalanobis(states: np.ndarray) -> np.ndarray:
    """Each state's distance from their mean, scaled to an average of 1."""
    standard = (states - states.mean(0)) / states.std(0).clip(min=1e-30)
    inverse = np.linalg.pinv(standard.T @ standard, rcond=RANK_TOLERANCE, hermitian=True)
    squares = (standard @ inverse * standard).sum(1)
    return squares / (squares.mean() or 1)


def regression(features: np.ndarray, reward: np.ndarray, centred: bool, weighted: bool) -> np.ndarray:
    """The least-norm fit of `reward`, without an intercept.

    `centred`: less its mean, which changes no policy but would use up z's fixed length.
    `weighted`: half of the weight goes to states by how far their reward is above the lowest.
    """
    excess = reward - reward.min()
    if excess.any():
        root = np.sqrt(excess / excess.mean() + 1) if weighted else np.ones(len(reward))
        features, reward = features * root[:, None], (reward - centred * reward.mean()) * root
    return np.linalg.lstsq(features, reward, rcond=RANK_TOLERANCE)[0]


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
