"""Digests of the user's code, which neither comments nor layout change."""

import ast
import hashlib
import inspect
import json
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

_LIBRARIES = ("tdjepa_ray", "torch", "pydantic", "builtins", "abc", "typing")
_INCIDENTAL = ("__module__", "__firstlineno__", "__slotnames__")


def function_digest(function: Any) -> str:
    """Of its source, and of the constants and the functions of its module that it uses."""
    return digest("\n".join(_described(function, set())))


def own_classes(kind: type) -> list[type]:
    """It and its bases, as far as they are the user's."""
    return [each for each in kind.__mro__ if each.__module__.partition(".")[0] not in _LIBRARIES]


def class_digest(sources: dict[type, str]) -> str:
    """Of these classes' sources, and of the values that they hold or use, which a function that made them may set."""
    parts = []
    for kind, text in sources.items():
        parts.append(ast.unparse(ast.parse(text)))
        for name, value in vars(kind).items():
            if not name.startswith(("__pydantic", "__annot", "_abc")) and name not in _INCIDENTAL:
                parts += _described(getattr(value, "__func__", value), set())
        parts += [repr(field.default) for field in getattr(kind, "model_fields", {}).values()]
    return digest("\n".join(parts))


def _described(value: Any, seen: set[Any]) -> Iterator[str]:
    if isinstance(value, partial):
        for each in (value.func, *value.args, *value.keywords.values()):
            yield from _described(each, seen)
    elif inspect.isfunction(value):
        if value not in seen:
            seen.add(value)
            yield source_of(value)
            used = inspect.getclosurevars(value)
            for _, each in sorted({**used.globals, **used.nonlocals}.items()):
                if not inspect.isfunction(each) or each.__globals__ is value.__globals__:
                    yield from _described(each, seen)
            yield from _described(value.__defaults__, seen)
    else:
        with suppress(TypeError, ValueError):  # it is no plain data
            yield json.dumps(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)


def source_of(code: Any) -> str:
    """Without comments and layout. Empty where Python has kept none."""
    text = ""
    with suppress(OSError, TypeError, SyntaxError):  # the line of a lambda may be no statement
        text = textwrap.dedent(inspect.getsource(code))
        text = ast.unparse(ast.parse(text))
    return text


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
