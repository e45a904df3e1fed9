"""RLlib's offline Parquet: a row for each transition, or a row for each fragment of an episode, packed with msgpack."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.formats.arrays import array_part, in_memory
from tdjepa_ray.importing.formats.tables import open_parquet, parquet_parts
from tdjepa_ray.importing.log import Log, Parts
from tdjepa_ray.storage import Location

_PACKED = "BCJNG"  # how an LZ4 frame begins in base64. RLlib puts a pickle in it.
_PICKLED = object()
_Fragment = dict[str, Any]  # the state of a `SingleAgentEpisode`


def rllib_log(files: Sequence[Location], root: Location) -> Log | None:
    """None, if RLlib did not write these files."""
    with open_parquet(files[0]) as parquet:
        schema = parquet.schema_arrow
        if schema.names == ["item"] and pa.types.is_binary(schema.types[0]):
            last_seen = {fragment["id_"]: k for k, (_, fragment) in enumerate(_fragments(files, decode=False))}
            return Log("rllib", str(root), partial(_episodes, files, last_seen), episodic=True, exact=True)
        if not {"eps_id", "obs", "actions", "new_obs"} <= set(schema.names):
            return None
        texts = [name for name in ("obs", "actions") if schema.field(name).type in (pa.string(), pa.large_string())]
        first = next(parquet.iter_batches(1, columns=texts, use_threads=False), None)
    for name in texts:
        if first and str(first[name][0]).startswith(_PACKED):
            raise UserError(
                f"In {files[0]}, {name} is pickled, and unpickling could run code. Record it again with "
                "config.offline_data(output_compress_columns=[]), or with output_write_episodes=True."
            )
    return Log("rllib", str(root), partial(parquet_parts, files, root), exact=True)


def _fragments(files: Sequence[Location], decode: bool = True) -> Iterator[tuple[str, _Fragment]]:
    for file in files:
        with open_parquet(file) as parquet:
            cells = (cell for batch in parquet.iter_batches(8, use_threads=False) for cell in batch[0].to_pylist())
            for row, cell in enumerate(cells):
                where = f"the episode in row {row} of {file}"
                with _blaming(where):
                    fragment = msgpack.unpackb(cell, object_hook=_array if decode else None, strict_map_key=False)
                    fragment["id_"], fragment["t_started"] = str(fragment["id_"]), int(fragment["t_started"])
                yield where, fragment


def _array(packed: dict[Any, Any]) -> Any:
    """msgpack-numpy's arrays. Its own decoder would unpickle those of objects, which are only marked here."""
    if b"nd" not in packed:
        return packed
    if packed.get(b"kind"):
        return _PICKLED
    values = np.frombuffer(packed[b"data"], packed[b"type"])
    return values.reshape(packed[b"shape"]) if packed[b"nd"] else values[0]


def _episodes(files: Sequence[Location], last_seen: dict[str, int]) -> Parts:
    """In the order in which they begin. Fragments of several are interleaved, and RLlib may write one many times."""
    waiting: dict[str, dict[int, tuple[str, _Fragment]]] = {}
    for number, (where, fragment) in enumerate(_fragments(files)):
        waiting.setdefault(fragment["id_"], {})[fragment["t_started"]] = where, fragment
        while waiting and last_seen.get(oldest := next(iter(waiting)), 0) <= number:
            fragments = waiting.pop(oldest)
            run: list[_Fragment] = []
            for start in sorted(fragments):
                where, fragment = fragments[start]
                run.append(fragment)
                with _blaming(where):
                    if fragment["t"] in fragments and fragment["t"] > start:
                        continue
                    arrays = in_memory(_joined(run, where))
                # RLlib drops fragments when it has more than a file's worth. What follows is an episode of its own.
                yield array_part(arrays, where)
                run = []


def _joined(run: list[_Fragment], where: str) -> dict[str, Any]:
    columns = {"obs": _values(run[0]["observations"], where)[:1]}
    for fragment in run:
        columns["obs"] += _values(fragment["observations"], where)[1:]
        buffers = {name: fragment[name] for name in ("actions", "rewards")} | (fragment["extra_model_outputs"] or {})
        for name, buffer in buffers.items():
            columns.setdefault(name, []).extend(_values(buffer, where) if buffer else [])
    last = np.arange(len(columns["actions"])) == len(columns["actions"]) - 1
    return columns | {"terminateds": last & run[-1]["is_terminated"], "truncateds": last & run[-1]["is_truncated"]}


def _values(buffer: dict[str, Any], where: str) -> list[Any]:
    """Without the steps before the fragment, which RLlib keeps to look back on."""
    values = [_PICKLED] if buffer["data"] is _PICKLED else _rows(buffer["data"])[buffer["lookback"] :]
    if any(value is _PICKLED for value in values):
        raise UserError(f"In {where}, arrays are pickled, and unpickling could run code. Record arrays of numbers.")
    return values


def _rows(data: Any) -> list[Any]:
    if isinstance(data, dict):
        return [dict(zip(data, row, strict=True)) for row in zip(*map(_rows, data.values()), strict=True)]
    return list(data)


@contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
        raise UserError(f"Cannot read {where} as RLlib's msgpack ({error!r:.80}). Record it again.") from None
