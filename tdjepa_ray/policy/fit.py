"""Whether to trust a prompt: how well the features express its reward, and how many samples that rests on."""

from dataclasses import dataclass

import numpy as np

from tdjepa_ray.policy.inference import RANK_TOLERANCE

_FOLDS, _BLOCKS = 5, 50
_LEAST_R_SQUARED, _LEAST_REWARDED = 0.3, 20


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

    @property
    def warning(self) -> str | None:
        if self.rewarded < _LEAST_REWARDED:
            cause = f"only {self.rewarded} of {self.samples:,} samples are rewarded. Use data that has more such states"
        elif self.r_squared < _LEAST_R_SQUARED:
            cause = (
                f"the agent's features hardly express it (held-out R² {self.r_squared:.2f}). "
                "Ask for something smoother that the observation shows, or train longer or with a larger task_size"
            )
        else:
            return None
        return f"Do not trust the policy for the {self.prompt}: {cause}."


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
