"""Whether a run is falling apart, told from its logs. Each check looks at the latest lines against the earlier ones."""

from collections.abc import Sequence

import numpy as np

from tdjepa_ray.config.settings import OrthonormalSettings, Settings, SuccessorSettings
from tdjepa_ray.runs.logs import Line

_WINDOW = 3  # lines whose median is taken, so that one batch raises no alarm
_COLLAPSED_RANK, _RANK_FALL = 1.5, 3.0
_TD_GROWTH = 5.0
_LOST_GAIN, _LOST_SCORE, _STANDARD_ERRORS = 0.5, 0.1, 3.0


def alarms(settings: Settings, metrics: Sequence[Line], evaluations: Sequence[Line]) -> dict[str, str]:
    """What is wrong now and what to do about it, by the kind of trouble."""
    found = {
        "rank": _collapse(settings, [line for line in metrics if "feature_rank" in line]),
        "td": _divergence(settings, [line for line in metrics if "td" in line]),
        "score": _relapse(settings, sorted(evaluations, key=lambda line: line["step"])),
    }
    return {kind: text for kind, text in found.items() if text}


def _collapse(settings: Settings, lines: Sequence[Line]) -> str | None:
    if len(lines) < _WINDOW or not isinstance(settings, SuccessorSettings):
        return None
    ranks = _medians([line["feature_rank"] for line in lines])
    # Without a regulariser nothing holds the rank up, and a method may shed what it does not need.
    regularised = isinstance(settings, OrthonormalSettings)
    if ranks[-1] >= max(_COLLAPSED_RANK, regularised * ranks.max() / _RANK_FALL):
        return None
    return (
        f"The task features have collapsed: their effective rank is {ranks[-1]:.1f} of {settings.task_size} at step "
        f"{lines[-1]['step']:,}, and was up to {ranks.max():.1f}. The agent can tell few rewards apart. Train into a "
        f"new folder with a lower task_learning_rate{' or a larger ortho_weight' * regularised}."
    )


def _divergence(settings: Settings, lines: Sequence[Line]) -> str | None:
    if len(lines) < _WINDOW:
        return None
    steps, errors = (_medians([line[key] for line in lines]) for key in ("step", "td"))
    # Values start at 0, and each step of the targets adds to them. A healthy TD error grows with their square.
    grown = -np.expm1(-steps * settings.target_rate * (1 - settings.discount))
    relative = errors / grown**2
    least = relative.argmin()
    if relative[-1] <= _TD_GROWTH * relative[least]:
        return None
    return (
        f"Training is diverging: the TD error has risen from {errors[least]:.3g} at step {steps[least]:,.0f} to "
        f"{errors[-1]:.3g} at step {steps[-1]:,.0f}, far more than growing values explain. Train into a new folder "
        "with a lower learning_rate and target_rate, or with a larger bc_weight if the data tried few actions."
    )


def _relapse(settings: Settings, lines: Sequence[Line]) -> str | None:
    if not lines:
        return None
    best, last = max(lines, key=lambda line: line["mean"]), lines[-1]
    gain, chance = best["mean"] - min(line["mean"] for line in lines), np.hypot(_error(best), _error(last))
    if best["mean"] - last["mean"] <= max(
        _LOST_GAIN * gain, _LOST_SCORE * abs(best["mean"]), _STANDARD_ERRORS * chance
    ):
        return None
    saved = best["step"] and settings.checkpoint_every and not best["step"] % settings.checkpoint_every
    keep = f"Use --checkpoint {best['step']}, or train" if saved else "Train"
    return (
        f"The score has fallen from {best['mean']:.4g} at step {best['step']:,} to {last['mean']:.4g} at step "
        f"{last['step']:,}. {keep} into a new folder with a lower learning_rate."
    )


def _error(line: Line) -> float:
    """The standard error of an evaluation's mean. One episode cannot tell it."""
    tasks = line["episodes"].values()
    return float(np.sqrt(sum(np.var(s, ddof=1) / len(s) if len(s) > 1 else np.inf for s in tasks)) / len(tasks))


def _medians(values: Sequence[float]) -> np.ndarray:
    return np.median(np.lib.stride_tricks.sliding_window_view(values, _WINDOW), axis=1)
