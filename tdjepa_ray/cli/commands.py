"""Each command's arguments."""

import dataclasses
from typing import Annotated

import typer
from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.errors import UserError

app = typer.Typer(
    help="Train one agent on reward-free transitions, then have it act for any reward.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
data = typer.Typer(help="Make and inspect datasets.", no_args_is_help=True)
app.add_typer(data, name="data")

Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster. Default: RAY_ADDRESS, or start a private one.")
]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
DatasetOut = Annotated[str, Option(metavar="DIR", help="The dataset's folder. The same command continues it.")]
Tasks = Annotated[list[str] | None, Option("--task", metavar="NAME", help="May be repeated. Default: all.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting of docs/training.md. May be repeated.")
]


@app.command()
def quickstart(
    out: Annotated[str, Option(metavar="DIR", help="Gets data/ and run/.")] = "quickstart",
    seed: int = 0,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Collect cheetah data, train and evaluate: a few minutes on a CPU."""
    tables.show_training(tdj.quickstart(out, seed=seed, set=_pairs(settings), address=address))


@app.command()
def doctor(address: Address = None, as_json: Json = False) -> None:
    """Check versions, the GPU, rendering and Ray."""
    findings = tdj.doctor(address=address)
    tables.show_json([dataclasses.asdict(each) for each in findings]) if as_json else tables.show_findings(findings)
    raise typer.Exit(any(each.status == "broken" for each in findings))


@app.command()
def train(
    dataset: Annotated[str, Option("--data", metavar="DIR", help="The dataset.")],
    out: Annotated[str, Option(metavar="RUN", help="The run's folder. The same command continues it.")],
    method: Annotated[str | None, Option(help="td-jepa (default), or one of docs/methods.md.")] = None,
    preset: Annotated[str | None, Option(help="small (default) or paper.")] = None,
    tasks: Tasks = None,
    episodes: Annotated[int | None, Option(help="Train on the first N episodes. Default: all.")] = None,
    steps: Annotated[int | None, Option(help="Updates in all.")] = None,
    eval_every: Annotated[int | None, Option(help="Updates between evaluations; 0: never.")] = None,
    checkpoint_every: Annotated[int | None, Option(help="Updates between checkpoints.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    settings: Settings = None,
    cpus: Annotated[int | None, Option(help="The learner's threads. Default: half a node, up to 4.")] = None,
    gpus: Annotated[int | None, Option(help="0 or 1. Default: 1 if the cluster has a GPU.")] = None,
    address: Address = None,
) -> None:
    """Train an agent on a dataset, evaluating it zero-shot as it learns."""
    result = tdj.train(
        dataset,
        out,
        method=method,
        preset=preset,
        tasks=tasks,
        episodes=episodes,
        steps=steps,
        eval_every=eval_every,
        checkpoint_every=checkpoint_every,
        seed=seed,
        set=_pairs(settings),
        cpus=cpus,
        gpus=gpus,
        address=address,
    )
    tables.show_training(result)


@app.command("eval")
def evaluate(
    run: Annotated[str, Argument(help="The run's folder.")],
    tasks: Tasks = None,
    checkpoint: Annotated[int | None, Option(metavar="STEP", help="Default: the latest.")] = None,
    episodes: Annotated[int | None, Option(help="Per task. Default: the run's.")] = None,
    video: Annotated[bool, Option("--video", help="Also film one episode of each task.")] = False,
    seed: Annotated[int | None, Option(help="Default: the run's.")] = None,
    as_json: Json = False,
    address: Address = None,
) -> None:
    """Score a checkpoint zero-shot."""
    line = tdj.eval(run, tasks=tasks, checkpoint=checkpoint, episodes=episodes, video=video, seed=seed, address=address)
    tables.show_json(line) if as_json else tables.show_evaluation(line)


@data.command()
def collect(
    domain: Annotated[str, Argument(help="walker, cheetah, quadruped, pointmass, or one of OGBench's.")],
    episodes: Annotated[int, Option(help="How many.")],
    out: DatasetOut,
    explorer: Annotated[str, Option(help="noise: correlated random actions.")] = "noise",
    seed: int = 0,
    address: Address = None,
) -> None:
    """Collect reward-free episodes in a simulator."""
    tables.show_dataset(tdj.data.collect(domain, episodes, out, explorer=explorer, seed=seed, address=address))


@data.command("import")
def import_(
    path: Annotated[str, Argument(help="ExoRL's folder or zip, or an OGBench .npz file.")],
    out: DatasetOut,
    domain: Annotated[str | None, Option(help="Default: the one whose shapes the data has.")] = None,
    address: Address = None,
) -> None:
    """Convert published data into a dataset."""
    tables.show_dataset(tdj.data.import_(path, out, domain=domain, address=address))


@data.command()
def info(dataset: Annotated[str, Argument(metavar="DIR", help="The dataset.")], as_json: Json = False) -> None:
    """Show what a dataset holds."""
    facts = tdj.data.info(dataset)
    tables.show_json(facts) if as_json else tables.show_dataset(facts)


def _pairs(texts: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise UserError(f"--set {text} has no value. Write it as KEY=VALUE, such as --set discount=0.99.")
        pairs[key] = value
    return pairs
