"""Answers that reach the model by a way that will be closed when it is used."""

from collections.abc import Collection

import numpy as np

from fitdoctor.core.arrays import Floats
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.evidence import Finding
from fitdoctor.core.folds import spaced
from fitdoctor.diagnosis import thresholds as limit

_MOST_ROWS, _FEWEST_ROWS = 5000, 30
_MOST_MISSING = 0.3


def leaking_columns(data: Dataset, spared: Collection[str]) -> list[Finding]:
    """Columns that give the target away: sorted by one, neighbouring rows share their target."""
    if len(data) < _FEWEST_ROWS or len(set(data.columns)) < 2:
        return []
    rows = np.arange(len(data))
    if data.groups is not None and data.groups.max() >= _FEWEST_ROWS:
        rows = np.unique(data.groups, return_index=True)[1]  # Others would be their own neighbours.
    # Shuffled first, so that ties do not inherit the order of a file sorted by target.
    rows = np.random.default_rng(0).permutation(spaced(rows, _MOST_ROWS))
    x, y = data.x[rows].T, data.y[rows]
    if not data.classes:
        y = np.unique(y, return_inverse=True)[1].astype(float)
    neighbours, missing = y[np.argsort(x, axis=1, kind="stable")], np.isnan(x).sum(axis=1)
    explained = np.zeros(len(x))
    for count in np.unique(missing[missing <= _MOST_MISSING * len(rows)]):
        present = neighbours[missing == count, : len(rows) - count]  # NaN sorts last
        explained[missing == count] = _explained(present, data.classes > 0)
    bar = limit.LEAK_CLASSES if data.classes else limit.LEAK_NUMBERS
    found = {data.columns[slot]: explained[slot] for slot in np.flatnonzero(explained >= bar)}
    return [
        Finding(
            "leak",
            f"Column {name!r} alone gives the target away: it explains {share:.1%} of it.",
            {"column": name, "explained": float(share)},
            "If it is not known before the target is, ignore that column and fit again.",
        )
        for name, share in found.items()
        if name not in spared
    ][:10]


def _explained(targets: Floats, classes: bool) -> Floats:
    """For each row: 1 if its targets are as orderly as sorted ones, and 0 if as shuffled ones."""

    def jumps(sequences: Floats) -> Floats:
        steps = np.diff(sequences)
        return (steps != 0 if classes else steps**2).sum(axis=1)

    fewest = jumps(np.sort(targets))
    by_chance = jumps(np.random.default_rng(0).permutation(targets, axis=1)) - fewest
    explained = 1 - (jumps(targets) - fewest) / by_chance.clip(1)
    return np.where(by_chance >= _FEWEST_ROWS / 3, explained, 0)


def overlapping_test(shared: int, rows: int, where: str = "test table") -> Finding:
    return Finding(
        "test-overlap",
        f"{shared:,} of the {where}'s {rows:,} rows are among the training rows too, which "
        "flatters the score.",
        {"rows": shared},
        "Remove them from one of the two, unless fresh rows repeat old ones as often.",
    )


def head_start(error: float, constant: float) -> Finding:
    return Finding(
        "head-start",
        f"Before any training, the model's loss on these rows is {error:.3g}, against "
        f"{constant:.3g} for a constant guess. If its weights were trained on these rows, every "
        "score here is too good.",
        {"untrained": error, "constant": constant},
        "If they may have been, pass validation rows that it has never seen.",
    )
