"""A forecast's trajectories as a PNG."""

import io
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from tdjepa_ray.planning.forecast import Trace

MAKER = "tdjepa-ray"
_MOST_PANELS, _COLUMNS = 9, 3
_LINES = {
    "set-point": ("black", "--"),
    "limit": ("#d1402f", "-"),
    "logged range": ("0.6", ":"),
    "logged mean": ("0.4", ":"),
}


def plot(traces: Sequence[Trace], title: str) -> bytes:
    """One episode of the policy, in the band that holds nine in ten, beside the mean of doing nothing."""
    traces = traces[:_MOST_PANELS]
    columns = min(_COLUMNS if len(traces) != 4 else 2, len(traces))
    rows = math.ceil(len(traces) / columns)
    width, height = 4.2 * max(columns, 2), 2.7 * rows + 0.9
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.7 / width, 0.85 / height, 1 - 0.2 / width, 1 - 0.7 / height, 0.25, 0.4)
    figure.suptitle(title, parse_math=False)
    entries: dict[str, Artist] = {}
    for number, trace in enumerate(traces, 1):
        panel, policy = figure.add_subplot(rows, columns, number), trace.policy.numpy()
        band = np.quantile(policy, [0.05, 0.95], axis=1)
        panel.fill_between(range(len(policy)), *band, color="#2166ac", alpha=0.2, linewidth=0, label="nine in ten")
        panel.plot(policy[:, 0], color="#2166ac", linewidth=1.2, label="one episode")
        for label, values in trace.lines.items():
            for value in values:
                panel.axhline(value, color=_LINES[label][0], linestyle=_LINES[label][1], linewidth=1, label=label)
        panel.autoscale_view()
        panel.plot(trace.nothing.mean(1), color="#e69f00", linewidth=1, label="doing nothing", scaley=False)
        panel.set_title(trace.title, fontsize="medium", parse_math=False)
        panel.set_xlabel("steps" * (number > len(traces) - columns))
        panel.spines[["top", "right"]].set_visible(False)
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="lower center", ncols=len(entries), frameon=False, fontsize="small")
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100, metadata={"Software": MAKER})
    return picture.getvalue()
