"""The learner as a Ray actor."""

import pyarrow as pa
import ray
import torch
from ray._private.utils import estimate_available_memory

from tdjepa_ray.datasets.manifest import Statistics
from tdjepa_ray.datasets.rows import from_table
from tdjepa_ray.errors import UserError
from tdjepa_ray.networks.process import dedicate_process
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runtime.reading import LABEL, PLACE
from tdjepa_ray.training.layout import Layout, Room
from tdjepa_ray.training.learner import Learner, Report


@ray.remote
class LearnerActor:
    # Not a constructor, since an error in one would look like the actor's death.
    def prepare(self, threads: int, gpu: bool) -> Room:
        if gpu and not torch.cuda.is_available():
            raise UserError(
                f"The cluster has a GPU, but torch {torch.__version__} cannot use it. "
                "Install a CUDA build of torch that suits the driver, or train with --gpus 0."
            )
        dedicate_process(threads)
        self.device = "cuda" if gpu else "cpu"
        # Unlike psutil, Ray heeds a container's limit.
        return Room(int(estimate_available_memory()), torch.cuda.mem_get_info()[0] if gpu else None)

    def build(self, config: RunConfig, layout: Layout, observations: Statistics | None) -> None:
        self.learner = Learner(config, layout, observations, self.device)

    def fill(self, table: pa.Table) -> None:
        seen = "pixels" if self.learner.settings.pixels else "observation"
        names = {seen: "observation", "action": "action", "terminated": "terminated"}
        names |= {LABEL: "reward"} if LABEL in table.column_names else {}
        columns = {names[name]: values for name, values in from_table(table.select(list(names))).items()}
        self.learner.fill(table[PLACE].to_numpy(), columns)

    def start(self, checkpoint: dict[str, bytes] | None) -> Report:
        return self.learner.start(checkpoint)

    def advance(self) -> Report:
        return self.learner.advance()

    def checkpoint(self) -> dict[str, bytes]:
        return self.learner.checkpoint()
