"""A run's learning curve."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from tdjepa_ray.runs.logs import Line

_METRIC_PANELS = {
    "loss": "loss",
    "held_out_td": "held-out TD error",
    "q": "mean Q",
    "feature_rank": "effective rank of ψ",
}


def learning_curve(title: str, score_name: str, evaluations: Sequence[Line], metrics: Sequence[Line]) -> bytes:
    """A PNG: each task's score where there are any, beside the training metrics."""
    names = [name for name in _METRIC_PANELS if metrics and name in metrics[0]]
    widths = [2] * bool(evaluations) + [1] * len(names)
    figure = Figure(figsize=(2.6 * sum(widths), 3.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = list(figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0])
    for panel in panels:
        panel.set_xlabel("updates")
        panel.grid(alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    if evaluations:
        scores = panels.pop(0)
        for task in dict.fromkeys(task for line in evaluations for task in line["tasks"]):
            points = [(line["step"], line["tasks"][task]) for line in evaluations if task in line["tasks"]]
            scores.plot(*zip(*points, strict=True), marker=".", linewidth=1, label=task.replace("$", r"\$").lstrip("_"))
        steps, means = [line["step"] for line in evaluations], [line["mean"] for line in evaluations]
        scores.plot(steps, means, color="black", linewidth=2.5, label="mean")
        scores.set_title(score_name)
        scores.legend(fontsize="small", frameon=False)
    for name, panel in zip(names, panels, strict=True):
        panel.plot([line["step"] for line in metrics], [line[name] for line in metrics])
        panel.set_title(_METRIC_PANELS[name])
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
