"""A YAML file whose every value knows its line. Values stay text until a model says what they must be."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Self

import pydantic
import yaml

from tdjepa_ray.config.text import encoding_of
from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.storage import Location

_MOST_BYTES, _MOST_VALUES, _MOST_DEPTH = 2**20, 100_000, 32


class Located(UserError):
    """Its message already names the line."""


class Node:
    def __init__(self, value: str | list[Node] | dict[str, Node], file: Location, line: int) -> None:
        self.value, self.file, self.line = value, file, line

    def holding(self, value: str | dict[str, Node]) -> Node:
        """Another value, for which this line answers."""
        return Node(value, self.file, self.line)

    def mistake(self, message: str) -> Located:
        return Located(f"{self.file}, line {self.line}: {message}")

    @contextmanager
    def blamed(self, settings: Mapping[str, Node] | None = None) -> Iterator[None]:
        """A mistake gets this line, or the line of one of the `settings` that its message names."""
        try:
            yield
        except Located:
            raise
        except UserError as error:
            forms, given = (r"\b{}=", r"--{}\b", r"(?<![\w/-]){}(?![\w/-])"), (settings or {}).items()
            named = (node for form in forms for key, node in given if re.search(form.format(key), str(error)))
            raise next(named, self).mistake(str(error)) from None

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

    def path(self, text: str | None = None) -> Location:
        """The place that it names, relative to its own file."""
        with self.blamed():
            return relative_to(self.file.parent, self.text if text is None else text)

    def to(self, kind: type) -> Any:
        return _converted(self, pydantic.TypeAdapter(kind).validate_python)


def _converted(node: Node, validate: Callable[[str], Any]) -> Any:
    try:
        return validate(node.text)
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "it should")
        hint = " Put a list in square brackets." * ("," in node.text)
        raise node.mistake(f"{node.text!r} is not valid: {reason}.{hint}") from None


type One[T] = Annotated[T, pydantic.WrapValidator(_converted)]
type Many[T] = Annotated[tuple[T, ...], pydantic.BeforeValidator(Node.each)]
type ByName[T] = Annotated[dict[str, T], pydantic.BeforeValidator(lambda node: node.entries())]


class Section(pydantic.BaseModel):
    """Keys with values. A field of the type `Node` is checked later, once the data or the method is known."""

    model_config = pydantic.ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    node: Node = pydantic.Field(exclude=True)

    @classmethod
    def known_keys(cls) -> list[str]:
        return [key for key, field in cls.model_fields.items() if not field.exclude]

    @classmethod
    def of(cls, node: Node) -> Self:
        try:
            return cls.model_validate(node)
        except pydantic.ValidationError as error:  # every validator raises a `Located`, which pydantic wraps
            raise error.errors()[0]["ctx"]["error"] from None

    @property
    def given(self) -> dict[str, Any]:
        """The keys that the file sets, in its order."""
        return {key: getattr(self, key) for key in self.node.entries()}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _entries(cls, node: Node) -> dict[str, Node]:
        return node.entries(cls.known_keys()) | {"node": node}


def relative_to(folder: Location, path: str) -> Location:
    path = path.replace("\\", "/")
    if "://" in path or path.startswith(("/", "~")):
        return Location.of(path)
    if folder.is_local:
        return Location.of(posixpath.join(folder.path, path))
    for name in posixpath.normpath(path).split("/"):
        folder = folder.parent if name == ".." else folder / name
    return folder


def parse(file: Location) -> Node:
    if not file.exists() or file.is_folder():
        raise UserError(f"{file} is not a file. Name a sweep file, such as tune_configs/demo.yaml.")
    if file.size() > _MOST_BYTES:
        raise UserError(f"{file} is larger than {_MOST_BYTES:,} bytes, which no sweep file needs.")
    content, budget = file.read(), iter(range(_MOST_VALUES))

    def convert(node: yaml.Node, line: int, depth: int) -> Node:
        if depth > _MOST_DEPTH or next(budget, None) is None:
            raise Node("", file, line + 1).mistake(f"The file nests too deeply, or has over {_MOST_VALUES:,} values.")
        if isinstance(node, yaml.ScalarNode):
            return Node(node.value.strip(), file, line + 1)
        if isinstance(node, yaml.SequenceNode):
            return Node([convert(item, item.start_mark.line, depth + 1) for item in node.value], file, line + 1)
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in node.value:
            text, entry = convert(key, line, depth + 1).text, convert(value, key.start_mark.line, depth + 1)
            if text == "<<":
                merged |= {name: each for part in reversed(entry.each()) for name, each in part.entries().items()}
            elif own.setdefault(text, entry) is not entry:
                raise entry.mistake(f"{text!r} is given twice. Keep one.")
        return Node(merged | own, file, line + 1)

    try:
        root = yaml.compose(content.decode(encoding_of(content)), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Node("", file, line).mistake(f"This is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, UnicodeError) as error:
        raise UserError(f"{file} is not YAML in UTF-8, UTF-16 or Windows-1252: {str(error).splitlines()[0]}.") from None
    return convert(root, root.start_mark.line, 0) if root else Node("", file, 1)
