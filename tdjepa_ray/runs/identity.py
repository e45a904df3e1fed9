"""What a result belongs to. A change to training is refused, and a change to scoring scores again."""

import inspect
from functools import cache
from typing import Any

from tdjepa_ray.digests import digest, own_classes, source_of
from tdjepa_ray.methods import BUILT_IN, FINETUNE, method_class, own
from tdjepa_ray.runs.config import RunConfig

_SCORING_SETTINGS = ("eval_episodes", "inference", "inference_samples")
Changes = dict[str, tuple[Any, Any]]  # each with its old and its new value


def training_changes(old: RunConfig, new: RunConfig) -> Changes:
    """Those beyond the settings and the data that bear on what is learned."""
    pairs: Changes = {"the digest of the method's code": (old.method_digest or new.method_digest, new.method_digest)}
    if method_class(new.method).needs_reward:
        pairs |= _reward_digests(old, new)
    if new.settings.get("mode") == "online":
        pairs["the environment"] = _environment(old), _environment(new)
    return _differing(pairs)


def scoring_changes(old: RunConfig, new: RunConfig) -> Changes:
    pairs: Changes = {
        "the environment": (_environment(old), _environment(new)),
        "the tasks": (sorted(old.tasks or ()), sorted(new.tasks or ())),
    }
    pairs |= {key: (old.settings[key], new.settings.get(key)) for key in _SCORING_SETTINGS if key in old.settings}
    return _differing(pairs | _reward_digests(old, new))


def code_of(config: RunConfig) -> str:
    """Tells apart runs whose method or rewards have the same names. Empty if they have none of the user's code."""
    digests = [config.method_digest, *sorted(config.reward_digests.values())]
    return digest("".join(digests)) if any(digests) else ""


@cache
def method_digest(name: str) -> str:
    """Of the modules that define a plug-in method. A built-in one has the package's version, and the user's its key."""
    if name in (*BUILT_IN, FINETUNE, *own.KNOWN):
        return ""
    return digest("".join(source_of(inspect.getmodule(each)) for each in own_classes(method_class(name))))


def _environment(config: RunConfig) -> str | None:
    return config.env or config.data.source.domain


def _reward_digests(old: RunConfig, new: RunConfig) -> Changes:
    """A stored run may have none, and is then taken at its word."""
    return {
        f"the digest of the reward {name}": (before, new.reward_digests.get(name, before))
        for name, before in old.reward_digests.items()
    }


def _differing(pairs: Changes) -> Changes:
    return {key: (old, new) for key, (old, new) in pairs.items() if old != new}
