"""The Ray Data pipeline that reads a dataset for a learner."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tdjepa_ray.datasets.dataset import Dataset, arrivals
from tdjepa_ray.datasets.rows import Rows, to_table
from tdjepa_ray.runtime.data.pipelines import Blocks, blocks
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

        Each row has its number `ROW`, its `PLACE`, and with a labeller its `LABEL`. The tasks reserve no CPU, since
        Ray Data hangs if actors hold them all.
        """
        starts = self.dataset.first_rows
        first, last = (np.searchsorted(starts, rows, side="right") - 1 for rows in (spans[:, 0], spans[:, 1] - 1))
        shards = np.unique(np.concatenate([np.arange(*span) for span in zip(first, last + 1, strict=True)]))
        name = f"load-{self.dataset.folder.name}"
        return blocks(name, lambda k: self._shard(shards[k], spans), len(shards), 0, most=tasks, nodes=self.nodes)

    @waiting_out_outages()
    def _rows(self, index: int) -> Rows:
        return self.dataset.read(index)

    def _shard(self, index: int, spans: np.ndarray) -> Iterator[pa.Table]:
        rows, first = self._rows(index), self.dataset.first_rows[index]
        start, stop = spans[:, :2].clip(first, first + len(rows["step"])).T
        span = np.repeat(np.arange(len(spans)), stop - start)
        numbers = np.arange(len(span)) + (stop - np.cumsum(stop - start))[span]
        chosen = numbers - first
        found = {name: rows[name][chosen] for name in self.columns}
        found |= {ROW: numbers, PLACE: numbers + (spans[:, 2] - spans[:, 0])[span]}
        if self.label:
            arrived = arrivals(rows)
            if rows["step"][0]:  # a long episode goes on from the shard before
                arrived["action"][0] = self._rows(index - 1)["action"][-1]
            moved = rows["step"][chosen] > 0
            found[LABEL] = np.zeros(len(chosen))
            found[LABEL][moved] = self.label({name: values[chosen[moved]] for name, values in arrived.items()})
        yield to_table(found)
