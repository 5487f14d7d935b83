"""Splits of rows that respect classes, groups and time."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np

from fitdoctor.core.arrays import Ints
from fitdoctor.core.dataset import Dataset

# With a time column, the earliest rows are only ever trained on.
_WARM_UP_SHARE = 0.5
# With both groups and time, each fold scores one of this many parts of the groups.
_GROUP_PARTS = 3


def digest(*row_sets: Ints) -> bytes:
    return b"".join(blake2b(rows.tobytes(), digest_size=16).digest() for rows in row_sets)


@dataclass(frozen=True)
class Split:
    """Rows to train on and rows to score. Splits with the same rows are equal."""

    train: Ints = field(compare=False)
    score: Ints = field(compare=False)
    key: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", digest(self.train, self.score))

    def __reduce__(self) -> tuple[Any, ...]:
        """Every job that goes to another process carries one, so rising rows travel as bits."""
        if not len(self.train) or (np.diff(self.train) <= 0).any():
            return Split, (self.train, self.score)
        is_trained = np.zeros(self.train[-1] + 1, bool)
        is_trained[self.train] = True
        return _from_bits, (np.packbits(is_trained), self.score)


def _from_bits(bits: np.ndarray, score: Ints) -> Split:
    return Split(np.flatnonzero(np.unpackbits(bits).view(bool)), score)


def make_folds(
    data: Dataset, rows: Ints, count: int, seed: int, wanted: int | None = None
) -> list[Split]:
    """Up to `count` splits of `rows` that score no row twice; fewer where groups run out.

    With `wanted`, only about so many are made: the first, or the latest in time.
    """
    if data.times is not None:
        shares = np.linspace(_WARM_UP_SHARE, 1, count + 1).tolist()
        return _forward(data, rows, shares[-1 - (wanted or count) :], seed)
    fold = deal(data, rows, count, seed)
    numbers = range(count)[:wanted]
    splits = [Split(rows[fold != number], rows[fold == number]) for number in numbers]
    return [split for split in splits if len(split.train) and len(split.score)]


def hold_out(data: Dataset, rows: Ints, parts: int, seed: int) -> Split | None:
    """Set aside one of `parts` equal parts of `rows`: the latest, given a time column."""
    if data.times is not None:
        return next(iter(_forward(data, rows, [1 - 1 / parts, 1], seed)), None)
    # Dealing starts with the largest group and the rarest class, which training needs most.
    part = deal(data, rows, parts, seed)
    last = part == part.max()
    return None if last.all() else Split(rows[~last], rows[last])


def thin(data: Dataset, rows: Ints, parts: int, seed: int) -> Ints:
    """One of `parts` equal parts of `rows`, in whole groups."""
    return rows[deal(data, rows, parts, seed) == 0]


def spaced(rows: Ints, limit: int) -> Ints:
    """At most `limit` of `rows`: a fixed sample that no period in the rows can line up with."""
    if len(rows) <= limit:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), limit, replace=False))]


def deal(data: Dataset, rows: Ints, count: int, seed: int) -> Ints:
    """A part number for each row. Groups stay whole, and classes and sizes are spread evenly."""
    groups = rows if data.groups is None else data.groups[rows]
    if data.groups is None and not data.classes and (np.diff(rows) > 0).all():
        return np.random.default_rng(seed).permutation(len(rows)) % count  # the same, unsorted
    _, first, group_of, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    keys = [np.random.default_rng(seed).permutation(len(sizes)), -sizes]
    if data.classes:
        labels = data.y[rows].astype(np.intp)
        # A group counts as its rarest class, so that rare classes reach many parts.
        rank = np.argsort(np.argsort(np.bincount(labels), kind="stable"))[labels]
        rarest = rank[first]
        np.minimum.at(rarest, group_of, rank)
        keys.append(rarest)
    turn = np.empty(len(sizes), np.intp)
    turn[np.lexsort(keys)] = np.arange(len(sizes))
    return (turn % count)[group_of]


def _forward(data: Dataset, rows: Ints, shares: list[float], seed: int) -> list[Split]:
    assert data.times is not None
    times = data.times[rows]
    # Equal times stay on one side, and the earliest time always trains.
    moments = np.unique(times)
    cuts = np.quantile(times, shares[:-1], method="higher")
    cuts = np.unique(cuts[cuts > moments[0]])
    if len(cuts) < min(2, len(shares) - 1):  # A few times hold most of the rows.
        cuts = np.unique(np.quantile(moments, shares[:-1], method="higher"))
    part = None if data.groups is None else deal(data, rows, _GROUP_PARTS, seed)
    splits = []
    for number, (begin, end) in enumerate(zip(cuts, [*cuts[1:], np.inf], strict=True)):
        train, score = times < begin, (begin <= times) & (times < end)
        if part is not None:
            scored = part == number % _GROUP_PARTS
            # Groups that do not span the cut need no parting.
            shared = np.isin(data.groups[rows], data.groups[rows[train]])  # type: ignore[index]
            score &= scored | ~shared
            train &= ~np.isin(data.groups[rows], data.groups[rows[score]])  # type: ignore[index]
        if train.any() and score.any():
            splits.append(Split(rows[train], rows[score]))
    return splits
