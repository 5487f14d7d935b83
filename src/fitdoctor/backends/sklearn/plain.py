"""The steps that take more than a line, in plain scikit-learn.

The study runs these, and the snippet prints their source and that of whatever they call.
"""

from copy import copy, deepcopy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from sklearn.pipeline import Pipeline

from fitdoctor.remedies.cleaning import suspicion, worst_suspects

COPIES = 3  # of each row after augmentation, with the row itself


def unfitted(model: Any) -> Any:
    """scikit-learn cannot clone a CatBoost model that has a list among its settings."""
    if isinstance(model, Pipeline):
        return copy(model).set_params(steps=[(name, unfitted(step)) for name, step in model.steps])
    if type(model).__module__.startswith("catboost"):
        return type(model)(**model.get_params())
    return clone(model, safe=False)


class LabelEncoded(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Takes and predicts any labels, for a classifier that takes only 0, 1, 2..."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **weights: Any) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.estimator.fit(X, codes, **weights)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.estimator.predict(X)]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.estimator.predict_proba(X)


class Rebalanced(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts the class whose probability is highest against its share of the training rows."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **weights: Any) -> Self:
        self.estimator.fit(X, y, **weights)
        return self.count(y, *weights.values())

    def count(self, y: Any, weights: Any = None) -> Self:
        """All that is left to do if the estimator is fitted already."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.sizes_ = np.bincount(codes, weights)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[(self.predict_proba(X) / self.sizes_).argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.estimator.predict_proba(X)


def date_numbers(X: pd.DataFrame, day_first: bool = False) -> np.ndarray:
    """For each column the days since 1970, and its hour, weekday and season as angles."""
    parts = []
    for _, column in X.items():
        dates = pd.to_datetime(
            column, errors="coerce", utc=True, format="mixed", dayfirst=day_first
        )
        days = ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)
        angles = 2 * np.pi * (days[:, None] / np.array([1, 7, 365.25]) % 1)
        parts += [days[:, None], np.sin(angles).round(9), np.cos(angles).round(9)]
    return np.hstack(parts)


def outputs(model: Any, X: pd.DataFrame, classes: np.ndarray) -> np.ndarray:
    """One column of values or, given sorted classes, one of probabilities for each."""
    if len(classes) and hasattr(model, "predict_proba"):
        probabilities = np.zeros((len(X), len(classes)))
        probabilities[:, np.searchsorted(classes, model.classes_)] = model.predict_proba(X.copy())
        return probabilities
    predicted = np.reshape(model.predict(X.copy()), (len(X), 1))
    return (predicted == classes if len(classes) else predicted).astype(float)


def kept_rows(
    model: Any, X: pd.DataFrame, y: np.ndarray, share: float, groups: Any = None, **weights: Any
) -> np.ndarray:
    """All but those, up to `share` of each class, that out-of-fold predictions contradict."""
    classes, codes = np.array([]), np.zeros(len(y), np.intp)
    if is_classifier(model):
        classes, codes = np.unique(y, return_inverse=True)
    ungrouped = StratifiedKFold if len(classes) else KFold
    folds = ungrouped if groups is None else GroupKFold
    predictions = np.empty((len(y), len(classes) or 1))
    for train, test in folds(3, shuffle=True, random_state=0).split(X, codes, groups):
        trained = deepcopy(model)
        trained.fit(X.iloc[train].copy(), y[train], **{k: w[train] for k, w in weights.items()})
        predictions[test] = outputs(trained, X.iloc[test], classes)
    doubts = suspicion(codes if len(classes) else y, predictions)
    return np.delete(np.arange(len(y)), worst_suspects(codes, doubts, share))


def jittered(X: pd.DataFrame, columns: list[Any], noise: float) -> pd.DataFrame:
    """The rows, and then copies with so many standard deviations of noise on these columns."""
    copies, numbers = pd.concat([X] * COPIES, ignore_index=True), X[columns]
    shifts = np.random.default_rng(0).normal(size=(len(copies), len(columns)))
    shifts[: len(X)] = 0
    noisy = copies[columns] + shifts * noise * numbers.std().to_numpy()
    # Within the range seen, since a pipeline may take a logarithm.
    copies[columns] = noisy.clip(numbers.min(), numbers.max(), axis=1)
    return copies
