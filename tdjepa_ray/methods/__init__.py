"""One file per method. Other packages add theirs through the entry point group `tdjepa_ray.methods`."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from tdjepa_ray.errors import UserError, unknown

if TYPE_CHECKING:
    from tdjepa_ray.methods.agent import Agent

_GROUP = "tdjepa_ray.methods"

BUILT_IN = {
    "td-jepa": "td_jepa:TdJepa",
    "td-jepa-sym": "td_jepa_sym:SymmetricTdJepa",
    "td-jepa-contrastive": "td_jepa_contrastive:ContrastiveTdJepa",
    "fb": "fb:ForwardBackward",
    "rldp": "rldp:Rldp",
    "laplacian": "laplacian:Laplacian",
    "hilp": "hilp:Hilp",
    "byol": "byol:Byol",
    "byol-gamma": "byol_gamma:ByolGamma",
    "icvf": "icvf:Icvf",
    "cpc": "cpc:Cpc",
    "pbl": "pbl:Pbl",
    "spr": "spr:Spr",
    "td3": "td3:Td3",
}
FINETUNE = "finetune"  # the method of every run that `tdjepa finetune` makes


@cache
def _registry() -> dict[str, EntryPoint]:
    places = BUILT_IN | {FINETUNE: "finetune:Finetune"}
    built_in = {name: EntryPoint(name, f"{__name__}.{place}", _GROUP) for name, place in places.items()}
    return built_in | {entry.name: entry for entry in entry_points(group=_GROUP) if entry.name not in built_in}


def method_name(name: str) -> str:
    """The method's own spelling: letter case and underscores are forgiven."""
    registry = _registry()
    for spelling in (name, name.strip().lower().replace("_", "-")):
        if spelling in registry:
            return spelling
    raise unknown("method", name, [known for known in registry if known != FINETUNE])


def method_class(name: str) -> type[Agent]:
    entry = _registry()[method_name(name)]
    try:
        return entry.load()
    except (ImportError, AttributeError) as error:
        raise UserError(f"The method {name!r} is registered as {entry.value}, which cannot load: {error}.") from error
