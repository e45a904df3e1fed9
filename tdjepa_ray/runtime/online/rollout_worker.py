"""A rollout worker as a Ray actor."""

from typing import Any

import ray

from tdjepa_ray.compute.process import dedicate_process
from tdjepa_ray.domains import Domain
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runtime.cluster.placement import keep_to_own_gpu


@ray.remote
class RolloutWorker:
    # Not a constructor, since an error in one would look like the actor's death.
    def begin(self, run: RunConfig, domain: Domain, task: str | None, seed: int) -> None:
        dedicate_process(threads=1)
        keep_to_own_gpu()
        from tdjepa_ray.runtime.online.env_runner import Runner  # spares the driver RLlib's slow import

        self.runner = Runner(run, domain, task, seed)

    def collect(self, weights: tuple[int, bytes], steps: int) -> tuple[int, list[Any]]:
        """The step of the weights, and the fragments."""
        return weights[0], self.runner.collect(weights, steps)
