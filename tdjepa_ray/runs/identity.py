"""What a result belongs to. A change to training is refused, and a change to scoring scores again."""

import ast
import hashlib
import inspect
import json
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from tdjepa_ray.methods import BUILT_IN, FINETUNE, method_class
from tdjepa_ray.runs.config import RunConfig

_SCORING_SETTINGS = ("eval_episodes", "inference", "inference_samples")
_LIBRARIES = ("tdjepa_ray", "torch", "builtins", "abc", "typing")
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
    return _digest("".join(digests)) if any(digests) else ""


@cache
def method_digest(name: str) -> str:
    """Of the modules that define a plug-in method. A built-in one is identified by the package's version."""
    if name in (*BUILT_IN, FINETUNE):
        return ""
    own = [each for each in method_class(name).__mro__ if each.__module__.partition(".")[0] not in _LIBRARIES]
    return _digest("".join(_source(inspect.getmodule(each)) for each in own))


def function_digest(function: Any) -> str:
    """Of its source, and of the constants and the functions of its module that it uses."""
    return _digest("\n".join(_described(function, set())))


def _described(value: Any, seen: set[Any]) -> Iterator[str]:
    if isinstance(value, partial):
        for each in (value.func, *value.args, *value.keywords.values()):
            yield from _described(each, seen)
    elif inspect.isfunction(value):
        if value not in seen:
            seen.add(value)
            yield _source(value)
            used = inspect.getclosurevars(value)
            for _, each in sorted({**used.globals, **used.nonlocals}.items()):
                if not inspect.isfunction(each) or each.__globals__ is value.__globals__:
                    yield from _described(each, seen)
            yield from _described(value.__defaults__, seen)
    else:
        with suppress(TypeError, ValueError):  # it is no plain data
            yield json.dumps(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)


def _source(code: Any) -> str:
    """Without comments and layout. Empty where Python has kept none."""
    text = ""
    with suppress(OSError, TypeError, SyntaxError):  # the line of a lambda may be no statement
        text = textwrap.dedent(inspect.getsource(code))
        text = ast.unparse(ast.parse(text))
    return text


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _environment(config: RunConfig) -> str | None:
    return config.env or config.data.source.domain


def _reward_digests(old: RunConfig, new: RunConfig) -> Changes:
    """A stored run may have none, and is then taken at its word."""
    return {
        f"the digest of the reward {name}": (digest, new.reward_digests.get(name, digest))
        for name, digest in old.reward_digests.items()
    }


def _differing(pairs: Changes) -> Changes:
    return {key: (old, new) for key, (old, new) in pairs.items() if old != new}
