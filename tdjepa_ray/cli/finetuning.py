"""`tdjepa finetune`."""

from typing import Annotated

from typer import Argument, Option

import tdjepa_ray as tdj
from tdjepa_ray.cli import options, tables

_VARIANTS = "full (default), frozen-encoder, frozen-trunk, encoder-only, frozen-encoder-only or scratch."


def finetune(
    run: Annotated[str, Argument(help="The zero-shot run to start from.")],
    out: options.RunOut,
    task: Annotated[str | None, Option(metavar="NAME", help="A task of the domain.")] = None,
    reward: Annotated[str | None, Option(metavar="FILE.py:NAME|COLUMN", help="Or a task of your own.")] = None,
    env: options.Env = None,
    mode: Annotated[str | None, Option(help="offline (default), or online with rollout workers.")] = None,
    variant: Annotated[str | None, Option(help=_VARIANTS)] = None,
    dataset: Annotated[str | None, Option("--data", metavar="DIR", help="Default: the data of RUN.")] = None,
    force: Annotated[bool, Option("--force", help="Take --data that seems to be of another system.")] = False,
    checkpoint: Annotated[int | None, Option(metavar="STEP", help="Of RUN. Default: the latest.")] = None,
    method: options.OwnMethod = None,
    steps: options.Steps = None,
    eval_every: options.EvalEvery = None,
    checkpoint_every: options.CheckpointEvery = None,
    seed: Annotated[int | None, Option(help="Default: that of RUN.")] = None,
    settings: options.Settings = None,
    memory: options.Memory = None,
    workers: Annotated[int | None, Option(help="Rollout workers, when online. Default: 1.")] = None,
    learners: options.Learners = 1,
    cpus: options.Cpus = None,
    gpus: options.Gpus = None,
    address: options.Address = None,
) -> None:
    """Adapt a zero-shot agent to one task, offline or online."""
    result = tdj.finetune(
        run,
        out,
        task=task,
        reward=reward,
        env=env,
        mode=mode,
        variant=variant,
        data=dataset,
        force=force,
        method=method,
        checkpoint=checkpoint,
        steps=steps,
        eval_every=eval_every,
        checkpoint_every=checkpoint_every,
        seed=seed,
        set=options.settings_of(settings),
        memory=memory,
        workers=workers,
        learners=learners,
        cpus=cpus,
        gpus=gpus,
        address=address,
    )
    tables.show_training(result)
