"""Datasets that have been read, kept in the object store for the next trial of a sweep."""

import hashlib

import numpy as np
import ray

from tdjepa_ray.runtime.data.reading import DatasetReader

_SHARE = 0.5  # of the object store. The latest dataset stays whatever its size, and Ray spills what does not fit.


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=1)
class DatasetCache:
    """It owns the tables, so they outlive the trial that asked first. Ray copies each to a node once."""

    def __init__(self) -> None:
        self._tables: dict[tuple[object, ...], list[tuple[ray.ObjectRef, int]]] = {}
        self._bytes: dict[tuple[object, ...], int] = {}

    def read(self, reader: DatasetReader, spans: np.ndarray, label: str) -> list[tuple[ray.ObjectRef, int]]:
        """`label` tells the reader's labeller from others."""
        key = (reader.dataset.manifest.content_hash, *reader.columns, label, hashlib.sha256(spans.tobytes()).digest())
        tables = self._tables[key] = self._tables.pop(key, []) or list(reader.read(spans))
        self._bytes[key] = reader.row_bytes * sum(count for _, count in tables)
        capacity = _SHARE * ray.cluster_resources().get("object_store_memory", 0)
        while len(self._tables) > 1 and sum(self._bytes[held] for held in self._tables) > capacity:
            del self._tables[next(iter(self._tables))]
        return tables

    def clear(self) -> None:
        """After a failure: a dead node may have taken tables with it."""
        self._tables.clear()
