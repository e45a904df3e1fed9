"""Telling bad readings from real extremes.

A value is doubted only if a wide, empty gap parts it from all the others of its entry. It is then bad if it is a code
that loggers write for a fault, or if nothing else in the system shows that it happened.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d

_NINES = [10.0**digits - rest for digits in range(3, 11) for rest in (1, 0.1, 0.01, 0.001)]
_CODES = np.float32([*_NINES, 999.25, 32767, 32768, 65535, 3276.7, 3276.8, 6553.5, 327.67, 655.35, 2**31, 2**32])
_LESSER_CODES = (0, -1, -99, -127, 255)  # which are as often real
_HUGE = 1e20  # as 1e30, and the largest float32
_SAMPLE = 1024  # rows that tell which entries need a closer look
# The gap, in widths of the other values' range. Spikes are the nature of a noisy or heavy-tailed signal.
_GAP_OF_STATE, _GAP_OF_ACTION, _GAP_OF_SPIKY = 5, 20, 1000
_GAP_OF_GLITCH = 10_000  # a single row so far out is bad, whatever else happens in it
_RESPONSE = 5  # steps within which the system shows a real event


def valid_ranges(
    values: np.ndarray, is_action: np.ndarray, linked: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest real value of each entry, [2, entries], and whether other values lie beyond each.

    `values` are [rows, entries], NaN where missing. `linked` says whether each row follows the one before, and `known`
    is a range that counts as real whatever these rows show.
    """
    extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)], np.float64)
    ranges = extremes.copy()
    sample = np.sort(values[:: len(values) // _SAMPLE + 1], axis=0)
    counts = np.isfinite(sample).sum(0)
    low, high = (sample[(share * counts).astype(int), np.arange(len(counts))].astype(float) for share in (0.25, 0.75))
    far = (
        (np.abs(ranges - [low, high]) > _GAP_OF_STATE * (high - low))
        | _is_code(ranges)
        | np.isin(ranges, _LESSER_CODES)
    )
    new = ~(ranges[0] >= known[0]), ~(ranges[1] <= known[1])
    doubts = {}
    for entry in np.flatnonzero((far & new).any(0)):
        column = values[:, entry].astype(np.float64)
        coded = _without_codes(column, known[:, entry])
        ranges[:, entry] = coded
        column[(column < coded[0]) | (column > coded[1])] = np.nan
        body = _body(column, is_action[entry], known[:, entry])
        if (body := _without_dropouts(column, linked, known[:, entry]) if body is None else body) is not None:
            doubts[entry] = body, (column < body[0]) | (column > body[1])
    if doubts:
        bodies = ranges.copy()
        bodies[:, list(doubts)] = np.transpose([body for body, _ in doubts.values()])
        steps = np.abs(np.diff(np.where((values < bodies[0]) | (values > bodies[1]), np.nan, values), axis=0))
        steps = np.vstack([np.zeros_like(steps[:1]), np.nan_to_num(steps)]) * linked[:, None]
        for entry, (body, rows) in doubts.items():
            if not _happened(values[:, entry], body, rows, int(entry), steps, is_action):
                ranges[:, entry] = body
    return ranges, np.array([extremes[0] < ranges[0], extremes[1] > ranges[1]])


def _is_code(values: np.ndarray) -> np.ndarray:
    return np.isin(np.abs(values).astype(np.float32), _CODES) | (np.abs(values) >= _HUGE)


def _without_codes(column: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The range, without codes that lie outside the other values. It is empty if only such codes are there."""
    coded = _is_code(column)
    others = np.append(column[~coded], known)
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    codes = np.unique(column[coded & (np.abs(column) < _HUGE)])
    # A drive that is either off or at 65535 has no range to lie outside of.
    above = (codes > high + (high - low)) & (high > low)
    below = (codes < 0) & (~(low < 0) | (codes < low - (high - low)))
    real = np.append(codes[~(above | below)], [low, high])
    return np.array([np.fmin.reduce(real, initial=np.inf), np.fmax.reduce(real, initial=-np.inf)])


def _body(column: np.ndarray, is_action: bool, known: np.ndarray) -> np.ndarray | None:
    """The range of the values that no gap parts from the middle ones, or None if that is all of them."""
    column = column[np.isfinite(column)]
    if len(column) < 20:
        return None
    middle = np.quantile(column, [0.2, 0.8], method="nearest")
    if middle[0] == middle[1]:  # at rest, a signal shows no scale
        return None
    seed = np.array([np.fmin(middle[0], known[0]), np.fmax(middle[1], known[1])])
    body = _grown(column, seed, _GAP_OF_ACTION if is_action else _GAP_OF_STATE)
    inside = column[(column >= body[0]) & (column <= body[1])]
    smooth = np.diff(inside).std() < 0.5 * inside.std() and len(np.unique(inside)) > 8
    if np.ptp(inside) > 8 * np.ptp(middle) or not (is_action or smooth):
        body = _grown(column, body, _GAP_OF_SPIKY)
    return body if body[0] > column.min() or body[1] < column.max() else None


def _without_dropouts(column: np.ndarray, linked: np.ndarray, known: np.ndarray) -> np.ndarray | None:
    """The range without a lesser code at its end, if a live signal only ever leaps there and back."""
    ends = np.array([np.fmin.reduce(column), np.fmax.reduce(column)])
    for code in ends[np.isin(ends, _LESSER_CODES) & ~((known[0] <= ends) & (ends <= known[1]))]:
        coded, steps = column == code, np.abs(np.diff(column))
        usable, others = linked[1:] & np.isfinite(steps), column[~coded & np.isfinite(column)]
        edges, inner = steps[usable & np.diff(coded)], steps[usable & ~coded[1:] & ~coded[:-1]]
        if len(edges) < 2 or len(inner) < max(20, 4 * coded.sum()) or not (usual := np.quantile(inner, 0.99)):
            continue
        if edges.min() > 10 * usual or (code and np.abs(others - code).min() > np.ptp(others)):
            return np.array([others.min(), others.max()])
    return None


def _grown(column: np.ndarray, body: np.ndarray, gap: float) -> np.ndarray:
    while True:
        reach = gap * (body[1] - body[0])
        near = np.append(column[(column >= body[0] - reach) & (column <= body[1] + reach)], body)
        if (near.min(), near.max()) == tuple(body):
            return body
        body = np.array([near.min(), near.max()])


def _happened(
    column: np.ndarray, body: np.ndarray, far: np.ndarray, entry: int, steps: np.ndarray, is_action: np.ndarray
) -> bool:
    """Whether most runs of `far` rows vary as a live signal does, or come with an unusual step in another entry."""
    starts, stops = np.flatnonzero(np.diff(far, prepend=False, append=False)).reshape(-1, 2).T
    near = maximum_filter1d(far, 2 * _RESPONSE + 1)
    if near.all():
        return True
    stirred = steps > 2 * np.quantile(steps[~near], 0.99, axis=0)
    stirred[:, entry] = False
    states, actions = stirred[:, ~is_action].any(1), stirred[:, is_action].any(1)
    shown = 0
    for start, stop in zip(starts, stops, strict=True):
        before = max(start - 1, 0)
        glitch = np.abs(column[start] - body).min() > _GAP_OF_GLITCH * np.ptp(body)
        if stop - start == 1 and (glitch or _is_code(column[start])):
            continue
        if stop - start == 1 and not is_action[entry]:  # later steps may be a controller's answer to the bad reading
            shown += states[start] or actions[before]
        else:
            after = slice(before, min(stop, start + 4 * _RESPONSE) + _RESPONSE)
            shown += len(np.unique(column[start:stop])) > 2 or states[after].any() or actions[after].any()
    return 2 * shown >= len(starts)
