"""A dataset at a glance."""

import io
import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, PowerNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tdjepa_ray.checkup.checks import Checkup
from tdjepa_ray.storage import Location

_SIGNATURE = "tdjepa data info"  # in the metadata, which tells our pictures from other files

_STYLE = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
_BLUE, _RED, _GREY = "#2b6a99", "#c8452c", "#b4bcc4"
_BINS, _TASKS_IN_A_ROW, _MOST_PROJECTED = 40, 5, 256
# Where a position says most: whose it is, its place in the physics state, and two corners of the arena.
_PLACES = {
    "pointmass": ("ball", 0, [(-0.3, -0.3), (0.3, 0.3)]),
    "antmaze-medium": ("ant", 0, [(-2, -2), (22, 22)]),
    "antmaze-large": ("ant", 0, [(-2, -2), (38, 26)]),
    **dict.fromkeys(("cube-single", "cube-double", "scene"), ("cube", 14, [(0.25, -0.35), (0.6, 0.35)])),
}


def is_overview(file: Location) -> bool:
    with file.open() as stream:
        return f"tEXtSoftware\0{_SIGNATURE}".encode() in stream.read(256)


def overview(checkup: Checkup, sampled: bool) -> bytes:
    """A PNG: the episodes, states and actions, then each task's rewards and a few frames, where there are any."""
    manifest = checkup.dataset.manifest
    task_rows = math.ceil(len(checkup.rewards) / _TASKS_IN_A_ROW)
    heights = {_data: 3.0, _rewards: 0.3 * bool(task_rows) + 1.9 * task_rows, _frames: 1.7 * bool(checkup.frames)}
    heights = {plot: height for plot, height in heights.items() if height}
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(13, 0.6 + sum(heights.values())), layout="constrained")
        figure.suptitle(
            f"{checkup.dataset.folder.name}: {'self-collected ' * manifest.source.self_collected}"
            f"{manifest.source.domain or 'imported'} data, {manifest.episodes:,} episodes, "
            f"{manifest.transitions:,} transitions" + f" (a sample of {len(checkup.sample['action']):,})" * sampled,
            fontsize=13,
        )
        bands = figure.subfigures(len(heights), height_ratios=list(heights.values()), squeeze=False)[:, 0]
        for plot, band in zip(heights, bands, strict=True):
            plot(band, checkup)
        picture = io.BytesIO()
        figure.savefig(
            picture, format="png", dpi=110, metadata={"Software": _SIGNATURE, "Title": figure.get_suptitle()}
        )
    return picture.getvalue()


def _data(band: SubFigure, checkup: Checkup) -> None:
    states = checkup.sample.get("observation", checkup.sample.get("physics"))
    panels = [_lengths, *[_ranges] * ("observation" in checkup.sample), *[_visits] * (states is not None), _actions]
    for plot, panel in zip(panels, band.subplots(1, len(panels)), strict=True):
        plot(panel, checkup)


def _lengths(panel: Axes, checkup: Checkup) -> None:
    lengths = checkup.dataset.lengths()
    width = math.ceil((lengths.max() + 1) / _BINS)
    panel.hist(lengths, (lengths.max() + width * np.arange(-_BINS, 2) - width / 2).tolist(), color=_BLUE)
    panel.set(title="Episode lengths", xlabel="transitions", ylabel="episodes", xlim=(0, None))
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True))


def _ranges(panel: Axes, checkup: Checkup) -> None:
    statistics = checkup.dataset.manifest.statistics["observation"]
    low, high, mean, deviation = map(np.array, (statistics.low, statistics.high, statistics.mean, statistics.deviation))
    entries, constant = np.arange(len(low)), low == high
    thickness = float(np.clip(110 / len(low), 0.5, 8))
    panel.vlines(entries, low, high, color=_GREY, linewidth=thickness, label="range")
    inner = np.maximum(low, mean - deviation), np.minimum(high, mean + deviation)
    panel.vlines(entries, *inner, color=_BLUE, linewidth=thickness, label="mean ± deviation")
    if constant.any():
        panel.plot(entries[constant], low[constant], "x", color=_RED, label="constant")
    if (reach := np.maximum(np.abs(low), np.abs(high))).max() > 20 * (usual := np.median(reach)) > 0:
        panel.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(usual)))
        panel.yaxis.set_major_formatter("{x:g}")
    panel.set(title="Observations", xlabel="entry", xlim=(-0.7, len(low) - 0.3))
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    panel.margins(y=0.12)  # room for the legend
    panel.legend(fontsize="x-small", frameon=False, loc="upper center", ncols=3, handlelength=0.8, columnspacing=1)


def _visits(panel: Axes, checkup: Checkup) -> None:
    sample, limits = checkup.sample, None
    if checkup.domain and checkup.domain.name in _PLACES and "physics" in sample:
        body, entry, corners = _PLACES[checkup.domain.name]
        points = sample["physics"][:, entry : entry + 2]
        limits = np.quantile(np.vstack([points, np.array(corners)]), [0, 1], axis=0).T
        panel.set(title=f"Where the {body} has been", xlabel="x", ylabel="y", aspect="equal")
    else:
        points = _projected(sample.get("observation", sample.get("physics", np.empty(0)))[:, :_MOST_PROJECTED])
        panel.set(title="States visited", xlabel="first principal component", ylabel="second")
    panel.hist2d(points[:, 0], points[:, 1], bins=60, range=limits, cmap="viridis", norm=LogNorm(), cmin=1)


def _projected(states: np.ndarray) -> np.ndarray:
    """[n, 2], on the principal axes of the standardised entries."""
    centred = states - states.mean(0, dtype=np.float64)
    standard = np.pad(centred / np.where((deviation := centred.std(0)) > 0, deviation, 1), [(0, 0), (0, 1)])
    return standard @ np.linalg.eigh(standard.T @ standard).eigenvectors[:, :-3:-1]


def _actions(panel: Axes, checkup: Checkup) -> None:
    actions = checkup.scaled_actions().clip(0, 1)
    shares = np.array([np.histogram(entry, 21, (0, 1))[0] for entry in actions.T]).T / len(actions)
    extent = (-0.5, actions.shape[1] - 0.5, 0, 1)
    image = panel.imshow(shares, "Blues", PowerNorm(0.5, vmin=0), aspect="auto", origin="lower", extent=extent)
    panel.figure.colorbar(image, ax=panel, format=PercentFormatter(1, decimals=0), ticks=MaxNLocator(4))
    panel.set(title=f"Actions: {checkup.saturated().mean():.0%} at a bound", xlabel="entry")
    panel.set_yticks([0, 1], ["low", "high"])
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _rewards(band: SubFigure, checkup: Checkup) -> None:
    assert checkup.domain
    rows = math.ceil(len(checkup.rewards) / _TASKS_IN_A_ROW)
    panels = band.subplots(rows, math.ceil(len(checkup.rewards) / rows), sharey=True, squeeze=False)
    band.suptitle("Each task's reward", fontsize=11)
    for (task, rewards), panel in zip(checkup.rewards.items(), panels.flat, strict=False):
        if checkup.domain.suite == "ogbench":  # whole numbers, up to 0 at the goal
            edges = np.arange(min(-1, *(each.min() for each in checkup.rewards.values())) - 0.5, 1)
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            limits = (min(0, rewards.min()), 1) if checkup.domain.suite == "dmc" else None
            edges = np.histogram_bin_edges(rewards, _BINS, limits)
        shares = np.histogram(rewards, edges)[0] / len(rewards)
        panel.bar(edges[:-1], shares, np.diff(edges), align="edge", color=_BLUE, edgecolor="white", linewidth=0.3)
        panel.set(yscale="log", ylim=(0.5 / len(rewards), 1.5))
        panel.set_title(f"{task}, mean {rewards.mean():.3g}", color="black" if np.ptp(rewards) else _RED, fontsize=9)
        panel.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        panel.minorticks_off()
    for panel in panels[:, 0]:
        panel.set_ylabel("transitions")


def _frames(band: SubFigure, checkup: Checkup) -> None:
    for frame, panel in zip(checkup.frames, band.subplots(1, len(checkup.frames), squeeze=False)[0], strict=True):
        panel.imshow(frame, interpolation="nearest")
        panel.set_axis_off()
