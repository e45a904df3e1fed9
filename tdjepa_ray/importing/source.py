"""What an importer finds out about its input before any of it is converted."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from tdjepa_ray.datasets.writer import WriteJob
from tdjepa_ray.storage import Location


@dataclass(frozen=True)
class ImportSource:
    kind: str
    suite: str | None  # whose domains such files come from
    fingerprint: str  # tells this input from another, or from itself once changed
    original_names: dict[str, str]
    sizes: dict[str, int]  # of action and, if present, observation and physics
    episodes: int
    jobs: Sequence[WriteJob]
    findings: dict[str, Any] = field(default_factory=dict)  # further fields of the dataset's `Origin`
    discrete: Sequence[bool] = ()  # for each entry of the action, if the format tells


def fingerprint(facts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(facts)).encode()).hexdigest()[:16]


def files_in(place: Location) -> dict[str, Location]:
    """What lies in a folder at any depth, by its name there, in natural order. For a file, the file itself."""
    if not place.is_folder():
        return {place.name: place}
    files = {file.path.removeprefix(place.path).lstrip("/"): file for file in place.children(recursive=True)}
    return {name: files[name] for name in sorted(files, key=natural_order) if not is_hidden(name)}


def is_hidden(name: str) -> bool:
    # macOS adds ._ twins of every file to zips and copied folders, and Jupyter keeps copies in a hidden folder.
    return any(part.startswith(".") for part in PurePosixPath(name).parts)


def natural_order(name: str) -> list[str | int]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]
