"""Files that a command writes anew each time, and that a user may have edited in between."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import PurePosixPath

import pydantic

from tdjepa_ray.storage.location import Location

logger = logging.getLogger(__name__)

_Checksums = pydantic.RootModel[dict[str, str]]


def rewrite(contents: Mapping[str, bytes], record: Location) -> None:
    """Write these files beside `record`, which remembers their checksums. An edited one is first kept as a copy."""
    written = record.read_model(_Checksums).root if record.exists() else {}
    for name, content in contents.items():
        file = record.parent / name
        if file.exists() and (old := file.read()) != content and (found := _sha256(old)) != written.get(name):
            path = PurePosixPath(name)
            (copy := record.parent / f"{path.stem}.edited-{found[:8]}{path.suffix}").write(old)
            logger.warning("%s may hold your edits, and is kept as %s.", file, copy.name)
        file.write(content)
    record.write_model(_Checksums({name: _sha256(content) for name, content in contents.items()}))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
