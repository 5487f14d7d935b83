"""Grows scikit-learn's gradient-boosted trees on a table."""

from collections.abc import Callable

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.folds import spaced
from fitdoctor.core.pausing import pause

_MOST_CELLS = 1_000_000
_MOST_LEVELS = 255
_TREES_BETWEEN_PAUSES = 300  # Each pause costs another binning of the rows.

# Found at import: searching for libraries while another thread loads one can deadlock.
_OPENMP = ThreadpoolController().select(user_api="openmp")


def grow(data: Dataset, rows: Ints, count: int, by_mae: bool) -> Callable[[Dataset, Ints], Floats]:
    """What predicts rows with about `count` trees. It gives NaN where none can be grown."""
    rows = spaced(rows, _MOST_CELLS // data.x.shape[1])
    slots = np.flatnonzero(~np.isnan(data.x[rows]).all(axis=0))
    x, y = data.x[np.ix_(rows, slots)], data.y[rows]
    if np.ptp(y) == 0 or not len(slots):
        return lambda table, scored: np.full((len(scored), data.outputs), np.nan)
    per_round = data.classes if data.classes > 2 else 1
    rounds = int(np.clip(count / per_round, 25, 150))
    is_category = (data.levels > 2) & (data.levels <= _MOST_LEVELS)
    most_levels = int(data.levels[is_category].max(initial=0))
    options = {
        "learning_rate": min(0.25, 8 / rounds),
        "max_leaf_nodes": int(np.clip(len(rows) // 100, 6, 31)),
        "min_samples_leaf": int(np.clip(len(rows) // 50, 2, 20)),
        "max_bins": max(int(np.clip(len(rows) // 4, 63, _MOST_LEVELS)), most_levels),
        "l2_regularization": 1.0,
        "categorical_features": is_category[slots],
        "early_stopping": False,
        "warm_start": True,
        "random_state": 0,
    }
    mean, std = (0, 1) if data.classes else (y.mean(), y.std())
    if data.classes:
        trees = HistGradientBoostingClassifier(**options)
    else:
        loss = "absolute_error" if by_mae else "squared_error"
        trees = HistGradientBoostingRegressor(loss=loss, **options)
    weights = None if data.weights is None else data.weights_of(rows)
    with _OPENMP.limit(limits=1):
        for size in reversed(range(rounds, 0, -max(1, _TREES_BETWEEN_PAUSES // per_round))):
            pause()
            trees.set_params(max_iter=size).fit(x, (y - mean) / std, weights)

    def predict(table: Dataset, scored: Ints) -> Floats:
        inputs = table.x[np.ix_(scored, slots)]
        with _OPENMP.limit(limits=1):
            if not data.classes:
                return trees.predict(inputs)[:, None] * std + mean
            shares = np.full((len(scored), data.classes), 0.5 / len(rows) / data.classes)
            shares[:, trees.classes_.astype(np.intp)] = trees.predict_proba(inputs)
        return shares / shares.sum(axis=1, keepdims=True)

    return predict
