"""The keys of a sweep file. docs/sweeps.md says what each means."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from tdjepa_ray.sweeps.document import ByName, Many, Node, One, Section

MOST_TRIALS = 100_000
Layers = tuple[dict[str, Node], ...]


class Block(NamedTuple):
    """A `set` or a `grid`."""

    node: Node
    swept: bool


def blocks_of(*layers: dict[str, Node]) -> list[Block]:
    return [Block(keys[key], key == "grid") for keys in layers for key in ("set", "grid") if key in keys]


class Collect(Section):
    domain: One[str] | None = None
    episodes: One[PositiveInt] | None = None
    explorer: One[str] | None = None
    preset: One[str] | None = None
    seed: One[NonNegativeInt] | None = None
    pixels: One[bool] | None = None
    size: One[PositiveInt] | None = None
    walking_steps: One[PositiveInt] | None = None


class Halving(Section):
    grace_steps: One[PositiveInt] | None = None
    reduction: One[Annotated[int, Field(ge=2)]] | None = None


class Search(Section):
    space: Node | None = None
    samples: One[Annotated[int, Field(ge=1, le=MOST_TRIALS)]] | None = None
    seed: One[NonNegativeInt] = 0
    asha: Halving | None = None

    @field_validator("asha", mode="before")
    @classmethod
    def _switch(cls, node: Node) -> Node | None:
        if isinstance(node.value, str) and node.value:
            return node.holding({}) if node.to(bool) else None
        return node

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.space is None) != (self.samples is None):
            raise self.node.mistake("A random search needs both `space` and `samples`.")
        return self


class Finetune(Section):
    runs: Many[Node] = ()
    task: Node | None = None
    reward: Many[Node] = ()
    env: Many[Node] = ()
    mode: Node | None = None
    variant: Node | None = None
    seeds: Many[One[NonNegativeInt]] = ()
    set: Node | None = None
    grid: Node | None = None


class SweepPart(Section):
    """Lists that are crossed with each other. A file is one part, or has several in `sweeps`."""

    datasets: Many[Node] = ()
    data: Node | None = None
    collect: ByName[Collect] = Field(default_factory=dict)
    pixels: Many[One[bool]] = ()
    methods: Many[Node] = ()
    preset: Node | None = None
    seeds: Many[One[NonNegativeInt]] = ()
    set: Node | None = None
    grid: Node | None = None
    equal: Node | None = None
    tasks: Node | None = None
    rewards: Many[Node] = ()
    env: Many[Node] = ()
    search: Search | None = None
    finetune: Finetune | None = None
    sweeps: Node | None = None
    layers: Layers = Field((), exclude=True)  # that it was merged from. Their `set` and `grid` add up.


class Reserved(Section):
    cpus: One[PositiveInt] | None = None
    learners: One[PositiveInt] | None = None
    workers: One[PositiveInt] | None = None
    evaluators: One[PositiveInt] | None = None
    trials_per_learner: One[PositiveInt] | None = None
    concurrent: One[PositiveInt] | None = None
    gpus: One[NonNegativeInt] | None = None
    retries: One[NonNegativeInt] | None = None


class Wandb(Section):
    project: One[str] | None = None
    entity: One[str] | None = None
    group: One[str] | None = None
    mode: One[str] | None = None


class Mlflow(Section):
    tracking_uri: One[str] | None = None
    experiment_name: One[str] | None = None


class Header(Section):
    """The keys that hold for the whole sweep."""

    title: One[str] | None = None
    resources: Reserved | None = None
    wandb: Wandb | None = None
    mlflow: Mlflow | None = None
