"""Curves as SVG. Names stay in the page around them, so no user's text reaches matplotlib."""

import io
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tdjepa_ray.reporting.statistics.estimates import Interval
from tdjepa_ray.reporting.statistics.points import Curve

Band = Mapping[float, tuple[float, ...]]  # a value, and its low and high end
_TICKS = [1, 2, 2.5, 5, 10]
_COLOURS = "#d1402f", "#2166ac", "#e69f00", "#1b9e77", "#8856a7", "#56b4e9", "#8c613c", "#e377c2", "#7f8c1f", "#555f6b"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "tdjepa",  # or else each plot has other ids
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.edgecolor": "#aab2bd",
    "axes.labelcolor": "#5b6572",
    "grid.color": "#e9ecf0",
    "xtick.color": "#5b6572",
    "ytick.color": "#5b6572",
}


class Pen(NamedTuple):
    colour: str
    dash: str  # a word that both matplotlib and CSS know


def pens(names: Sequence[str]) -> dict[str, Pen]:
    looks = (Pen(colour, dash) for dash, colour in product(("solid", "dashed", "dotted"), _COLOURS))
    return dict(zip(dict.fromkeys(names), cycle(looks)))


def plot(curves: Mapping[str, Curve], looks: Mapping[str, Pen], axis: str, unit: str) -> bytes:
    """Each curve's mean, in a band of one standard error."""
    bands = {name: {x: (y.mean, y.low, y.high) for x, y in curve.items()} for name, curve in curves.items()}
    steps = {"major_formatter": EngFormatter(sep=""), "major_locator": MaxNLocator(5, steps=_TICKS, integer=True)}
    return _plotted(bands, looks, axis, unit, steps)


def plot_profiles(profiles: Mapping[str, Mapping[float, Interval]], looks: Mapping[str, Pen]) -> bytes:
    bands = {
        name: {x: (y.value, *(y.value if end is None else end for end in y[1:])) for x, y in profile.items()}
        for name, profile in profiles.items()
    }
    return _plotted(bands, looks, "normalised score", "share of runs and tasks above it", {})


def _plotted(bands: Mapping[str, Band], looks: Mapping[str, Pen], axis: str, unit: str, ticks: dict[str, Any]) -> bytes:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(3.9, 2.6))
        panel = figure.add_axes((0.175, 0.17, 0.785, 0.8), xlabel=axis, ylabel=unit)
        for name, band in bands.items():
            colour, dash = looks[name]
            values, lows, highs = zip(*band.values(), strict=True)
            panel.fill_between(list(band), lows, highs, color=colour, alpha=0.16, linewidth=0)
            panel.plot(list(band), values, color=colour, linestyle=dash, marker="." if len(band) < 4 else "")
        panel.xaxis.set(**ticks)
        panel.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        panel.margins(x=0.02)
        figure.savefig(picture := io.BytesIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type"]))
    return picture.getvalue()
