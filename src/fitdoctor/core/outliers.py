"""Values so far from all others that they are most likely typing errors or codes such as -999."""

from typing import TypeVar

import numpy as np

from fitdoctor.core.arrays import Flags, Floats

Bound = TypeVar("Bound", float, Floats)

FENCE = 10  # in widths of the range that holds all but the outermost 1% of the distinct values
_FEWEST_DISTINCT = 12
# A gap that parts a few values from the rest: in widths of the rest's range, and in usual steps
# of the tail, which spares a long tail.
_GAP_WIDTHS, _GAP_STEPS, _TAIL_VALUES = 2, 4, 20


def fences(ordered: Floats) -> tuple[Floats, Floats]:
    """Where outliers begin, for each sorted row of `ordered`. NaN is ignored."""
    # By distinct values, so that neither a common zero nor a common code shifts the bounds.
    ranks = np.zeros(ordered.shape, np.int32)
    np.cumsum(ordered[:, 1:] > ordered[:, :-1], axis=1, out=ranks[:, 1:])
    top = ranks[:, -1:]
    skip = 1 + top // 100
    low, high = (
        np.take_along_axis(ordered, (ranks >= rank).argmax(axis=1)[:, None], 1).astype(float)
        for rank in (skip, top - skip)
    )
    reach = np.where(top + 1 >= _FEWEST_DISTINCT, FENCE * (high - low), np.inf)
    return low - reach, high + reach


def widened(least: Bound, most: Bound) -> tuple[Bound, Bound]:
    """How far a value may leave the range that was trained on: by that range's width."""
    return 2 * least - most, 2 * most - least


def is_outlier(values: Floats) -> Flags:
    """Which targets lie beyond the fences, or beyond a gap that their tail does not explain."""
    ordered = np.sort(values)
    [low], [high] = fences(ordered[None])
    is_apart = (values > _last_before_gap(ordered)) | (-values > _last_before_gap(-ordered[::-1]))
    return (values < low) | (values > high) | is_apart


def _last_before_gap(ordered: Floats) -> float:
    """The highest value below a gap, or infinity."""
    few = 1 + len(ordered) // 200
    excess = ordered[-few - _TAIL_VALUES - 1 :] - ordered[len(ordered) // 2]
    if len(ordered) < 3 * _TAIL_VALUES or excess[0] <= 0:
        return np.inf
    tops = ordered[-few - 1 :]
    for place in np.flatnonzero(np.diff(tops) > _GAP_WIDTHS * (tops[:-1] - ordered[0])):
        *tail, beyond = np.log(excess[place : place + _TAIL_VALUES + 2])
        if beyond - tail[-1] > _GAP_STEPS * (np.mean(tail[1:]) - tail[0]):
            return float(tops[place])
    return np.inf
