"""A YAML file whose every value knows its line. Values stay text until their reader says what they must be."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pydantic
import yaml

from tdjepa_ray.config.text import encoding_of
from tdjepa_ray.errors import UserError, unknown

_MOST_BYTES, _MOST_VALUES, _MOST_DEPTH = 2**20, 100_000, 32


class Located(UserError):
    """Its message already names the line."""


@dataclass(frozen=True, eq=False)
class Node:
    value: str | list[Node] | dict[str, Node]
    place: str  # the file and the line

    def mistake(self, message: str) -> Located:
        return Located(f"{self.place}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Located:
            raise
        except UserError as error:
            raise self.mistake(str(error)) from None

    def entries(self, known: Iterable[str] | None = None) -> dict[str, Node]:
        if self.value == "":
            return {}
        if not isinstance(self.value, dict):
            raise self.mistake("This must be keys with values, such as `{steps: 4000}`. Mind the space after a colon.")
        for key, node in self.value.items():
            if known is not None and key not in known:
                raise node.mistake(str(unknown("key", key, known)))
        return self.value

    def each(self) -> list[Node]:
        """A single value counts as a list of one."""
        if self.value in ("", []):
            raise self.mistake("This is empty. Give a value, or leave the line out.")
        return self.value if isinstance(self.value, list) else [self]

    @property
    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.mistake("This must be a single value.")
        return self.value

    def to(self, kind: Any) -> Any:
        try:
            return pydantic.TypeAdapter(kind).validate_python(self.text)
        except pydantic.ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it should")
            hint = " Put a list in square brackets." * ("," in self.text)
            raise self.mistake(f"{self.text!r} is not valid: {reason}.{hint}") from None


def parse(content: bytes, name: str) -> Node:
    if len(content) > _MOST_BYTES:
        raise UserError(f"{name} is larger than {_MOST_BYTES:,} bytes, which no sweep file needs.")
    budget = iter(range(_MOST_VALUES))

    def convert(node: yaml.Node, line: int, depth: int) -> Node:
        place = f"{name}, line {line + 1}"
        if depth > _MOST_DEPTH or next(budget, None) is None:
            raise Located(f"{place}: The file nests too deeply, or has over {_MOST_VALUES:,} values.")
        if isinstance(node, yaml.ScalarNode):
            return Node(node.value.strip(), place)
        if isinstance(node, yaml.SequenceNode):
            return Node([convert(item, item.start_mark.line, depth + 1) for item in node.value], place)
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in node.value:
            text, entry = convert(key, line, depth + 1).text, convert(value, key.start_mark.line, depth + 1)
            if text == "<<":
                merged |= {name: each for part in reversed(entry.each()) for name, each in part.entries().items()}
            elif own.setdefault(text, entry) is not entry:
                raise entry.mistake(f"{text!r} is given twice. Keep one.")
        return Node(merged | own, place)

    try:
        root = yaml.compose(content.decode(encoding_of(content)), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Located(f"{name}, line {line}: This is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, UnicodeError) as error:
        raise UserError(f"{name} is not YAML in UTF-8, UTF-16 or Windows-1252: {str(error).splitlines()[0]}.") from None
    return convert(root, root.start_mark.line, 0) if root else Node("", f"{name}, line 1")
