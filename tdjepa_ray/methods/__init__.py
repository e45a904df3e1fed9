"""One file per method. Other packages add theirs through the entry point group `tdjepa_ray.methods`."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.methods import own

if TYPE_CHECKING:
    from tdjepa_ray.methods.agent import Agent

type Method = str | type[Agent] | own.OwnMethod  # the text is a name or FILE.py:CLASS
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


def method_name(method: Method) -> str:
    """For a method that the user names. A file is run, and so never pass this what a run has stored."""
    if isinstance(method, own.OwnMethod):
        return method.key
    if isinstance(method, str):
        return own.from_file(method).key if own.names_file(method) else spelled(method)
    place = f"{getattr(method, '__module__', '')}:{getattr(method, '__qualname__', '')}"
    return next((name for name, entry in _registry().items() if entry.value == place), "") or own.from_class(method).key


def spelled(name: str) -> str:
    """A known method's own spelling: letter case and underscores are forgiven."""
    registry = _registry()
    for spelling in (name, name.strip().lower().replace("_", "-")):
        if spelling in registry or spelling in own.KNOWN:
            return spelling
    if (short := own.short_name(name)) != name:
        raise UserError(
            f"{short} is a method of your own, and no stored code is run unless you name it. Give --method "
            f"FILE.py:{short}, or method= in Python. The run's folder has a copy as {own.SOURCE_FILE}."
        )
    raise unknown("method", name, [known for known in registry if known != FINETUNE])


def method_class(name: str) -> type[Agent]:
    if name in own.KNOWN:
        return own.KNOWN[name].agent
    entry = _registry()[spelled(name)]
    try:
        return entry.load()
    except (ImportError, AttributeError) as error:
        raise UserError(f"The method {name!r} is registered as {entry.value}, which cannot load: {error}.") from error
