"""`tdjepa data import`."""

import logging
from typing import Any

from tdjepa_ray import domains
from tdjepa_ray.api.data.writing import write_dataset
from tdjepa_ray.datasets.exorl import exorl_source
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.ogbench import is_ogbench, ogbench_source
from tdjepa_ray.datasets.source import Source
from tdjepa_ray.datasets.writer import Recipe
from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location, Where

logger = logging.getLogger(__name__)


def import_(path: Where, out: Where, *, domain: str | None = None, address: str | None = None) -> dict[str, Any]:
    """Convert ExoRL episodes (a folder or a zip) or an OGBench .npz file, and return the dataset's `info`."""
    named = None if domain is None else domains.domain(domain)
    place = Location.of(path)
    if not place.exists():
        raise UserError(f"{place} does not exist. Name ExoRL's zip or its buffer folder, or an OGBench .npz file.")
    source = ogbench_source(place) if is_ogbench(place) else exorl_source(place)
    origin = Origin(
        kind=source.kind,
        self_collected=False,
        domain=_domain_of(source, place, named),
        details={"episodes": source.episodes, "fingerprint": source.fingerprint},
        original_names=source.original_names,
    )
    bounds = None if origin.domain is None else domains.domain(origin.domain).action_bounds
    return write_dataset(Recipe(origin, source.episodes, source.jobs, bounds), out, "Importing", address)


def _domain_of(source: Source, place: Location, named: domains.Domain | None) -> str | None:
    """The named domain if the data fits it. Otherwise the one that fits, told from its twins by the file's name."""

    def sizes(domain: domains.Domain) -> dict[str, int]:
        return {"observation": domain.observation_size, "action": domain.action_size, "physics": domain.physics_size}

    if named is not None:
        for column, size in sizes(named).items():
            if source.sizes.get(column) != size:
                found = f"has {source.sizes[column]} entries" if column in source.sizes else "is missing"
                raise UserError(f"In {place}, {column} {found}, but {named.name} has {size}. Check --domain.")
        return named.name
    fitting = [
        name for name, each in domains.DOMAINS.items() if (each.suite, sizes(each)) == (source.suite, source.sizes)
    ]
    if not fitting:
        logger.warning("The data fits no built-in domain. It will train, but has no named tasks to be evaluated on.")
        return None
    chosen = fitting if len(fitting) == 1 else [name for name in fitting if name in place.name.lower()]
    if len(chosen) != 1:
        raise UserError(f"{place} could be from {' or '.join(fitting)}. Say which with --domain.")
    logger.info("The data has the shapes of %s, and is taken to be from there.", chosen[0])
    return chosen[0]
