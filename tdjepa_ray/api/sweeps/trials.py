"""Crossing a sweep file's lists into trials."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import NonNegativeInt

from tdjepa_ray import domains
from tdjepa_ray.api.configuring import situation_of
from tdjepa_ray.api.sweeps.spec import Spec, rewards_apart, scored_apart
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.methods import FINETUNE, method_class, method_name, own
from tdjepa_ray.policy.prompting.rewards import Reward
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runs.sweep import Trial
from tdjepa_ray.storage import Location
from tdjepa_ray.sweeps.document import Node
from tdjepa_ray.sweeps.file import SweepFile, SweepPart, relative_to
from tdjepa_ray.sweeps.grids import MOST_TRIALS, GridPoint, Scope, asha_of, method_called, points
from tdjepa_ray.sweeps.inputs import Input, Inputs, name_of

_NO_ENV: Sequence[Node | None] = [None]
_FINETUNE_KEYS = ("runs", "task", "reward", "env", "mode", "variant", "seeds", "set", "grid")


class Names(NamedTuple):
    """Those of all parts, since a key that they share may speak of any."""

    datasets: set[str]
    methods: dict[Node, str]


def expand(file: SweepFile, inputs: Inputs) -> list[Spec]:
    """Zero-shot trials come first, dataset by dataset, so that few datasets are in use at once."""
    specs: dict[str, Spec] = {}
    names = Names(_dataset_names(file), _methods(file))
    crossed = itertools.chain.from_iterable(_specs(part, inputs, names) for part in file.parts)
    found = list(itertools.islice(crossed, MOST_TRIALS + 1))
    if len(found) > MOST_TRIALS:
        raise found[-1].node.mistake(f"A sweep has at most {MOST_TRIALS:,} trials. Split it.")
    for spec in scored_apart(rewards_apart(found)):
        if specs.setdefault(spec.name, spec).point.values != spec.point.values:
            raise spec.node.mistake("This repeats a trial with other steps or intervals. Put those in a `grid`.")
    order = list(inputs.all)
    return sorted(specs.values(), key=lambda spec: (spec.finetunes, order.index(spec.data.name), spec.pixels))


def listed(specs: list[Spec]) -> list[Trial]:
    """Each with the settings that differ within its comparison group."""
    groups = defaultdict(list)
    for spec in specs:
        groups[spec.comparison_group].append(spec)
    shown: dict[str, dict[str, Any]] = {}
    for group in groups.values():
        given = dict.fromkeys(key for spec in group for key in spec.point.values)
        keys = [key for key in given if len({repr(spec.point.resolved[key]) for spec in group}) > 1]
        keys = list(dict.fromkeys([*("mode", "variant") * group[0].finetunes, *keys]))
        presets = len({spec.preset for spec in group}) > 1
        for spec in group:
            shown[spec.name] = {key: spec.point.resolved[key] for key in keys}
            shown[spec.name] |= {"preset": spec.preset} if presets else {}
        repeats = Counter((repr(shown[spec.name]), spec.seed) for spec in group)
        for spec in group if max(repeats.values()) > 1 else ():
            shown[spec.name] |= {"start": spec.start.name} if spec.start else {"given": ", ".join(spec.point.values)}
    methods = own.shown_names({spec.method for spec in specs})
    return [
        Trial(
            name=spec.name,
            dataset=f"{spec.data.name} ({spec.apart})" if spec.apart else spec.data.name,
            pixels=spec.pixels,
            method=methods[spec.method],
            task=spec.task,
            finetunes=spec.finetunes,
            point=shown[spec.name],
            seed=spec.seed,
            steps=spec.point.resolved["steps"],
        )
        for spec in specs
    ]


def _specs(part: SweepPart, inputs: Inputs, names: Names) -> Iterator[Spec]:
    node = part.get("finetune")
    tuning, datasets = node.entries(_FINETUNE_KEYS) if node else {}, inputs.of(part)
    if not (datasets or "runs" in tuning):
        raise part.node.mistake("There are no `datasets`. Name their folders, or `collect` some.")
    starts = []
    for spec in _zero_shot(part, datasets, names):
        starts.append(spec)
        yield spec
    if node:
        folder = part.folder_of("finetune")
        runs = [_of_run(each, folder, inputs) for each in tuning["runs"].each()] if "runs" in tuning else []
        best = {spec.comparison_group: spec for spec in starts if spec.task is None}
        envs = tuning["env"].each() if "env" in tuning else part.each("env")
        for start, env in itertools.product(runs or best.values(), envs or _NO_ENV):
            yield from _finetuning(part, node, start, env, names._replace(datasets=names.datasets | set(inputs.all)))


def _zero_shot(part: SweepPart, datasets: list[Input], names: Names) -> Iterator[Spec]:
    methods = {}
    for each in part.each("methods") or [Node("td-jepa", part.node.place)]:
        methods[names.methods.get(each, each.text)] = each
        if FINETUNE in methods:
            raise each.mistake("Fine-tuning has a key of its own. Use `finetune:`.")
    known = {key: None for method in methods for key in method_class(method).settings_class.model_fields}
    blocks = [(layer.keys[key], key == "grid") for layer in part.layers for key in ("set", "grid") if key in layer.keys]
    preset_node = part.get("preset") or Node("small", part.node.place)
    with preset_node.blamed():
        preset = Situation(preset_node.text.lower()).preset
    seeds = _seeds(part.get("seeds")) or [0]
    rewards = tuple(_reward(each, part.folder_of("rewards")) for each in part.each("rewards"))
    like = _equal_to(part.get("equal"), list(methods), names)
    envs, search = part.each("env") or _NO_ENV, part.get("search")
    for data, env, (method, node) in itertools.product(datasets, envs, methods.items()):
        only_frames = bool(data.dataset and "observation" not in data.dataset.manifest.columns)
        for pixels in [each.to(bool) for each in part.each("pixels")] or [only_frames]:
            scope = Scope(method, (method, data.name), names.datasets, known, names.methods.values())
            scope = scope if method_class(method).needs_reward else scope._replace(like=like)
            with (part.get("equal") or node).blamed():
                grid = points(blocks, search, scope, situation_of(preset, data.domain, pixels))
            tasks = _tasks(part.get("tasks"), data, env, scope)
            groups = [(tasks, rewards)]
            if method_class(method).needs_reward:
                groups = _one_by_one(tasks or (() if rewards else _all_tasks(data, env)), rewards, node)
            common = (env.text if env else None, asha_of(search), node)
            for point, (named, functions), seed in itertools.product(grid, groups, seeds):
                yield Spec(
                    data, pixels, method, preset, point, seed, named, functions, *common, records_video=seed == seeds[0]
                )


def _finetuning(part: SweepPart, node: Node, start: Spec, env: Node | None, names: Names) -> Iterator[Spec]:
    keys = node.entries()
    blocks = [(Node({key: keys[key]}, node.place), True) for key in ("mode", "variant") if key in keys]
    blocks += [(keys[key], key == "grid") for key in ("set", "grid") if key in keys]
    fields = method_class(FINETUNE).settings_class.model_fields
    scope = Scope(FINETUNE, (start.method, start.data.name), names.datasets, fields, names.methods.values())
    grid = points(blocks, None, scope, situation_of(start.preset, start.data.domain, start.pixels))
    rewards = (
        tuple(_reward(each, part.folder_of("finetune")) for each in keys["reward"].each()) if "reward" in keys else ()
    )
    tasks = _tasks(keys.get("task"), start.data, env, scope)
    if "task" in keys and not (tasks or rewards):
        return  # the tasks are given by dataset, and none for this one
    seeds = _seeds(keys.get("seeds") or part.get("seeds")) or [start.seed]
    for point, (named, given), seed in itertools.product(grid, _one_by_one(tasks, rewards, node), seeds):
        asked: dict[str, Any] = {
            "point": point,
            "seed": seed,
            "tasks": named,
            "rewards": given,
            "env": env and env.text,
        }
        yield replace(start, **asked, asha=None, node=node, records_video=seed == seeds[0], finetunes=True)


def _of_run(node: Node, folder: Location, inputs: Inputs) -> Spec:
    with node.blamed():
        run = Run.open(relative_to(folder, node.text))
        config, data = run.config, inputs.named(Location.of(run.config.data.location), node)
    point, seed = GridPoint({}, frozenset(), config.settings), config.settings["seed"]
    return Spec(
        data, config.pixels, config.method, config.preset, point, seed, (), (), None, None, node, True, start=run
    )


def _one_by_one(
    tasks: tuple[str, ...], rewards: tuple[Reward, ...], node: Node
) -> list[tuple[tuple[str, ...], tuple[Reward, ...]]]:
    if not (tasks or rewards):
        raise node.mistake("These trials each learn one task. Name the tasks or the rewards.")
    return [*(((task,), ()) for task in tasks), *(((), (reward,)) for reward in rewards)]


def _seeds(node: Node | None) -> list[int]:
    return list(dict.fromkeys(each.to(NonNegativeInt) for each in node.each())) if node else []


def _equal_to(node: Node | None, listed: list[str], names: Names) -> str | None:
    """`true` stands for the first zero-shot method."""
    if node is None or node.text.lower() in ("false", "no"):
        return None
    if node.text.lower() in ("true", "yes"):
        return next((method for method in listed if not method_class(method).needs_reward), None)
    with node.blamed():
        return method_called(node.text, [*listed, *names.methods.values()])


def _methods(file: SweepFile) -> dict[Node, str]:
    methods = {}
    folders = {each: part.folder_of("methods") for part in file.parts for each in part.each("methods")}
    for each, folder in folders.items():
        with each.blamed():
            methods[each] = method_name(_beside(folder, each.text))
    return methods


def _dataset_names(file: SweepFile) -> set[str]:
    keys = [layer.keys for part in file.parts for layer in part.layers]
    listed = [each.text for layer in keys if "datasets" in layer for each in layer["datasets"].each()]
    collected = [name for layer in keys if "collect" in layer for name in layer["collect"].entries()]
    return {name_of(path) for path in (*listed, *collected)}


def _domain(data: Input, env: Node | None) -> domains.Domain | None:
    with (env or data.node).blamed():
        return domains.domain(env.text) if env else domains.DOMAINS.get(data.domain or "")


def _all_tasks(data: Input, env: Node | None) -> tuple[str, ...]:
    domain = _domain(data, env)
    return domain.tasks if domain else ()


def _tasks(node: Node | None, data: Input, env: Node | None, scope: Scope) -> tuple[str, ...]:
    """One list for all datasets, or one for each."""
    if node and isinstance(node.value, dict):
        by_name = Node({name_of(key): each for key, each in node.value.items()}, node.place)
        node = by_name.entries(sorted(scope.datasets)).get(data.name)
    domain, tasks = _domain(data, env), []
    for each in node.each() if node else ():
        with each.blamed():
            tasks.append(domain.task(each.text) if domain else each.text)
    return tuple(dict.fromkeys(tasks))


def _reward(node: Node, folder: Location) -> Reward:
    with node.blamed():
        return Reward.of(_beside(folder, node.text))


def _beside(folder: Location, text: str) -> str:
    """In FILE.py:NAME, the file is relative to the sweep file's `folder`."""
    file, colon, name = text.rpartition(":")
    return f"{relative_to(folder, file)}:{name}" if colon and file.endswith(".py") else text
