"""URIs that are safe to show and to store, and what their filesystems' errors mean."""

import posixpath
import re
from dataclasses import dataclass
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.storage.outages import Outage

# Secret keys may hold slashes, so a parser's idea of where the password ends is of no use.
_SECRET = re.compile(r"//[^/]*:.*@|[?&][\w-]*(sig|signature|secret|token|password|key)=", re.IGNORECASE)
_UNESCAPED = ("fsspec+", "hf://")  # pyarrow hands these to fsspec, which takes a path letter for letter
_REFUSALS = ("ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH", "PERMISSION_DENIED")
_PASSING = ("SERVICE_UNAVAILABLE", "SLOW_DOWN", "INTERNAL_FAILURE", "REQUEST_TIMEOUT", "HTTP status 5")
_GOOGLE_PASSING = re.compile(r"cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|INTERNAL)\b")
_CREDENTIALS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for S3"


@dataclass(frozen=True)
class Uri:
    address: str
    options: str  # the query, with its question mark

    @staticmethod
    def parse(text: str) -> Uri:
        if _SECRET.search(text):
            raise UserError(
                "A URI holds a secret, which would end up in messages and files. "
                f"Leave it out, and set the store's own variables: {_CREDENTIALS}."
            )
        address, mark, options = text.strip().partition("?")
        scheme, _, path = address.partition("://")
        return Uri(f"{scheme}://{_escaped(address, path.rstrip('/'), keep='/%:@')}", mark + options)

    def open(self) -> tuple[fs.FileSystem, str]:
        """The filesystem, and the path within it."""
        try:
            return fs.FileSystem.from_uri(str(self))
        except (OSError, ValueError, ImportError, pa.ArrowException) as error:
            raise UserError(f"Cannot open {self}: {_sentence(error)} See docs/storage.md for the URIs.") from None

    def __truediv__(self, name: str) -> Uri:
        return Uri(f"{self.address}/{_escaped(self.address, name, keep='/')}", self.options)

    def __str__(self) -> str:
        return self.address + self.options

    @property
    def parent(self) -> Uri:
        scheme, _, path = self.address.partition("://")
        return Uri(f"{scheme}://{posixpath.dirname(path)}", self.options)


def remedy(error: Exception) -> tuple[type[TdjepaError], str]:
    """Whether the user or the store is at fault, and what to say. pyarrow gives the store's code only as text."""
    if any(code in str(error) for code in _REFUSALS):
        return UserError, f"access is denied. Check the credentials ({_CREDENTIALS}) and what they allow."
    if "NETWORK_CONNECTION" in str(error):
        return Outage, "the store does not answer. Check its endpoint, its scheme and the network."
    return Outage if is_passing(error) else TdjepaError, _sentence(error)


def is_passing(error: Exception) -> bool:
    """Whether the store is only away or busy."""
    return any(code in str(error) for code in _PASSING) or bool(_GOOGLE_PASSING.search(str(error)))


def _escaped(address: str, path: str, keep: str) -> str:
    return path if address.startswith(_UNESCAPED) else quote(path, safe=keep)


def _sentence(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") + "."
