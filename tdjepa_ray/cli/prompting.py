"""`tdjepa prompt`."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.options import Inference, Json, Search
from tdjepa_ray.errors import UserError

Words = list[str] | None


def prompt(
    run: Annotated[str, Argument(help="The run's folder.")],
    task: Annotated[Words, Option(metavar="NAME", help="A task of the domain.")] = None,
    reward: Annotated[Words, Option(metavar="FILE.py:NAME|COLUMN", help="A reward of your own.")] = None,
    labels: Annotated[Words, Option(metavar="FILE", help="Observations, each with a reward.")] = None,
    goal: Annotated[Words, Option(metavar="FILE", help="One observation to reach.")] = None,
    demo: Annotated[Words, Option(metavar="FILE", help="The observations of a behaviour to imitate.")] = None,
    out: Annotated[str | None, Option(metavar="FILE.onnx", help="Export the policy. Default: only report.")] = None,
    env: Annotated[str | None, Option(metavar="ID", help="The Gymnasium environment that has the --task.")] = None,
    checkpoint: Annotated[int | None, Option(metavar="STEP", help="Default: the latest.")] = None,
    seed: Annotated[int | None, Option(help="Default: the run's.")] = None,
    inference: Inference = None,
    search: Search = None,
    as_json: Json = False,
) -> None:
    """Ask an agent for a policy, and export it to ONNX.

    Several prompts are added up, and each may end in a weight: --task run --goal pose.csv@0.5. An agent that is not
    zero-shot needs no prompt.
    """
    asked = {"task": task, "reward": reward, "labels": labels, "goal": goal, "demo": demo}
    mix = [_weighted(kind, word) for kind, words in asked.items() for word in words or ()]
    result = tdj.prompt(
        run, out=out, checkpoint=checkpoint, inference=inference, search=search, mix=mix or None, env=env, seed=seed
    )
    tables.show_json(result) if as_json else _show(result)


def _weighted(kind: str, word: str) -> dict[str, Any]:
    value, at, weight = word.rpartition("@")
    if not at or weight.strip("+-.,eE0123456789 "):  # then it is part of a name, as in frame@2x.png
        return {kind: word}
    try:
        return {kind: value, "weight": float(weight)}
    except ValueError:
        raise UserError(f"In --{kind} {word}, the weight {weight!r} is no number. Write it as {value}@0.5.") from None


def _show(result: Mapping[str, Any]) -> None:
    facts: dict[str, str | None] = {"Step": f"{result['step']:,}"}
    for number, fit in enumerate(result["prompts"], 1):
        label = "Prompt" if len(result["prompts"]) == 1 else f"Prompt {number}"
        weight = f" × {fit['weight']:g}" * (fit["weight"] != 1)
        rewarded = f"{fit['rewarded']:,} of {fit['samples']:,} samples rewarded"
        facts[label] = f"{fit['prompt']}{weight}: held-out R² {fit['r_squared']:.2f}, {rewarded}"
    if search := result.get("search"):
        scores = f"{search['zero_shot']:.3g} zero-shot, {search['searched']:.3g} after {search['searched_episodes']}"
        facts["Score"] = f"{scores} episodes of search"
    if "out" in result:
        facts["Policy"] = f"{result['out']} (within {result['onnx_difference']:.0e} of torch in onnxruntime)"
    tables.show_facts(facts)
