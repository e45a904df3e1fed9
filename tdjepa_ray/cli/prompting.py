"""`tdjepa prompt`."""

import logging
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import forecasts, tables
from tdjepa_ray.cli.options import Hold, Inference, Json, Limit, OwnMethod, Rate, Search
from tdjepa_ray.errors import Refused, UserError

logger = logging.getLogger(__name__)
Words = list[str] | None


def prompt(
    run: Annotated[str, Argument(help="The run's folder.")],
    task: Annotated[Words, Option(metavar="NAME", help="A task of the domain.")] = None,
    reward: Annotated[Words, Option(metavar="FILE.py:NAME|COLUMN", help="A reward of your own.")] = None,
    labels: Annotated[Words, Option(metavar="FILE", help="Observations, each with a reward.")] = None,
    goal: Annotated[Words, Option(metavar="FILE", help="One observation to reach.")] = None,
    demo: Annotated[Words, Option(metavar="FILE", help="The observations of a behaviour to imitate.")] = None,
    hold: Hold = None,
    limit: Limit = None,
    rate: Rate = None,
    refine: Annotated[bool | None, Option(help="Improve it in the model. Default: if there is no simulator.")] = None,
    force: Annotated[bool, Option("--force", help="Export a policy that is forecast to do harm.")] = False,
    out: Annotated[str | None, Option(metavar="FILE.onnx", help="Export the policy. Default: only report.")] = None,
    env: Annotated[str | None, Option(metavar="ID", help="The Gymnasium environment that has the --task.")] = None,
    checkpoint: Annotated[int | None, Option(metavar="STEP", help="Default: the latest.")] = None,
    seed: Annotated[int | None, Option(help="Default: the run's.")] = None,
    inference: Inference = None,
    search: Search = None,
    method: OwnMethod = None,
    as_json: Json = False,
) -> None:
    """Ask an agent for a policy, forecast what it will do, and export it to ONNX.

    Several prompts are added up, and each may end in a weight: --task run --goal pose.csv@0.5. An agent that is not
    zero-shot needs no prompt.
    """
    asked = {"task": task, "reward": reward, "labels": labels, "goal": goal, "demo": demo}
    mix = [_weighted(kind, word) for kind, words in asked.items() for word in words or ()]
    wanted = {
        "mix": mix or None,
        "hold": hold,
        "limits": limit,
        "rates": rate,
        "refine": refine,
        "env": env,
        "seed": seed,
    }
    show = tables.show_json if as_json else _show
    try:
        result = tdj.prompt(
            run,
            out=out,
            force=force,
            checkpoint=checkpoint,
            inference=inference,
            search=search,
            method=method,
            **wanted,
        )
    except Refused as refusal:
        show(refusal.result)
        raise
    show(result)
    _warn(result["warnings"])


def show_forecasts(line: Mapping[str, Any]) -> None:
    """What `tdjepa eval` gives without a simulator."""
    if line["prediction"]:
        forecasts.show_accuracy(line["prediction"])
    for name, each in line["forecasts"].items():
        tables.show_facts({"Prompt": name, "Policy": forecasts.describe(each["policy"])})
        forecasts.show_forecast(each["forecast"])
        _warn(each["warnings"])


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        logger.warning("Do not deploy this policy. %s", warning)


def _weighted(kind: str, word: str) -> dict[str, Any]:
    value, at, weight = word.rpartition("@")
    if not at or weight.strip("+-.,eE0123456789 "):  # then it is part of a name, as in frame@2x.png
        return {kind: word}
    try:
        return {kind: value, "weight": float(weight)}
    except ValueError:
        raise UserError(f"In --{kind} {word}, the weight {weight!r} is no number. Write it as {value}@0.5.") from None


def _show(result: Mapping[str, Any]) -> None:
    if result["forecast"]:
        forecasts.show_forecast(result["forecast"])
    parts = [fit["prompt"] + f" × {fit['weight']:g}" * (fit["weight"] != 1) for fit in result["prompts"]]
    facts = {"Step": f"{result['step']:,}", "Prompt": ", ".join(parts), "Holds": ", ".join(result["held"])}
    facts["Policy"] = forecasts.describe(result["policy"])
    if search := result.get("search"):
        scores = f"{search['zero_shot']:.3g} zero-shot, {search['searched']:.3g} after {search['searched_episodes']}"
        facts["Score"] = f"{scores} episodes of search"
    if "out" in result:
        facts["File"] = f"{result['out']} (within {result['onnx_difference']:.0e} of torch in onnxruntime)"
        facts["Memory"] = f"{result['memory']} numbers: start from zeros, and feed next_memory back" * bool(
            result["memory"]
        )
        facts["Picture"] = result["picture"]
    tables.show_facts(facts)
