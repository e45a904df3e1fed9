"""A dataset as a Ray Data source: one read task for each Parquet file, which checks it and keeps what is asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import Datasource, ReadTask, TaskPoolStrategy, read_datasource
from ray.data.block import BlockMetadata

from tdjepa_ray.datasets.dataset import Dataset, arrivals
from tdjepa_ray.datasets.rows import Rows, to_table
from tdjepa_ray.runtime.cluster.placement import cluster_cpus
from tdjepa_ray.runtime.data.streaming import Blocks, quiet, stream
from tdjepa_ray.storage.outages import waiting_out_outages

# Further columns of what is read, with names that no dataset has.
ROW, PLACE, LABEL = "tdjepa.row", "tdjepa.place", "tdjepa.label"


@dataclass(frozen=True)
class DatasetReader:
    dataset: Dataset
    columns: Sequence[str]
    label: Callable[[Rows], np.ndarray] | None = None
    nodes: dict[str, str] | None = None  # a label selector for those that see the dataset

    @property
    def row_bytes(self) -> int:
        """About that many, in the tables."""
        columns = [self.dataset.manifest.columns[name] for name in self.columns]
        return sum(math.prod(each.shape) * {"uint8": 1, "float32": 4}.get(each.dtype, 8) for each in columns)

    def read(self, spans: np.ndarray, tasks: int | None = None) -> Blocks:
        """Checked tables, in any order, of `spans` [n, 3]: rows from and before, and the place of the first.

        Each row has its number `ROW`, its `PLACE`, and with a labeller its `LABEL`.
        """
        source = ShardsDatasource(self, spans)
        with quiet():
            tables = read_datasource(
                source,
                num_cpus=0,  # Ray Data hangs if actors hold them all
                compute=TaskPoolStrategy(size=min(tasks or cluster_cpus(), len(source.tasks))),  # or Ray warns
                override_num_blocks=len(source.tasks),
                label_selector=self.nodes,
            )
        return stream(f"load-{self.dataset.folder.name}", tables)

    @waiting_out_outages()
    def read_shard(self, index: int, spans: np.ndarray) -> pa.Table:
        """The `spans` lie within it. Its digest covers every column, so those not asked for go only after the check."""
        rows, first = self.dataset.read(index), self.dataset.first_rows[index]
        start, stop, place = spans.T
        span = np.repeat(np.arange(len(spans)), stop - start)
        numbers = np.arange(len(span)) + (stop - np.cumsum(stop - start))[span]
        # One span is a view of the file's Arrow buffers, so that nothing is copied.
        chosen = slice(start[0] - first, stop[0] - first) if len(spans) == 1 else numbers - first
        found = {name: rows[name][chosen] for name in self.columns}
        found |= {ROW: numbers, PLACE: numbers + (place - start)[span]}
        if self.label:
            arrived = arrivals(rows)
            if rows["step"][0]:  # a long episode goes on from the shard before
                arrived["action"][0] = self.dataset.read(index - 1)["action"][-1]
            moved = rows["step"][chosen] > 0
            found[LABEL] = np.zeros(len(numbers))
            found[LABEL][moved] = self.label({name: values[numbers[moved] - first] for name, values in arrived.items()})
        return to_table(found)


class ShardsDatasource(Datasource):
    """`read_parquet` would check no digest, and start actors to read footers whose facts the manifest already has."""

    def __init__(self, reader: DatasetReader, spans: np.ndarray) -> None:
        super().__init__()
        dataset, shared = reader.dataset, ray.put(reader)  # or every task would carry a copy of the manifest
        self.tasks: list[ReadTask] = []
        for index, (shard, first) in enumerate(zip(dataset.manifest.shards, dataset.first_rows, strict=True)):
            start, stop = spans[:, :2].clip(first, first + shard.rows).T
            if rows := int(np.sum(stop - start)):
                within = np.column_stack([start, stop, spans[:, 2] + start - spans[:, 0]])[start < stop]
                file = str(dataset.folder / shard.file)
                facts = BlockMetadata(rows, rows * reader.row_bytes, exec_stats=None, input_files=(file,))
                self.tasks.append(ReadTask(_read_function(shared, index, within), facts))

    def estimate_inmemory_data_size(self) -> int:
        return sum(task.metadata.size_bytes or 0 for task in self.tasks)

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ReadTask]:
        return self.tasks


def _read_function(reader: ray.ObjectRef, index: int, spans: np.ndarray) -> Callable[[], list[pa.Table]]:
    return lambda: [ray.get(reader).read_shard(index, spans)]
