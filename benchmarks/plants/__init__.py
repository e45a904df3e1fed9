"""Simulated plants, with the controllers that write their logs."""

from benchmarks.plants.cart import Cart
from benchmarks.plants.dryer import Dryer
from benchmarks.plants.plant import Plant
from benchmarks.plants.reactor import Reactor
from benchmarks.plants.scooter import Scooter
from benchmarks.plants.thermal import OnOff, Partial, Thermal

PLANTS: dict[str, type[Plant]] = {
    "thermal full": Thermal,
    "thermal partial": Partial,
    "thermal onoff": OnOff,
    "cart": Cart,
    "dryer": Dryer,
    "scooter": Scooter,
    "reactor": Reactor,
}
