"""The run's JSON-lines logs, and the TensorBoard events that mirror them."""

import json
import struct
import time
from collections.abc import Iterable, Mapping
from typing import Any

from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location

Line = dict[str, Any]


class JsonLines:
    """One JSON object a line, in the order of their `step`."""

    def __init__(self, file: Location) -> None:
        self.file = file

    def read(self) -> list[Line]:
        text = self.file.read().decode("utf-8-sig", errors="replace") if self.file.exists() else ""
        *whole, rest = text.split("\n")
        lines = []
        for number, line in enumerate([*whole, rest], start=1):
            try:
                lines += [json.loads(line)] if line.strip() else []
            except json.JSONDecodeError:
                if number <= len(whole):  # a crash can cut only the last line short
                    raise UserError(f"Line {number} of {self.file} is not JSON. Mend or delete that line.") from None
        return lines


class AppendOnlyFile:
    """A file that is only added to. An object store cannot append, so there `flush` writes it whole."""

    def __init__(self, file: Location, content: bytes) -> None:
        self.file, self._content, self._stored = file, bytearray(b"" if file.is_local else content), len(content)
        file.write(content)

    def add(self, content: bytes) -> None:
        self.file.append(content) if self.file.is_local else self._content.extend(content)

    def flush(self) -> None:
        if len(self._content) > self._stored:
            self.file.write(bytes(self._content))
            self._stored = len(self._content)


def encode_lines(lines: Iterable[Line]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


class Events(AppendOnlyFile):
    """A TensorBoard file. It holds nothing that the logs do not, so each start writes it afresh."""

    _SUFFIX = ".tdjepa"

    def __init__(self, folder: Location, metrics: Iterable[Line], evaluations: Iterable[Line]) -> None:
        for child in folder.children():
            if child.name.endswith(self._SUFFIX):
                child.remove()
        # A TensorBoard that is already watching moves on only to a file whose name sorts later.
        file = folder / f"events.out.tfevents.{time.time():.6f}{self._SUFFIX}"
        records = [_record(wall_time=time.time(), file_version="brain.Event:2")]
        records += [*map(_metrics_record, metrics), *map(_scores_record, evaluations)]
        super().__init__(file, b"".join(records))

    def add_metrics(self, line: Line) -> None:
        self.add(_metrics_record(line))

    def add_evaluation(self, line: Line) -> None:
        self.add(_scores_record(line))


def _metrics_record(line: Line) -> bytes:
    return _scalars(line, {f"train/{name}": value for name, value in line.items() if name not in ("step", "time")})


def _scores_record(line: Line) -> bytes:
    return _scalars(line, {f"eval/{name}": value for name, value in ({"mean": line["mean"]} | line["tasks"]).items()})


def _scalars(line: Line, values: Mapping[str, float]) -> bytes:
    summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]}
    return _record(wall_time=line.get("time", time.time()), step=line["step"], summary=summary)


def _record(**fields: Any) -> bytes:
    """One event in TFRecord framing. tensorboardX's own writer would bypass our storage, from a thread."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(**fields).SerializeToString()
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(event)), event))
