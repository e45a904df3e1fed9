"""How well the features express a prompt's reward, and how many samples that rests on."""

from dataclasses import dataclass

import numpy as np

from tdjepa_ray.policy.prompting.inference import RANK_TOLERANCE

_FOLDS, _BLOCKS = 5, 50


@dataclass(frozen=True)
class Fit:
    prompt: str  # such as "task run"
    weight: float
    r_squared: float
    rewarded: int
    samples: int

    @classmethod
    def of(cls, prompt: str, weight: float, features: np.ndarray, reward: np.ndarray) -> Fit:
        return cls(prompt, weight, held_out_r_squared(features, reward), count_rewarded(reward), len(reward))


def count_rewarded(reward: np.ndarray) -> int:
    """Those in the upper half of the reward's range. Not being zero says little: a bell's tails never are."""
    return int((reward > reward.min() / 2 + reward.max() / 2).sum())


def held_out_r_squared(features: np.ndarray, reward: np.ndarray) -> float:
    """The share of the reward's variance that a regression on the other folds explains; 0 if it has none.

    As for z, the regression has no intercept. An error that is the same everywhere changes no policy, and is forgiven.
    """
    if reward.min() == reward.max():
        return 0.0
    reward = reward / np.abs(reward).max()
    # Neighbouring rows are neighbours in time, and would give each other away. So a fold is made of whole blocks.
    folds = np.arange(len(reward)) * min(_BLOCKS, len(reward)) // len(reward) % _FOLDS
    gram, moments, errors = features.T @ features, reward @ features, []
    for fold in np.unique(folds):
        x, y = features[folds == fold], reward[folds == fold]
        weights = np.linalg.lstsq(gram - x.T @ x, moments - y @ x, rcond=RANK_TOLERANCE**2)[0]
        errors.append(y - x @ weights)
    return float(1 - np.concatenate(errors).var() / reward.var())
