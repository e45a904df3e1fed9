"""Predicted visitation, plotted over the positions that the data reached."""

import numpy as np
from matplotlib.figure import Figure

_STATES_PER_CELL, _MOST_CELLS = 5, 60


def visitation_map(positions: np.ndarray, density: np.ndarray, start: np.ndarray, names: list[str]) -> Figure:
    """Each cell has the mean of its states. Cells without data stay grey, which shows a maze's walls."""
    bins = int(np.clip(np.sqrt(len(positions) / _STATES_PER_CELL), 2, _MOST_CELLS))
    counts, *edges = np.histogram2d(positions[:, 0], positions[:, 1], bins)
    sums = np.histogram2d(positions[:, 0], positions[:, 1], bins, weights=density)[0]
    figure = Figure(figsize=(5.2, 4.2), layout="constrained")
    panel = figure.add_subplot(title="Predicted visitation", facecolor="#d5d9de", box_aspect=1)
    means = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
    mesh = panel.pcolormesh(*edges, means.T.clip(0), cmap="magma")
    panel.plot(*start, "o", color="#4fd1ff", markeredgecolor="white", label="start")
    panel.set_xlabel(names[0], parse_math=False)
    panel.set_ylabel(names[1], parse_math=False)
    panel.legend(loc="lower right")
    figure.colorbar(mesh, label="relative to the data")
    return figure
