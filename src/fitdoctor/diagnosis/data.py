"""Findings about the table itself."""

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.evidence import ColumnUse, DataSummary, Finding
from fitdoctor.core.folds import spaced
from fitdoctor.diagnosis import thresholds as limit
from fitdoctor.diagnosis.verdict import Cure, is_sure

_LEAK_ROWS = 5000
_FEWEST_ROWS = 30


def leaks(data: Dataset) -> list[Finding]:
    """Columns that give the target away: sorted by one, neighbouring rows share their target."""
    if len(data) < _FEWEST_ROWS or len(set(data.columns)) < 2:
        return []
    rows = np.arange(len(data))
    if data.groups is not None and np.bincount(data.groups).mean() < 2:
        rows = np.unique(data.groups, return_index=True)[1]  # Copies would be their own neighbours.
    # Shuffled first, so that ties do not inherit the order of a file sorted by target.
    rows = np.random.default_rng(0).permutation(spaced(rows, _LEAK_ROWS))
    y = data.y[rows]
    neighbours = y[np.argsort(data.x[rows].T, axis=1, kind="stable")]
    if data.classes:
        shares = np.bincount(y.astype(np.intp)) / len(y)
        unavoidable = np.count_nonzero(shares) - 1
        jumps = (np.diff(neighbours) != 0).sum(axis=1) - unavoidable
        by_chance = len(y) * (1 - shares @ shares) - unavoidable
    else:
        ranks = np.searchsorted(np.sort(y), neighbours).astype(float)
        jumps, by_chance = (np.diff(ranks) ** 2).sum(axis=1), 2 * len(y) * ranks[0].var()
    if by_chance < _FEWEST_ROWS / 3:
        return []
    explained = 1 - jumps / by_chance
    bar = limit.LEAK_CLASSES if data.classes else limit.LEAK_NUMBERS
    found = {data.columns[slot]: explained[slot] for slot in np.flatnonzero(explained >= bar)}
    return [
        Finding(
            "leak",
            f"Column {name!r} alone gives the target away: it explains {share:.1%} of it.",
            {"column": name, "explained": float(share)},
            "If it is not known before the target is, ignore that column and fit again.",
        )
        for name, share in list(found.items())[:10]
    ]


def irrelevant_columns(uses: list[ColumnUse], columns: int, cures: list[Cure]) -> Finding | None:
    """Raised where feature selection helped, and keeps few columns steadily."""
    cure = next((c for c in cures if c.remedy == "feature-selection" and is_sure(c)), None)
    steady = [use.name for use in uses if (use.kept or 0) >= limit.STEADY and use.importance > 0]
    if not cure or not 0 < len(steady) <= min(columns, len(uses)) / 2:
        return None
    names = ", ".join(map(repr, steady[:8])) + ", ..." * (len(steady) > 8)
    return Finding(
        "irrelevant-columns",
        f"Few of the {columns:,} columns matter: selection steadily keeps {names}, and dropping "
        f"the rest lowers the start's error by {cure.difference.gain:.0%}.",
        {"columns": steady, "gain": cure.difference.gain},
        "The others may not be worth collecting.",
    )


def identifiers(summary: DataSummary) -> list[Finding]:
    return [
        Finding(
            "id-column",
            f"Column {dropped.column!r} looks like an id, and was left out.",
            {"column": dropped.column},
            "A model could only memorise it.",
        )
        for dropped in summary.dropped
        if dropped.reason.startswith("looks like an id")
    ][:10]


def crowded_categories(data: Dataset, most: int) -> list[Finding]:
    return [
        Finding(
            "many-levels",
            f"Column {data.columns[slot]!r} has {data.levels[slot]:,} levels. Only the {most:,} "
            "most common are told apart.",
            {"column": data.columns[slot], "levels": int(data.levels[slot])},
            "A coarser version of it may serve better.",
        )
        for slot in np.flatnonzero(data.levels > most)[:10]
    ]


def repeated_rows(copies: int) -> Finding:
    return Finding(
        "repeated-rows",
        f"{copies:,} {'row repeats' if copies == 1 else 'rows repeat'} another exactly. All were "
        "kept, each on the same side of every split as its twin.",
        {"copies": copies},
        "Do the same in your own splits.",
    )


def noisy_labels(data: Dataset, rows: Ints, probabilities: Floats) -> Finding | None:
    """Classes that overlap are confused near their border. Wrong labels are found everywhere."""
    surest_first = np.argsort(-probabilities.max(axis=1), kind="stable")
    wrong = (probabilities.argmax(axis=1) != data.y[rows])[surest_first]
    third = len(rows) // 3
    if third < _FEWEST_ROWS:
        return None
    surest, middling = wrong[:third].mean(), wrong[third : 2 * third].mean()
    noise = np.sqrt(surest * (1 - surest) / third)
    guessing = 1 - np.bincount(data.y[rows].astype(np.intp)).max() / len(rows)
    floor = surest - 2 * noise > limit.NOISY_LABELS and middling < 1.4 * surest + noise
    if not floor or wrong.mean() > 0.8 * guessing:
        return None
    return Finding(
        "noisy-labels",
        f"About {surest:.0%} of the labels look wrong: even the third of the rows about which the "
        "treated model is surest contradict it that often.",
        {"share": float(surest), "share_in_middle_third": float(middling)},
        "Check the rows in suspects.csv, from the top.",
    )
