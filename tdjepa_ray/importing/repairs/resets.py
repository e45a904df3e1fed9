"""Finding resets that nothing marks.

Speeds jump at a wall, and set-points and relays whenever they like. At a reset a slow entry leaps, and most of the
others lose their course too, in one step that neither the state nor the action explains. A body that has no slow
entry shows its resets in another way: such steps all land in the same place.
"""

import numpy as np

_SAMPLE = 2048  # steps from which the ordinary ones are learned
_FEWEST = 20
_LEAP = 4  # ordinary steps
_SUDDEN = 4  # times the steps before and after
_SURPRISE = 6  # usual errors of the model
_DELAY = 4  # steps within which a switched action may show
_FREEDOMS = 6  # with fewer, a wall or a trip also brings most entries to one place
_SUSPECTS = 256  # the most surprising steps, among whose ends the start is looked for
_AT_START, _AWAY = 0.1, 0.25  # interquartile ranges, in the median entry


def unmarked_resets(states: np.ndarray, actions: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """The rows that begin an episode, among those that are `linked` to the row before. Bad values are not finite."""
    usable = linked[1:].copy()  # for the step that leaves each row
    if not (np.isfinite(states).all() and np.isfinite(actions).all()):
        usable &= np.isfinite(states[:-1].sum(1) + states[1:].sum(1) + actions[:-1].sum(1))
    links = np.flatnonzero(usable)
    sample = links[:: len(links) // _SAMPLE + 1]
    if len(sample) < _FEWEST:
        return links[:0]
    found = np.union1d(_leaps(states, actions, usable, sample), _returns(states, actions, links, sample))
    return _completed(found[~_switched(actions, sample, found)], links) + 1


def _leaps(states: np.ndarray, actions: np.ndarray, usable: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The steps in which a slow entry leaps, and most others lose their course."""
    steps = states[sample + 1] - states[sample]
    ordinary, spread = np.quantile(np.abs(steps), 0.8, axis=0), states[sample].std(0)
    # An entry has a course if it gets further in several steps than in one. Noise around a set-point does not.
    later = np.minimum(sample + 8, len(states) - 1)
    further = _sizes(states[later] - states[sample])
    moving = (ordinary > 0) & (np.median(further, axis=0) > 1.5 * np.median(np.abs(steps), axis=0))
    slow = np.flatnonzero(moving & ~_speeds(states[sample], steps, ordinary))
    if not len(slow):
        return sample[:0]
    inertia = spread[slow] / ordinary[slow]
    slow = slow[inertia >= np.median(inertia) / 2]

    sizes = np.pad(np.where(usable, np.abs(np.diff(states.T[slow])), 0), ((0, 0), (1, 1)))
    least = np.maximum(_LEAP * ordinary[slow], spread[slow] / 4)
    found = np.flatnonzero((sizes[:, 1:-1] > least[:, None]).any(0))
    leaps = sizes.T[found + 1] > np.maximum(least, _SUDDEN * np.maximum(sizes.T[found], sizes.T[found + 2]))
    found, leaps = found[leaps.any(1)], leaps[leaps.any(1)]
    if not len(found) or len(calm := np.setdiff1d(sample, found)) < _FEWEST:
        return sample[:0]

    errors, usual = _errors(states, actions, calm, found)
    leaps &= errors[:, slow] > least
    surprised = (errors > _SURPRISE * usual + 1e-3 * ordinary)[:, moving].sum(1)
    if moving.sum() <= 2:
        stops, wraps = _stops_and_wraps(states[:, slow], found, ordinary[slow])
        leaps &= np.where((surprised > 1)[:, None], ~stops | (len(slow) == 1), ~stops & ~wraps)
    return found[(4 * leaps.sum(1) >= len(slow)) & (2 * surprised > moving.sum())]


def _returns(states: np.ndarray, actions: np.ndarray, links: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The steps that jump to a start: a state of many entries that surprising steps share, and no others reach."""
    ranges = np.subtract(*np.quantile(states[sample], [0.75, 0.25], axis=0))
    live = np.flatnonzero(ranges > 0)
    if len(live) < _FREEDOMS or np.linalg.eigvalsh(np.corrcoef(states[sample][:, live].T))[-_FREEDOMS] < 0.1:
        return links[:0]

    def surprises(steps: np.ndarray) -> np.ndarray:
        errors, usual = _errors(states, actions, sample, steps)
        return np.log1p(errors[:, live] / (usual + 1e-3 * ranges)[live]).sum(1)

    surprise = surprises(searched := links[: 4 * _SAMPLE])
    ranked: np.ndarray = searched[np.argsort(-surprise)]  # in one expression, this indexing takes mypy minutes
    suspects: np.ndarray = states[ranked[: min(_SUSPECTS, len(searched) // 10)] + 1]
    ends: np.ndarray = suspects[:, live] / ranges[live]
    together = _within(ends[:, None] - ends, _AT_START)
    if together.sum(1).max() < 3:
        return links[:0]
    offsets = states[:, live] / ranges[live] - np.median(ends[together[together.sum(1).argmax()]], axis=0)
    at_start = _within(offsets, _AT_START)
    arrivals = links[at_start[links + 1] & ~at_start[links]]
    jumps = arrivals[~_within(offsets[arrivals], _AWAY)]
    unexplained = jumps[surprises(jumps) > np.median(surprise)]
    return unexplained if len(unexplained) >= max(3, 0.75 * len(arrivals)) else links[:0]


def _within(offsets: np.ndarray, radius: float) -> np.ndarray:
    """In most entries, since a start may be random in the others."""
    return 2 * (np.abs(offsets) < radius).sum(-1) > offsets.shape[-1]


def _speeds(states: np.ndarray, steps: np.ndarray, ordinary: np.ndarray) -> np.ndarray:
    """The entries that tell how fast another one moves."""
    scaled = [
        (each - each.mean(0)) / (each.std(0) + 1e-30) for each in (states, steps.clip(-2 * ordinary, 2 * ordinary))
    ]
    correlations = np.abs(scaled[0].T @ scaled[1]) / len(states)
    np.fill_diagonal(correlations, 0)
    # On a circle, each of two entries is the speed of the other.
    return ((correlations > 0.8) & (correlations.T < 0.8)).any(1)


def _errors(states: np.ndarray, actions: np.ndarray, calm: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, ...]:
    """How far a linear model of the `calm` steps misses each of the `found` ones, and how far it usually misses."""
    rows = np.append(calm, found)
    causes = np.column_stack([states[rows], actions[rows]]).astype(np.float64)
    causes = np.column_stack([(causes - causes.mean(0)) / (causes.std(0) + 1e-30), np.ones(len(rows))])
    steps = states[rows + 1].astype(np.float64) - states[rows]
    fitted = np.arange(len(calm))
    for _ in range(2):  # the second time without the steps that fit worst
        errors = np.abs(steps - causes @ np.linalg.lstsq(causes[fitted], steps[fitted], rcond=1e-6)[0])
        usual = np.quantile(errors[: len(calm)], 0.8, axis=0)
        worst = (errors[: len(calm)] / (usual + 1e-30)).max(1)
        fitted = np.flatnonzero(worst <= np.quantile(worst, 0.9))
    return errors[len(calm) :], usual


def _stops_and_wraps(entries: np.ndarray, found: np.ndarray, ordinary: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A speed may fall to zero or bounce back, and an angle goes from one end of its range to the other."""
    before, after, low, high = entries[found], entries[found + 1], np.fmin.reduce(entries), np.fmax.reduce(entries)
    stops = (low < -ordinary) & (high > ordinary) & (np.abs(after) <= np.abs(before) + ordinary)
    return stops & (after * np.sign(before) < ordinary), np.abs(after - before) > high - low - 3 * ordinary


def _switched(actions: np.ndarray, sample: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Whether an action made a rare step just before, as when a pump is switched off."""
    rare = 2 * np.quantile(_sizes(actions[sample + 1] - actions[sample]), 0.98, axis=0)
    recent = actions[np.maximum(found[:, None] - np.arange(_DELAY + 1), 0)]
    # A new episode has new actions too, so in the row arrived in only a switch counts.
    switches = (rare == 0) & (actions[found + 1] != actions[found]) & np.isfinite(actions[found + 1])
    return (_sizes(np.diff(recent, axis=1)) > rare).any((1, 2)) | switches.any(1)


def _sizes(steps: np.ndarray) -> np.ndarray:
    """A step to or from a bad reading counts as none."""
    return np.where(np.isfinite(steps), np.abs(steps), 0)


def _completed(found: np.ndarray, links: np.ndarray) -> np.ndarray:
    """If the episodes have one length, also the resets that happened to land near the state before."""
    length = np.gcd.reduce(np.diff(found)) if len(found) > 3 else 0
    if length < 10:
        return found
    expected = links[(links - found[0]) % length == 0]
    return expected if 3 * len(found) > len(expected) else found
