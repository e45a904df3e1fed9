"""Downloads into the cache, which continue where they were interrupted."""

import hashlib
import io
import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from itertools import chain

import requests
import tenacity

from tdjepa_ray import progress
from tdjepa_ray.datasets.manifest import Frozen
from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.storage import Location, cache_folder

logger = logging.getLogger(__name__)

SpaceCheck = Callable[[Location, int, int], None]  # the file, its full size, and the bytes still to come

_CHUNK = 2**16
_OVERLAP = 2**16  # bytes that are fetched again and compared, since not every server names a file's version
_TIMEOUT = (10, 60)  # seconds to connect, and between two packets
RETRIES = 5  # in a row without progress, after pauses of 1, 2, 4… seconds
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)  # and the server's own errors
_STAMP = "download.json"
_ELSEWHERE = "name a mirror or a downloaded file with --from"


class _Unavailable(TdjepaError):
    """The server does not give the file now. Another may."""


class _Refused(_Unavailable, UserError):
    pass


class _Stamp(Frozen):
    """What tells one version of a server's file from the next."""

    size: int | None
    etag: str | None
    modified: str | None

    @classmethod
    def of(cls, response: requests.Response) -> _Stamp:
        headers = response.headers
        size = headers.get("Content-Range", headers.get("Content-Length", "")).rpartition("/")[2]
        return cls(
            size=int(size) if size.isdecimal() else None,
            etag=headers.get("ETag"),
            modified=headers.get("Last-Modified"),
        )


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


@dataclass(frozen=True)
class Download:
    url: str
    name: str  # of the file in the cache

    def __str__(self) -> str:
        """The address without its password and its query, which may be a signature."""
        return re.sub(r"(?<=://).*@", "", self.url.partition("?")[0])

    @property
    def file(self) -> Location:
        """Each address has its own folder, so that one mirror's file is never taken for another's."""
        return cache_folder() / "downloads" / hashlib.sha256(self.url.encode()).hexdigest()[:16] / self.name

    def get(self, check_space: SpaceCheck) -> Location:
        """The whole file. A connection that breaks is made again, after ever longer pauses if it gets no further."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_attempt(1 + RETRIES),
            wait=tenacity.wait_exponential(),
            before_sleep=self._warn,
            reraise=True,
        )
        with self.file.parent.claim((_STAMP, self.name), "download"):
            try:
                while not self.file.exists():
                    retrying(self._get_beyond, self._part.size(), check_space)
            except requests.RequestException as error:
                raise self._failure(error) from None
        return self.file

    @property
    def _part(self) -> Location:
        return self.file.parent / f"{self.name}.part"

    def _get_beyond(self, size: int, check_space: SpaceCheck) -> None:
        try:
            self._transfer(check_space)
        except requests.RequestException:
            if self._part.size() <= size:
                raise

    def _warn(self, state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            logger.warning(f"Cannot download {self}: {_cause(error)}. Trying again in {state.upcoming_sleep:g} s.")

    def _transfer(self, check_space: SpaceCheck) -> None:
        with self._response() as (stamp, chunks):
            done = self._part.size()
            if stamp.size:
                check_space(self.file, stamp.size, stamp.size - done)
            (self.file.parent / _STAMP).write_model(stamp)
            with self._part.appending() as append, _megabytes(math.ceil((stamp.size or 0) / 1e6), done) as report:
                for chunk in chunks:
                    append(chunk)
                    report(done := done + len(chunk))
        if done < (stamp.size or 0):  # a server may send less of a range than was asked for
            raise requests.ConnectionError("the server sent only a part")
        self._part.move(self.file)

    @contextmanager
    def _response(self) -> Iterator[tuple[_Stamp, Iterator[bytes]]]:
        """What follows the bytes that are there. They are dropped if the server cannot vouch for them."""
        if have := self._part.size():
            start = max(0, have - _OVERLAP)
            with self._request({"Range": f"bytes={start}-"}) as response, self._part.open() as stream:
                stamp, chunks = _Stamp.of(response), response.iter_content(_CHUNK)
                if (
                    response.status_code == HTTPStatus.PARTIAL_CONTENT
                    and response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
                    and stamp == (self.file.parent / _STAMP).read_model(_Stamp)
                    and (rest := _after(stream.read_at(have - start, start), chunks)) is not None
                ):
                    yield stamp, chain([rest], chunks)
                    return
            logger.warning(f"{self} has changed, or its server cannot continue a download. Starting again.")
        with self._request({}) as response:
            self._part.remove()
            yield _Stamp.of(response), response.iter_content(_CHUNK)

    def _request(self, headers: dict[str, str]) -> requests.Response:
        # Ranges count encoded bytes, so the body must come as it is.
        headers = headers | {"Accept-Encoding": "identity"}
        response = requests.get(self.url, headers=headers, stream=True, timeout=_TIMEOUT)
        if not ("Range" in headers and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
            response.raise_for_status()
        return response

    def _failure(self, error: requests.RequestException) -> TdjepaError:
        if isinstance(error, ValueError):
            return UserError(f"{self} is not a valid address. Check --from.")
        failed = f"Cannot download {self}: {_cause(error)}."
        if _may_pass(error):
            return _Unavailable(f"{failed} Run the same command to continue, or {_ELSEWHERE}.")
        return _Refused(f"{failed} Check the address, or {_ELSEWHERE}.")


def first_available(downloads: Sequence[Download], check_space: SpaceCheck) -> Download:
    """Gets one of these copies of a file: the one of which most is here already, or else the first that answers."""
    failures: list[_Unavailable] = []
    for download in sorted(downloads, key=lambda each: -each.file.size() - each._part.size()):
        if failures:
            logger.warning(f"{failures[-1]} Trying {download}.")
        try:
            download.get(check_space)
        except _Unavailable as error:
            failures.append(error)
        else:
            return download
    raise failures[0]


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in _PASSING or error.response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
    return isinstance(error, requests.RequestException) and not isinstance(error, ValueError)


def _cause(error: BaseException) -> str:
    """The library's own messages repeat the whole address."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answers {error.response.status_code} {error.response.reason}"
    root = error
    while root.__context__:
        root = root.__context__
    return getattr(root, "strerror", None) or f"the connection failed ({type(root).__name__})"


def sha256(file: Location) -> str:
    with io.BufferedReader(file.open(), 2**24) as stream:  # each read of an object store is a request
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _after(expected: bytes, chunks: Iterator[bytes]) -> bytes | None:
    """What was read beyond `expected`, or None if the chunks begin otherwise."""
    head = b""
    while len(head) < len(expected) and (chunk := next(chunks, b"")):
        head += chunk
    return head[len(expected) :] if head.startswith(expected) else None


@contextmanager
def _megabytes(total: int, done: int) -> Iterator[Callable[[int], None]]:
    """Progress, which is told of bytes and shows megabytes. Without a total there is none to show."""
    if not total:
        logger.info("Downloading a file of unknown size.")
        yield lambda done: None
        return
    with progress.track("Fetching", "MB", total, done // 10**6) as report:
        yield lambda done: report(min(done // 10**6, total - 1), "")
        report(total, "")
