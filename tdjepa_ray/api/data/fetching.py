"""`tdjepa data fetch`."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tdjepa_ray import domains
from tdjepa_ray.api.data.inspecting import drift
from tdjepa_ray.api.data.rendering import rendered
from tdjepa_ray.api.data.writing import summary, write_dataset
from tdjepa_ray.collection.replay import replayed
from tdjepa_ray.datasets.dataset import MANIFEST, PLAN, Dataset
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.datasets.writer import BadInput, Recipe, WriteJob
from tdjepa_ray.domains.rendering.cameras import backend
from tdjepa_ray.errors import UserError, check_count
from tdjepa_ray.importing.fetching.download import Download, first_available, is_url, sha256
from tdjepa_ray.importing.fetching.excerpts import first_episodes
from tdjepa_ray.importing.fetching.published import SHA256, Published, published
from tdjepa_ray.importing.formats.exorl import exorl_source
from tdjepa_ray.importing.formats.ogbench import ogbench_source
from tdjepa_ray.importing.source import ImportSource
from tdjepa_ray.storage import Location, Where

logger = logging.getLogger(__name__)

_LEAST_FRAME_BYTES = 64 * 64 * 3 / 14  # frames shrink 3.5 to 14 times


@dataclass(frozen=True)
class _Request:
    dataset: Published
    out: Location
    pixels: bool
    episodes: int | None
    replay: bool

    @property
    def archive(self) -> str:
        return self.dataset.archive(self.pixels)

    @property
    def renders(self) -> bool:
        return self.pixels and self.dataset.exorl_folder is not None


def fetch(
    name: str,
    out: Where,
    *,
    pixels: bool = False,
    from_: Where | None = None,
    episodes: int | None = None,
    replay: bool = True,
    address: str | None = None,
) -> dict[str, Any]:
    """Download and convert one of the paper's datasets, or its first `episodes`, and return its summary and `drift`.

    `from_` is a mirror or the archive itself. With `replay`, ExoRL's episodes are simulated again from their starts.
    """
    dataset = published(name)
    episodes = None if episodes is None else check_count("--episodes", episodes, 1, dataset.episodes)
    request = _Request(dataset, Location.of(out), pixels, episodes, replay and dataset.exorl_folder is not None)
    if not _is_finished(request):
        _make(request, from_, address)
    finished = Dataset.open(request.out)
    return summary(finished) | {"drift": drift(finished)}


def _make(request: _Request, from_: Where | None, address: str | None) -> None:
    if request.renders:
        backend()  # refuses now, and not after the download
    place = _obtained(request, from_)
    file = place.file if isinstance(place, Download) else place
    _check_space(request, file, file.size(), 0)
    with _discarding(place, UserError):
        source = _source(request, file)
    episodes = request.episodes or source.episodes
    if episodes > source.episodes:
        raise UserError(f"--episodes {episodes} is more than the {source.episodes} of {place}. Leave it out.")
    with _discarding(place, UserError):
        recipe = replace(_recipe(request, source, episodes), reads=file)
    write = partial(write_dataset, recipe, label="Replaying" if request.replay else "Converting", address=address)
    with _discarding(place, BadInput):
        if request.renders:
            rendered(write, request.out, address=address, request=recipe.origin.details)
        else:
            write(request.out)


def _is_finished(request: _Request) -> bool:
    """Refuses a folder that cannot take the dataset, before anything is downloaded for it."""
    wanted: dict[str, object] = {"dataset": request.dataset.name, "replayed": request.replay}
    if finished := (request.out / MANIFEST).exists():
        manifest = Dataset.open(request.out).manifest
        stored = manifest.source.details | {"pixels": "pixels" in manifest.columns}
        wanted |= {"pixels": request.pixels, "episodes": request.episodes or stored.get("archive_episodes")}
    else:
        with request.out.claim((PLAN,), "dataset"):
            plan = request.out / PLAN
            stored = plan.read_model(Origin).details if plan.exists() else wanted
    for key, value in wanted.items():
        if stored.get(key) != value:
            raise UserError(
                f"{request.out} already holds a dataset with {key}={stored.get(key)}, not {value}. "
                "Name another folder with --out."
            )
    return finished


def _download(request: _Request, url: str) -> Download:
    address, mark, query = url.partition("?")
    if not address.lower().endswith((".zip", ".npz")):
        address = f"{address.rstrip('/')}/{request.archive}"
    return Download(address + mark + query, request.archive.replace("/", "-"))


def _obtained(request: _Request, from_: Where | None) -> Download | Location:
    """The finished download, or the user's file. A mirror has the layout of the host."""
    if from_ is None or (isinstance(from_, str) and is_url(from_)):
        urls = request.dataset.hosts if from_ is None else [str(from_)]
        return first_available([_download(request, url) for url in urls], partial(_check_space, request))
    place = Location.of(from_)
    file = place / request.archive if place.is_folder() else place
    if not file.exists():
        raise UserError(f"{file} does not exist. Give --from the archive, or a mirror that holds {request.archive}.")
    return file


def _check_space(request: _Request, archive: Location, size: int, to_download: int) -> None:
    """A dataset takes about as much as its archive, plus the frames that are rendered for it."""
    converted = size * (request.episodes or request.dataset.episodes) / request.dataset.episodes
    if request.renders:
        domain = domains.domain(request.dataset.domain)
        row_bytes = 4 * (domain.observation_size + domain.action_size) + 8 * domain.physics_size
        converted *= 2 + _LEAST_FRAME_BYTES / row_bytes  # the states are there twice for a while
    written = sum(file.size() for file in request.out.children(recursive=True)) if request.out.is_local else 0
    needed: Counter[int] = Counter()
    for place, more, fix in (
        (archive.parent, to_download, "set TDJEPA_CACHE to a folder on another disk"),
        (request.out, int(converted) - written, "choose another --out, or fewer --episodes"),
    ):
        if place.is_local and more > 0:
            disk, free = place.disk()
            needed[disk] += more
            if needed[disk] > free:
                raise UserError(
                    f"The disk of {place} has {free / 1e9:,.2f} GB free, and {request.dataset.name} needs about "
                    f"{needed[disk] / 1e9:,.2f} GB there. Make room, or {fix}."
                )


@contextmanager
def _discarding(place: Download | Location, kind: type[UserError]) -> Iterator[None]:
    """A download that causes such an error must not stay in the cache. The user's own file is never touched."""
    try:
        yield
    except kind as error:
        if isinstance(place, Location):
            raise
        place.file.remove()
        raise UserError(f"What {place} sent cannot be used, and was deleted: {error}") from None


def _source(request: _Request, file: Location) -> ImportSource:
    """The archive, once it has proved to be the one that was asked for."""
    if (expected := SHA256.get(request.archive)) and (found := sha256(file)) != expected:
        raise UserError(
            f"{file} has the SHA-256 {found}, but the published file has {expected}. Download it again, "
            "or take a different file as it is with `tdjepa data import`."
        )
    source = (exorl_source if request.dataset.exorl_folder else ogbench_source)(file)
    domain = domains.domain(request.dataset.domain)
    states = None if request.pixels and not request.renders else domain.observation_size
    for column, size in {"observation": states, "action": domain.action_size, "physics": domain.physics_size}.items():
        if source.sizes.get(column) != size:
            raise UserError(
                f"In {file}, {column} has {source.sizes.get(column, 'no')} entries, "
                f"but in {request.archive} it has {size or 'none'}. Check --from and --pixels."
            )
    if source.episodes != request.dataset.episodes:
        logger.warning(f"The archive has {source.episodes:,} episodes, not the published {request.dataset.episodes:,}.")
    return source


def _recipe(request: _Request, source: ImportSource, episodes: int) -> Recipe:
    domain = domains.domain(request.dataset.domain)
    jobs = first_episodes(source.jobs, episodes) if episodes < source.episodes else source.jobs
    if request.replay:
        jobs = [WriteJob(job.shards, partial(_replayed, domain.name, job)) for job in jobs]
    details = {"dataset": request.dataset.name, "replayed": request.replay, "episodes": episodes}
    origin = Origin(
        kind=source.kind,
        self_collected=False,
        domain=domain.name,
        details=details | {"archive_episodes": source.episodes, "fingerprint": source.fingerprint},
        original_names=source.original_names,
    )
    return Recipe(origin, episodes, jobs, domain.action_bounds)


def _replayed(domain: str, job: WriteJob) -> Iterator[Rows]:
    return map(partial(replayed, domains.domain(domain)), job.produce())
