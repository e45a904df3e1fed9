"""Crossing a sweep file's lists into trials."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tdjepa_ray import domains
from tdjepa_ray.api.configuring import situation_of
from tdjepa_ray.api.sweeps.spec import Spec, rewards_apart, scored_apart
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.jobs import Asha
from tdjepa_ray.methods import FINETUNE, method_class, method_name, own
from tdjepa_ray.policy.prompting.rewards import Reward
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runs.sweep import Trial
from tdjepa_ray.storage import Location
from tdjepa_ray.sweeps.document import Node
from tdjepa_ray.sweeps.file import SweepFile
from tdjepa_ray.sweeps.grids import GridPoint, Scope, method_called, points
from tdjepa_ray.sweeps.inputs import Input, Inputs, name_of
from tdjepa_ray.sweeps.schema import MOST_TRIALS, Block, Finetune, SweepPart, blocks_of

_NO_ENV: Sequence[Node | None] = [None]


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
    tuning, datasets = part.finetune, inputs.of(part)
    if not (datasets or (tuning and tuning.runs)):
        raise part.node.mistake("There are no `datasets`. Name their folders, or `collect` some.")
    best = {}
    for spec in _zero_shot(part, datasets, names):
        if spec.task is None:
            best[spec.comparison_group] = spec
        yield spec
    if tuning:
        runs = [_of_run(each, inputs) for each in tuning.runs]
        for start, env in itertools.product(runs or best.values(), tuning.env or part.env or _NO_ENV):
            yield from _finetuning(part, tuning, start, env, names._replace(datasets=names.datasets | set(inputs.all)))


def _zero_shot(part: SweepPart, datasets: list[Input], names: Names) -> Iterator[Spec]:
    methods = {names.methods[each]: each for each in part.methods} or {"td-jepa": part.node}
    if FINETUNE in methods:
        raise methods[FINETUNE].mistake("Fine-tuning has a key of its own. Use `finetune:`.")
    known = {key: None for method in methods for key in method_class(method).settings_class.model_fields}
    with (part.preset or part.node).blamed():
        preset = Situation(part.preset.text.lower() if part.preset else "small").preset
    seeds, rewards = list(dict.fromkeys(part.seeds or [0])), _rewards(part.rewards)
    like = _equal_to(part.equal, list(methods), names)
    asha = Asha(**part.search.asha.given) if part.search and part.search.asha else None
    for data, env, (method, node) in itertools.product(datasets, part.env or _NO_ENV, methods.items()):
        only_frames = bool(data.dataset and "observation" not in data.dataset.manifest.columns)
        for pixels in part.pixels or [only_frames]:
            scope = Scope(method, (method, data.name), names.datasets, known, names.methods.values())
            scope = scope if method_class(method).needs_reward else scope._replace(like=like)
            with (part.equal or node).blamed():
                grid = points(blocks_of(*part.layers), part.search, scope, situation_of(preset, data.domain, pixels))
            tasks = _tasks(part.tasks, data, env, scope)
            groups = [(tasks, rewards)]
            if method_class(method).needs_reward:
                groups = _one_by_one(tasks or (() if rewards else _all_tasks(data, env)), rewards, node)
            common = (env.text if env else None, asha, node, part.node.entries())
            for point, (named, functions), seed in itertools.product(grid, groups, seeds):
                yield Spec(
                    data, pixels, method, preset, point, seed, named, functions, *common, records_video=seed == seeds[0]
                )


def _finetuning(part: SweepPart, tuning: Finetune, start: Spec, env: Node | None, names: Names) -> Iterator[Spec]:
    node, keys = tuning.node, tuning.node.entries()
    blocks = [Block(node.holding({key: keys[key]}), swept=True) for key in ("mode", "variant") if key in keys]
    fields = method_class(FINETUNE).settings_class.model_fields
    scope = Scope(FINETUNE, (start.method, start.data.name), names.datasets, fields, names.methods.values())
    grid = points(blocks + blocks_of(keys), None, scope, situation_of(start.preset, start.data.domain, start.pixels))
    tasks, rewards = _tasks(tuning.task, start.data, env, scope), _rewards(tuning.reward)
    if tuning.task and not (tasks or rewards):
        return  # the tasks are given by dataset, and none for this one
    seeds = list(dict.fromkeys(tuning.seeds or part.seeds or [start.seed]))
    start = replace(start, env=env.text if env else None, asha=None, node=node, keys=keys, finetunes=True)
    for point, (named, given), seed in itertools.product(grid, _one_by_one(tasks, rewards, node), seeds):
        yield replace(start, point=point, seed=seed, tasks=named, rewards=given, records_video=seed == seeds[0])


def _of_run(node: Node, inputs: Inputs) -> Spec:
    with node.blamed():
        run = Run.open(node.path())
        config, data = run.config, inputs.named(Location.of(run.config.data.location), node)
    point, seed = GridPoint({}, frozenset(), config.settings, {}), config.settings["seed"]
    return Spec(
        data, config.pixels, config.method, config.preset, point, seed, (), (), None, None, node, {}, True, start=run
    )


def _one_by_one(
    tasks: tuple[str, ...], rewards: tuple[Reward, ...], node: Node
) -> list[tuple[tuple[str, ...], tuple[Reward, ...]]]:
    if not (tasks or rewards):
        raise node.mistake("These trials each learn one task. Name the tasks or the rewards.")
    return [*(((task,), ()) for task in tasks), *(((), (reward,)) for reward in rewards)]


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
    for each in dict.fromkeys(each for part in file.parts for each in part.methods):
        with each.blamed():
            methods[each] = method_name(_code(each))
    return methods


def _dataset_names(file: SweepFile) -> set[str]:
    """Also those that a later layer replaces, since an included file still has settings for them."""
    layers = [layer for part in file.parts for layer in part.layers]
    listed = [each.text for layer in layers if "datasets" in layer for each in layer["datasets"].each()]
    collected = [name for layer in layers if "collect" in layer for name in layer["collect"].entries()]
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
        by_name = node.holding({name_of(key): each for key, each in node.value.items()})
        node = by_name.entries(sorted(scope.datasets)).get(data.name)
    domain, tasks = _domain(data, env), []
    for each in node.each() if node else ():
        with each.blamed():
            tasks.append(domain.task(each.text) if domain else each.text)
    return tuple(dict.fromkeys(tasks))


def _rewards(nodes: Sequence[Node]) -> tuple[Reward, ...]:
    rewards = []
    for node in nodes:
        with node.blamed():
            rewards.append(Reward.of(_code(node)))
    return tuple(rewards)


def _code(node: Node) -> str:
    """In FILE.py:NAME, the file is relative to the sweep file."""
    file, colon, name = node.text.rpartition(":")
    return f"{node.path(file)}:{name}" if colon and file.endswith(".py") else node.text
