"""Measures how much each row counts in a user's loss: by its class, its tokens or its mask."""

import math
from collections.abc import Callable

import numpy as np

from fitdoctor.backends.torch.objective import FAILURES, Objective, Scored
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import IGNORED
from fitdoctor.core.errors import InputError

Read = Callable[[Ints], Scored]


def row_weights(objective: Objective, read: Read, rows: Ints, at_once: int) -> Floats:
    """Those under which a batch's loss is the mean of its rows' losses; equal if none are."""
    # Shuffled, since a batch of sorted rows may hold one class alone.
    order = np.random.default_rng(0).permutation(len(rows))
    batches = np.array_split(order, math.ceil(len(rows) / at_once))
    losses, wholes, equal = np.empty(len(rows)), [], np.ones(len(rows))
    try:
        for batch in batches:
            scored, places = read(rows[batch]), np.arange(len(batch))
            losses[batch] = objective.of_pairs(scored, places, places)
            wholes.append(objective.of_batch(scored, len(batch)))
    except FAILURES as error:
        raise _not_by_row(str(error)) from error

    def misses(weights: Floats) -> Floats:
        means = np.array([np.average(losses[batch], 0, weights[batch]) for batch in batches])
        return np.nan_to_num(np.abs(means / wholes - 1))

    with np.errstate(all="ignore"):
        if misses(equal).max() < 1e-6:
            return equal
        # A pair's loss lies between its rows', nearer to the heavier one. So each row is paired
        # with whichever is farther from it: the row with the lowest loss or that with the highest.
        counted = np.flatnonzero(losses) if losses.any() else np.arange(len(rows))
        ends = counted[losses[counted].argsort()[[0, -1]]]
        farther = (losses < losses[ends].mean()).astype(np.intp)
        weights = np.empty(len(rows))
        for batch in batches:
            both = np.append(batch, ends)
            scored, places = read(rows[both]), np.arange(len(both))
            partners = len(batch) + farther[both]
            own, pair = (objective.of_pairs(scored, places, each) for each in (places, partners))
            gap = own[partners] - pair
            ratios = np.where(np.abs(gap) > 1e-6 * np.abs(pair), gap / (pair - own), 0)
            weights[batch] = (ratios * np.where(farther[both], ratios[-1], 1))[:-2]
        is_sound = np.isfinite(weights).all() and weights.min() >= 0 and weights.any()
        weights = (weights / weights.max()).clip(IGNORED)
        if is_sound and weights.min() < 0.999 and misses(weights).max() < 1e-4:
            return weights
        if np.median(misses(equal)) > 0.5:
            raise _not_by_row("the rows' losses do not add up to the batch's")
    return equal


def _not_by_row(reason: str) -> InputError:
    return InputError(
        f"The loss must be able to score each row by itself, with rows on the first axis, but "
        f"{reason}. A loss that compares rows, such as a contrastive one, is not supported."
    )
