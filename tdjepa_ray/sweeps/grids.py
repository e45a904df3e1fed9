"""The settings of each grid point, from a part's `set`, `grid` and `search`."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.config.shared import SHARED
from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.methods import BUILT_IN, method_class, own, spelled
from tdjepa_ray.sweeps.document import Node
from tdjepa_ray.sweeps.inputs import name_of
from tdjepa_ray.sweeps.schema import MOST_TRIALS, Block, Search

_DISTRIBUTIONS = ("uniform", "loguniform", "randint", "choice")
_OWN_KEYS = {"seed": "seeds", "pixels": "pixels"}


class Scope(NamedTuple):
    """Whose settings are asked for."""

    method: str  # whose settings they are
    names: Collection[str]  # the method and the dataset that they are for
    datasets: Collection[str]  # all that the part knows
    known: Collection[str]  # the settings of all of the part's methods
    methods: Collection[str]  # all that the file lists
    like: str | None = None  # the method whose shared settings these take


class GridPoint(NamedTuple):
    values: dict[str, Any]  # those that were given or taken for `equal`, converted
    swept: frozenset[str]
    resolved: dict[str, Any]  # without the defaults that follow from the data
    given: dict[str, Node]
    like: str | None = None  # as in its scope


def points(blocks: Sequence[Block], search: Search | None, scope: Scope, situation: Situation) -> list[GridPoint]:
    """What is said for a method or a dataset wins."""
    found = sorted((each for node, swept in blocks for each in _entries(node, swept, scope, 0)), key=lambda e: e[0])
    axes = {key: (node, swept) for _, key, node, swept in found}
    lists = {key: node.each() if swept else [_single(key, node)] for key, (node, swept) in axes.items()}
    samples = _samples(search, scope)
    count = len(samples)
    for key, values in lists.items():
        if (count := count * len(values)) > MOST_TRIALS:
            raise axes[key][0].mistake(f"The grid has over {MOST_TRIALS:,} points. Use a random `search`.")
    swept = frozenset(key for key, (_, swept) in axes.items() if swept).union(*samples)
    crossed = itertools.product(itertools.product(*lists.values()), samples)
    return [_point(dict(zip(lists, nodes, strict=True)) | more, swept, scope, situation) for nodes, more in crossed]


def _entries(node: Node, swept: bool, scope: Scope, depth: float) -> Iterator[tuple[float, str, Node, bool]]:
    for written, value in node.entries().items():
        key = written.lower().replace("-", "_")
        if key in _OWN_KEYS:
            raise value.mistake(f"{key} has a key of its own. Use `{_OWN_KEYS[key]}:` at the top.")
        if key in scope.known:
            if key in method_class(scope.method).settings_class.model_fields:
                yield depth, key, value, swept
            continue
        name = name_of(written) if name_of(written) in scope.datasets else _method_or_none(written, scope)
        if name is None:
            scopes = (
                [*BUILT_IN, *map(own.short_name, scope.methods), *scope.datasets]
                if isinstance(value.value, dict)
                else []
            )
            raise value.mistake(str(unknown("setting", written, [*scopes, *scope.known])))
        if name in scope.names:
            fields = method_class(scope.method).settings_class.model_fields
            yield from _entries(
                value, swept, scope._replace(known=fields) if name == scope.method else scope, depth + 1
            )
        elif name == scope.like:
            theirs = scope._replace(method=name, known=method_class(name).settings_class.model_fields)
            shared = SHARED & method_class(scope.method).settings_class.model_fields.keys()
            yield from (entry for entry in _entries(value, swept, theirs, depth + 0.5) if entry[1] in shared)


def method_called(name: str, listed: Sequence[str]) -> str:
    """A method of the user's own goes by its class's name."""
    found = (key for key in listed if key in own.KNOWN and own.short_name(key) == name.rpartition(":")[2])
    return next(found, "") or spelled(name)


def _method_or_none(name: str, scope: Scope) -> str | None:
    try:
        return method_called(name, [scope.method, *scope.methods])
    except UserError:
        return None


def _single(key: str, node: Node) -> Node:
    if isinstance(node.value, list):
        raise node.mistake(f"{key} has a list under `set`. Move it to `grid`.")
    return node


def _point(given: dict[str, Node], swept: frozenset[str], scope: Scope, situation: Situation) -> GridPoint:
    texts = {key: node.text for key, node in given.items()}
    with [*given.values()][-1].blamed(given) if given else nullcontext():
        resolved = _resolved(scope.method, situation, texts)
    if taken := taken_from(scope.like, scope.method, situation, texts):
        resolved = _resolved(scope.method, situation, texts | taken)
    return GridPoint({key: resolved[key] for key in (*given, *taken)}, swept, resolved, given, scope.like)


def taken_from(like: str | None, method: str, situation: Situation, given: dict[str, Any]) -> dict[str, Any]:
    """The shared settings of `like` that `method` lacks. So a trial which was equal already keeps its name."""
    if like is None or like == method:
        return {}
    ours = _resolved(method, situation, given)
    shared = sorted(SHARED & ours.keys() & method_class(like).settings_class.model_fields.keys())
    theirs = _resolved(like, situation, {key: given[key] for key in shared if key in given})
    taken = {key: theirs[key] for key in shared if key not in given and theirs[key] != ours[key]}
    # A default may follow another setting, as decay_steps does steps.
    ours = _resolved(method, situation, given | taken)
    return taken | {key: theirs[key] for key in shared if key not in given and theirs[key] != ours[key]}


def _resolved(method: str, situation: Situation, given: dict[str, Any]) -> dict[str, Any]:
    return method_class(method).resolve(situation, given).model_dump(mode="json")


def _samples(search: Search | None, scope: Scope) -> list[dict[str, Node]]:
    """Each draw depends on its number and its setting alone, so more samples only add trials."""
    if not (search and search.space and search.samples):
        return [{}]

    from tdjepa_ray.runtime.tune.searching import sample  # which loads Ray

    samples: list[dict[str, Node]] = [{} for _ in range(search.samples)]
    for _, key, node, _ in sorted(_entries(search.space, True, scope, 0), key=lambda entry: entry[0]):
        if len(entries := node.entries(_DISTRIBUTIONS)) != 1:
            raise node.mistake(f"Give {key} one of {', '.join(_DISTRIBUTIONS)}, as in `{{uniform: [0.9, 0.99]}}`.")
        [(kind, arguments)] = entries.items()
        values = [each.to({"choice": str, "randint": int}.get(kind, float)) for each in arguments.each()]
        if kind != "choice" and not (
            len(values) == 2 and values[0] < values[1] and (kind != "loguniform" or values[0] > 0)
        ):
            raise arguments.mistake(
                f"{kind} takes [low, high], where low is less{', and positive' * (kind == 'loguniform')}."
            )
        for number, drawn in enumerate(samples):
            drawn[key] = arguments.holding(sample(kind, values, (search.seed, key, number)))
    return samples
