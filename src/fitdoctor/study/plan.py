"""What is settled before any training: the rows held out, the folds, and the search space."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from fitdoctor.backends.space import SearchSpace
from fitdoctor.core.arrays import Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.effort import Effort
from fitdoctor.core.errors import InputError
from fitdoctor.core.folds import Split, hold_out
from fitdoctor.core.job import Job, M, S
from fitdoctor.core.metrics import Metric
from fitdoctor.execution.trainer import Trainer
from fitdoctor.study.cross_validation import CrossValidator, folds_of
from fitdoctor.study.scored_rows import ScoredRows

FOLDS = 5
HOLDOUT_FROM_ROWS = 10_000
HOLDOUT_PARTS = 8
_FEWEST_HELD_OUT_GROUPS = 10
# More scored rows would tell little, and every candidate keeps its predictions.
_MOST_SCORED_ROWS, _MOST_SCORED_CELLS = 25_000, 1_000_000
_GROUPS_PER_FOLD = 10
_MODULE_SHARE = 0.7  # of an effort's `race_rows`, since a user's module costs far more to train
_COSTLY_SHARE = 0.2


class Splits(NamedTuple):
    rows: Ints  # that the folds may train on
    folds: list[Split]
    held_out: ScoredRows | None = None  # rows that only the headline score sees


@dataclass(frozen=True)
class Plan(Generic[S, M]):
    cv: CrossValidator[S, M]
    space: SearchSpace[S]
    held_out: ScoredRows | None = None

    @property
    def effort(self) -> Effort:
        return self.space.effort

    @property
    def race_folds(self) -> int:
        """Races are decided on the first so many folds."""
        return _folds_for(self.cv.folds, self.space.race_rows)

    def final_round(self, recipes: Sequence[S]) -> list[Job[S]]:
        """The jobs that score these recipes on all folds."""
        return self.cv.jobs([(recipe, self.cv.folds) for recipe in recipes], self.space.records)


def _folds_for(folds: list[Split], scored_rows: float) -> int:
    """As many of the folds as it takes to score so many rows."""
    return math.ceil(min(scored_rows / len(folds[0].score), len(folds)))


def module_splits(
    data: Dataset, count: int, folds: int | None, seed: int, effort: Effort, is_costly: bool
) -> Splits:
    """Any rows after the first `count` are the user's validation rows."""
    rows = np.arange(count)
    if count < len(data):
        return Splits(rows, [Split(rows, np.arange(count, len(data)))])
    splits = folds_of(data, rows, folds or FOLDS, seed, None)
    enough = _folds_for(splits, (_COSTLY_SHARE if is_costly else _MODULE_SHARE) * effort.race_rows)
    most = 1 + effort.rounds if is_costly else FOLDS
    return Splits(rows, splits[: folds or min(enough, most)])


def table_splits(trainer: Trainer[S, M], test: Dataset | None, seed: int) -> Splits:
    return splits_of(trainer.data, trainer.metric, test, seed)


def splits_of(data: Dataset, metric: Metric, test: Dataset | None, seed: int) -> Splits:
    rows: Ints = np.arange(len(data))
    units = len(data) if data.groups is None else int(data.groups.max()) + 1
    most = min(_MOST_SCORED_ROWS, max(1000, _MOST_SCORED_CELLS // data.outputs))
    parts = min(len(data) // most, units // _GROUPS_PER_FOLD)

    held_out = None
    large = len(data) >= HOLDOUT_FROM_ROWS and units >= HOLDOUT_PARTS * _FEWEST_HELD_OUT_GROUPS
    if test is not None:
        if len(test) < 2 or (metric.name == "1-auc" and np.ptp(test.y) == 0):
            raise InputError(
                "The test table needs at least 2 rows, and for AUC at least 2 classes."
            )
        held_out = ScoredRows(test, np.arange(len(test)), metric)
    elif large and (split := hold_out(data, rows, max(HOLDOUT_PARTS, parts // 2), seed)):
        rows, held_out = split.train, ScoredRows(data, split.score, metric)

    # On a large table, a few of the folds already score enough rows.
    scored = FOLDS if len(rows) <= most else 3 if len(rows) <= 4 * most else 2
    return Splits(rows, folds_of(data, rows, max(FOLDS, parts), seed, scored), held_out)
