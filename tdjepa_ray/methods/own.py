"""A method from the user's own file, or given as a class.

Its key is its class's name and a digest of its code, so an edit makes another method. A process knows one only once
the user has named it there, or has sent it there: a run's files never choose code to run.
"""

import ast
import inspect
import linecache
import pickle
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tdjepa_ray.digests import class_digest, own_classes
from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.storage import Location

if TYPE_CHECKING:
    from tdjepa_ray.methods.agent import Agent

SOURCE_FILE = "method.py"  # in a run's folder
KNOWN: dict[str, OwnMethod] = {}  # by key
_MODULE = "<method file>"
_BASES = "ZeroShotAgent, SuccessorFeatures or a built-in method"


@dataclass(frozen=True)
class OwnMethod:
    """Unpickling one makes it known, so it reaches workers that cannot see its file."""

    key: str
    agent: type[Agent]
    source: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.key, self._packed, self.source)

    @cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        with ExitStack() as stack:
            for name in {each.__module__ for each in _classes(self.agent)} & sys.modules.keys():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            return cloudpickle.dumps(self.agent)


def names_file(text: str) -> bool:
    return text.strip().endswith(".py") or text.rpartition(":")[0].endswith(".py")


def from_file(text: str) -> OwnMethod:
    """`text` is FILE.py:CLASS."""
    from tdjepa_ray.methods.agent import Agent

    place, _, name = text.strip().rpartition(":")
    if not place.endswith(".py"):
        raise UserError(f"The method {text} names no class. Write it as {text}:CLASS.")
    if not (file := Location.of(place)).exists() or file.is_folder():
        raise UserError(f"{file} does not exist. Name a method as FILE.py:CLASS.")
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    try:
        with blamed(f"Running {file}", [str(file)]), redirect_stdout(sys.stderr):
            source = decode_source(file.read())
            linecache.cache[str(file)] = (len(source), None, source.splitlines(keepends=True), str(file))
            module.__file__ = str(file)
            exec(compile(source, str(file), "exec"), vars(module))
        found = {key: each for key, each in vars(module).items() if isinstance(each, type) and issubclass(each, Agent)}
        if name not in vars(module):
            raise unknown(f"class of {file}", name, [key for key in found if found[key].__module__ == _MODULE])
        return from_class(vars(module)[name], source)
    finally:
        del sys.modules[_MODULE]  # so that its classes are pickled whole


def from_class(agent: Any, whole_file: str = "") -> OwnMethod:
    from tdjepa_ray.methods.agent import Agent

    if not (isinstance(agent, type) and issubclass(agent, Agent)):
        raise UserError(f"{getattr(agent, '__name__', agent)!r} is no method. Give a subclass of {_BASES}.")
    sources = {each: _needed_source(each) for each in _classes(agent)}
    key = f"{agent.__name__}@{class_digest(sources)}"
    KNOWN[key] = OwnMethod(key, agent, whole_file or sources.get(agent, ""))
    return KNOWN[key]


def short_name(key: str) -> str:
    return key.partition("@")[0]


def shown_names(keys: Collection[str]) -> dict[str, str]:
    """A digest is shown only where two methods have one name."""
    names = [short_name(key) for key in set(keys)]
    return {key: short_name(key) if names.count(short_name(key)) == 1 else key for key in keys}


def files_of(agent: type[Agent]) -> set[str]:
    """Those that hold the user's part of a method."""
    functions = [inspect.unwrap(each) for owner in _classes(agent) for each in vars(owner).values()]
    return {each.__code__.co_filename for each in functions if inspect.isfunction(each)}


@contextmanager
def blamed(doing: str, files: Collection[str]) -> Iterator[None]:
    """Any error becomes one line, which names the last line of `files` that led to it."""
    try:
        yield
    except Exception as error:
        frames = [*traceback.extract_tb(error.__traceback__), *(getattr(error, "real_stack", None) or ())]
        own = [frame for frame in frames if frame.filename in files]
        place = f" at {own[-1].filename}, line {own[-1].lineno}, `{own[-1].line}`" if own else ""
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        raise UserError(f"{doing} failed{place}: {kind}{cause}.") from error


def _received(key: str, packed: bytes, source: str) -> OwnMethod:
    if key not in KNOWN:
        KNOWN[key] = OwnMethod(key, pickle.loads(packed), source)
    return KNOWN[key]


def _classes(agent: type[Agent]) -> list[type]:
    return [*own_classes(agent), *own_classes(getattr(agent, "settings_class", object))]


def _needed_source(owner: type) -> str:
    """The statements of its module that a class depends on. The rest of a script, such as its training, is left out."""
    try:
        text = inspect.getsource(sys.modules[owner.__module__])
    except KeyError, OSError, TypeError:  # as in a notebook, where only functions keep their source
        return ""
    statements, needed, kept = ast.parse(text).body, {owner.__qualname__.partition(".")[0], "*"}, set()
    while more := {each for each in statements if each not in kept and needed & set(_assigned(each))}:
        kept |= more
        needed |= {node.id for each in more for node in ast.walk(each) if isinstance(node, ast.Name)}
    lines = text.splitlines()
    firsts = {each: min(node.lineno for node in [each, *getattr(each, "decorator_list", ())]) for each in kept}
    return "".join("\n".join(lines[firsts[each] - 1 : each.end_lineno]) + "\n" for each in statements if each in kept)


def _assigned(node: ast.AST) -> Iterator[str]:
    """The module's names that a statement binds or changes."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.alias():
            yield node.asname or node.name.partition(".")[0]
        case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            yield from (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _assigned(child)
