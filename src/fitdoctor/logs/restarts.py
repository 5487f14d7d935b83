"""Within one log, a counter that goes back to its start is a new fit, and any other step back is
a run resumed from a checkpoint."""

from collections.abc import Sequence

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.runs import Curve


def fresh_starts(clock: Floats, train: Ints, validation: Ints, headers: Sequence[int]) -> list[int]:
    """The rows at which new fits begin, from the rows of the two losses."""
    main = train if len(train) else validation
    places, early = _starts(clock, main, headers), validation[_starts(clock, validation, headers)]
    # A fit may validate before it logs its first training loss.
    firsts = [early[np.searchsorted(early, row, "right") :][:1] for row in main[places - 1]]
    return [int(min([row, *first])) for row, first in zip(main[places], firsts, strict=True)]


def _starts(clock: Floats, rows: Ints, headers: Sequence[int]) -> Ints:
    steps = clock[rows]
    moves = np.diff(steps)
    # Where each step has one reading, the same step again below a header is a restart too.
    headed = np.diff(np.searchsorted(np.asarray(headers), rows, "right")) > 0
    back = (moves < 0) | ((moves == 0) & headed & ~((moves == 0) & ~headed).any())
    if not back.any() or len(np.unique(steps)) == len(steps):  # or merely not sorted
        return np.empty(0, np.intp)
    starts, first = [], steps[0]
    for place in np.flatnonzero(back) + 1:
        # A fit that logs less often than the one before begins later, but at its own interval.
        strides = np.diff(steps[place : place + 3], prepend=0)
        if steps[place] <= first or (len(strides) == 3 and np.ptp(strides) < strides[0] / 10):
            starts.append(place)
            first = steps[place]
    return np.array(starts, np.intp)


def in_order(curve: Curve) -> Curve:
    """Where a resumed run went over steps again, only its last pass counts."""
    back = np.diff(curve.steps) < 0
    if not back.any():
        return curve
    order = np.argsort(curve.steps, kind="stable")
    steps, passes = curve.steps[order], np.append(0, back.cumsum())[order]
    latest = passes[np.searchsorted(steps, steps, "right") - 1]
    if (passes == latest).all():
        return curve[order]
    reached = steps[passes == passes.max()].max()
    return curve[order[(passes == latest) & (steps <= reached)]]
