"""The options that several commands share."""

from typing import Annotated

from typer import Option

from tdjepa_ray.errors import UserError

Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster. Default: RAY_ADDRESS, or start a private one.")
]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
DatasetOut = Annotated[str, Option(metavar="DIR", help="The dataset's folder. The same command continues it.")]
Tasks = Annotated[list[str] | None, Option("--task", metavar="NAME", help="May be repeated. Default: all.")]
Rewards = Annotated[
    list[str] | None,
    Option("--reward", metavar="FILE.py:NAME|COLUMN", help="A task of your own. May be repeated."),
]
Env = Annotated[str | None, Option(metavar="ID", help="Act in this Gymnasium environment, as ID or MODULE:ID.")]
OwnMethod = Annotated[str | None, Option(metavar="FILE.py:CLASS", help="Your own method, if RUN was trained with one.")]
Inference = Annotated[str | None, Option(metavar="paper|weighted", help="How z is fitted. Default: the run's way.")]
Search = Annotated[int | None, Option(metavar="N", help="Improve each task's z in N episodes, such as 50.")]
Hold = Annotated[
    list[str] | None, Option(metavar="NAME[=VALUE]", help="Keep this observation at a set-point. May be repeated.")
]
Limit = Annotated[list[str] | None, Option(metavar="'NAME<=VALUE'", help="Bound an observation; also >=.")]
Rate = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="The most that an action changes in a step.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting of docs/training.md. May be repeated.")
]
RunOut = Annotated[str, Option(metavar="RUN", help="The run's folder. The same command continues it.")]
Steps = Annotated[int | None, Option(help="Updates in all.")]
EvalEvery = Annotated[int | None, Option(help="Updates between evaluations; 0: never.")]
CheckpointEvery = Annotated[int | None, Option(help="Updates between checkpoints.")]
Memory = Annotated[str | None, Option(metavar="SIZE", help="The most that the data may take, such as 8GB.")]
Learners = Annotated[int, Option(help="Learners that share each batch, each with a shard of the data.")]
Cpus = Annotated[int | None, Option(help="A learner's threads. Default: half a node, up to 4.")]
Gpus = Annotated[int | None, Option(help="For each learner, 0 or 1. Default: 1 if the cluster has a GPU.")]


def pairs(option: str, texts: list[str] | None, example: str) -> dict[str, str]:
    """The KEY=VALUE words given to a repeated option."""
    found = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise UserError(f"{option} {text} has no value. Write it as KEY=VALUE, such as {option} {example}.")
        found[key] = value
    return found


def settings_of(texts: list[str] | None) -> dict[str, str]:
    return pairs("--set", texts, "discount=0.99")
