"""An agent that is shown other frames than it learned from scores badly for no visible reason. Make that an error."""

from contextlib import closing

import numpy as np

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.domains import Domain
from tdjepa_ray.errors import UserError

# Grey levels, in the mean over a frame. Another graphics driver stays below this, and another camera does not.
_TOLERANCE = 8.0
_RERENDERED, _COMPARED = 4, 500


def check_frames(domain: Domain, frame: np.ndarray, sample: Rows) -> None:
    """`frame` is the first of an evaluation."""
    stored = sample["pixels"]
    if not frame.any():
        raise UserError(f"The frames of {domain.name} are black. Check that it can draw here, with `tdjepa doctor`.")
    if domain.physics_size and "physics" in sample:
        rows = np.linspace(0, len(stored) - 1, _RERENDERED).astype(int)
        with closing(domain.camera(len(frame), for_learning=True)) as camera:
            difference = _distances(stored[rows], np.stack([camera.frame(sample["physics"][k]) for k in rows])).mean()
        allowed = _TOLERANCE
    else:  # no stored state can be rendered again, so the frame must lie among the data's
        stored = stored[:: max(1, len(stored) // _COMPARED)]
        difference = _distances(stored, frame).min()
        allowed = _TOLERANCE + _distances(stored, np.roll(stored, len(stored) // 2, axis=0)).mean()
    if difference > allowed:
        raise UserError(
            f"The frames of {domain.name} do not look like the data's: they differ by {difference:.0f} of 255 grey "
            f"levels, and {allowed:.0f} are allowed. Draw the data with the same camera, colours and versions, or "
            "train with --eval-every 0."
        )


def _distances(frames: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.abs(frames.astype(np.int16) - others).mean((1, 2, 3))
