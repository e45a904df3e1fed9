"""Each command's arguments."""

import dataclasses
from typing import Annotated

import typer
from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import tables
from tdjepa_ray.cli.data import data
from tdjepa_ray.cli.finetuning import finetune
from tdjepa_ray.cli.options import (
    Address,
    CheckpointEvery,
    Cpus,
    Env,
    EvalEvery,
    Gpus,
    Hold,
    Inference,
    Json,
    Learners,
    Limit,
    Memory,
    OwnMethod,
    Rate,
    Rewards,
    RunOut,
    Search,
    Settings,
    Steps,
    Tasks,
    settings_of,
)
from tdjepa_ray.cli.prompting import prompt, show_forecasts
from tdjepa_ray.cli.reporting import report
from tdjepa_ray.cli.sweeping import sweep

app = typer.Typer(
    help="Train one agent on reward-free transitions, then have it act for any reward.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.add_typer(data, name="data")


@app.command()
def quickstart(
    out: Annotated[str, Option(metavar="DIR", help="Gets data/ and run/.")] = "quickstart",
    seed: int = 0,
    settings: Settings = None,
    address: Address = None,
) -> None:
    """Collect cheetah data, train and evaluate: a few minutes on a CPU."""
    tables.show_training(tdj.quickstart(out, seed=seed, set=settings_of(settings), address=address))


@app.command()
def doctor(address: Address = None, as_json: Json = False) -> None:
    """Check versions, the GPU, rendering and Ray."""
    findings = tdj.doctor(address=address)
    tables.show_json([dataclasses.asdict(each) for each in findings]) if as_json else tables.show_findings(findings)
    raise typer.Exit(any(each.status == "broken" for each in findings))


@app.command()
def train(
    dataset: Annotated[str, Option("--data", metavar="DIR", help="The dataset.")],
    out: RunOut,
    method: Annotated[str | None, Option(help="td-jepa (default), one of docs/methods.md, or FILE.py:CLASS.")] = None,
    preset: Annotated[str | None, Option(help="small (CPU default), fast (GPU default) or paper.")] = None,
    pixels: Annotated[bool, Option("--pixels", help="Learn from frames. Default: if the data has no states.")] = False,
    tasks: Tasks = None,
    rewards: Rewards = None,
    env: Env = None,
    episodes: Annotated[int | None, Option(help="Train on the first N episodes. Default: all.")] = None,
    steps: Steps = None,
    eval_every: EvalEvery = None,
    checkpoint_every: CheckpointEvery = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    settings: Settings = None,
    memory: Memory = None,
    learners: Learners = 1,
    cpus: Cpus = None,
    gpus: Gpus = None,
    address: Address = None,
) -> None:
    """Train an agent on a dataset, evaluating it zero-shot as it learns."""
    result = tdj.train(
        dataset,
        out,
        method=method,
        preset=preset,
        pixels=pixels,
        tasks=tasks,
        rewards=rewards,
        env=env,
        episodes=episodes,
        steps=steps,
        eval_every=eval_every,
        checkpoint_every=checkpoint_every,
        seed=seed,
        set=settings_of(settings),
        memory=memory,
        learners=learners,
        cpus=cpus,
        gpus=gpus,
        address=address,
    )
    tables.show_training(result)


@app.command("eval")
def evaluate(
    run: Annotated[str, Argument(help="The run's folder.")],
    tasks: Tasks = None,
    rewards: Rewards = None,
    env: Env = None,
    checkpoint: Annotated[int | None, Option(metavar="STEP", help="Default: the latest.")] = None,
    episodes: Annotated[int | None, Option(help="Per task. Default: the run's.")] = None,
    video: Annotated[bool, Option("--video", help="Also record a video of each task.")] = False,
    seed: Annotated[int | None, Option(help="Default: the run's.")] = None,
    inference: Inference = None,
    search: Search = None,
    plan: Annotated[bool, Option("--plan", help="Also score planning in the model.")] = False,
    refine: Annotated[bool | None, Option(help="Also score the policy refined in the model.")] = None,
    goal: Annotated[str | None, Option(metavar="FILE", help="Forecast the policy for this observation.")] = None,
    hold: Hold = None,
    limit: Limit = None,
    rate: Rate = None,
    method: OwnMethod = None,
    as_json: Json = False,
    address: Address = None,
) -> None:
    """Score a checkpoint zero-shot in its simulator, or without one, forecast its policies in the model."""
    line = tdj.eval(
        run,
        tasks=tasks,
        rewards=rewards,
        env=env,
        checkpoint=checkpoint,
        episodes=episodes,
        video=video,
        seed=seed,
        inference=inference,
        search=search,
        plan=plan,
        refine=refine,
        goal=goal,
        hold=hold,
        limits=limit,
        rates=rate,
        method=method,
        address=address,
    )
    if as_json:
        tables.show_json(line)
    elif "forecasts" in line:
        show_forecasts(line)
    else:
        tables.show_evaluation(line)


app.command()(prompt)
app.command()(finetune)
app.command()(sweep)
app.command()(report)
