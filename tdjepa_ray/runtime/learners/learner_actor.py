"""The learner as a Ray actor."""

import importlib
import os
import socket

import psutil
import pyarrow as pa
import ray
import torch

from tdjepa_ray.compute.process import dedicate_process, release_memory
from tdjepa_ray.datasets.manifest import Statistics
from tdjepa_ray.datasets.rows import from_table
from tdjepa_ray.errors import UserError
from tdjepa_ray.networks import team
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runtime.cluster.ray_internals import container_memory
from tdjepa_ray.runtime.data.reading import LABEL, PLACE
from tdjepa_ray.training.learner import Learner, Report
from tdjepa_ray.training.replay.layout import Layout, MemoryBudget
from tdjepa_ray.training.replay.recent import Piece


class LearnerActor:
    """An actor of its own, or one slot of a shared one."""

    learner: Learner

    # Not a constructor, since an error in one would look like the actor's death.
    def prepare(self, threads: int, gpus: float, shares_node: bool) -> MemoryBudget:
        """Forget the last run. One that `shares_node` with other learners counts only on its part of the memory."""
        if gpus and not torch.cuda.is_available():
            raise UserError(
                f"The cluster has a GPU, but torch {torch.__version__} cannot use it. "
                "Install a CUDA build of torch that suits the driver, or train with --gpus 0."
            )
        dedicate_process(threads, learns=True)
        if self.__dict__.pop("learner", None) is not None:
            release_memory()
        self.device = "cuda" if gpus else "cpu"
        (host, installed), gpu = container_memory(), None
        if shares_node:
            own = ray.get_runtime_context().get_node_id()
            [node] = [each["Resources"] for each in ray.nodes() if each["NodeID"] == own]
            host = min(host, int(installed * (gpus / node["GPU"] if gpus else threads / node["CPU"])))
        if gpus:
            free, total = torch.cuda.mem_get_info()
            gpu = min(free, int(total * gpus)) if shares_node else free
        return MemoryBudget(host, gpu)

    def ping(self) -> None:
        """Fails only if the actor is dead."""

    def host_rendezvous(self, size: int) -> tuple[str, int]:
        """Where the learners find each other. torch's own socket would listen on every address of the machine."""
        address = ray.util.get_node_ip_address()
        listener = socket.create_server((address, 0))
        port = listener.getsockname()[1]
        self._store = torch.distributed.TCPStore(
            address, port, size, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return address, port

    def join(self, rendezvous: tuple[str, int], rank: int, size: int) -> None:
        own = ray.util.get_node_ip_address()
        for interface, addresses in psutil.net_if_addrs().items():
            if any(each.address == own for each in addresses):  # Gloo would go by the host's name
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        store = torch.distributed.TCPStore(*rendezvous, size) if rank else self._store
        team.join(store, rank, size, gpu=self.device == "cuda")

    def build(self, config: RunConfig, layout: Layout, observations: Statistics | None) -> None:
        importlib.import_module("torch._dynamo")  # which torch's optimisers need: now, while the data is being read
        self.learner = Learner(config, layout, observations, self.device)

    def fill(self, table: pa.Table) -> None:
        seen = "pixels" if self.learner.settings.pixels else "observation"
        names = {seen: "observation", "action": "action", "terminated": "terminated"}
        names |= {LABEL: "reward"} if LABEL in table.column_names else {}
        columns = {names[name]: values for name, values in from_table(table.select(list(names))).items()}
        self.learner.fill(table[PLACE].to_numpy(), columns)

    def add(self, pieces: list[Piece]) -> None:
        self.learner.add(pieces)

    def start(self, checkpoint: dict[str, bytes] | None, initial: bytes | None) -> Report:
        return self.learner.start(checkpoint, initial)

    def advance(self, until: int | None) -> Report:
        return self.learner.advance(until=until)

    def checkpoint(self) -> dict[str, bytes]:
        return self.learner.checkpoint()

    def acting_weights(self) -> tuple[int, bytes]:
        return self.learner.step, self.learner.acting_weights()
