"""Gradient-boosted trees from scikit-learn: a yardstick, never a part of the model."""

from collections.abc import Callable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from fitdoctor.core.arrays import Floats
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.folds import Split, spaced

_MOST_SLOTS, _MOST_CLASSES, _MOST_ROWS, _MOST_LEVELS = 500, 30, 50_000, 255
_TREES = 400  # over all folds and classes


def tree_predictions(
    data: Dataset, splits: Sequence[Split], loss: str, pause: Callable[[], None]
) -> Floats | None:
    """For the splits' scored rows in order; None where trees would take longer than the study."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    if data.x.shape[1] > _MOST_SLOTS or data.classes > _MOST_CLASSES:
        return None
    per_round = len(splits) * (data.classes if data.classes > 2 else 1)
    rounds = int(np.clip(_TREES / per_round, 25, 150))
    parts = []
    for split in splits:
        pause()
        rows = spaced(split.train, _MOST_ROWS)
        x, y = data.x[rows], data.y[rows]
        slots = np.flatnonzero(~np.isnan(x).all(axis=0))
        if np.ptp(y) == 0 or not len(slots):
            return None
        options = {
            "max_iter": rounds,
            "learning_rate": min(0.25, 8 / rounds),
            "max_leaf_nodes": int(np.clip(len(rows) // 100, 6, 31)),
            "min_samples_leaf": int(np.clip(len(rows) // 50, 2, 20)),
            "l2_regularization": 1.0,
            "categorical_features": ((data.levels > 2) & (data.levels <= _MOST_LEVELS))[slots],
            "early_stopping": False,
            "random_state": 0,
        }
        scored = data.x[split.score][:, slots]
        with threadpool_limits(1, "openmp"):
            if data.classes:
                trees = HistGradientBoostingClassifier(**options)
                trees.fit(x[:, slots], y, data.weights_of(rows))
                part = np.full((len(scored), data.classes), 0.5 / len(rows) / data.classes)
                part[:, trees.classes_.astype(np.intp)] = trees.predict_proba(scored)
                parts.append(part / part.sum(axis=1, keepdims=True))
            else:
                mean, spread = y.mean(), y.std()
                trees = HistGradientBoostingRegressor(loss=loss, **options)
                trees.fit(x[:, slots], (y - mean) / spread, data.weights_of(rows))
                parts.append(trees.predict(scored)[:, None] * spread + mean)
    return np.concatenate(parts)
