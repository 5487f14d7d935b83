"""Errors of predictions. Lower is always better, so no direction is ever guessed.

Predictions are (rows, 1) values for regression and (rows, classes) probabilities otherwise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import IGNORED, Dataset, is_counted
from fitdoctor.core.errors import InputError

MIN_PROBABILITY = 1e-15
_FEW_CLASSES = 8


class Measurement(NamedTuple):
    """An error, and each row's share of its sampling noise (its influence; they sum to 0)."""

    value: float
    influence: Floats


def _mean(losses: Floats, weights: Floats) -> Measurement:
    value = float(losses @ weights)
    return Measurement(value, (losses - value) * weights)


def _mse(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    return _mean((predictions[:, 0] - y) ** 2, weights)


def _rmse(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    squared = _mse(y, predictions, weights)
    root = squared.value**0.5
    return Measurement(root, squared.influence / (2 * root or 1))


def _mae(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    return _mean(np.abs(predictions[:, 0] - y), weights)


def _as_given(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    return _mean(predictions[:, 0], weights)


def _unexplained(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    error, variance = _mse(y, predictions, weights), _mean((y - y @ weights) ** 2, weights)
    ratio = error.value / (variance.value or 1)
    return Measurement(
        ratio, (error.influence - ratio * variance.influence) / (variance.value or 1)
    )


def label_probability(y: Floats, predictions: Floats) -> Floats:
    return predictions[np.arange(len(y)), y.astype(np.intp)]


def _log_loss(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    return _mean(-np.log(np.maximum(label_probability(y, predictions), MIN_PROBABILITY)), weights)


def _brier(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    squares = (predictions**2).sum(axis=1) - 2 * label_probability(y, predictions) + 1
    return _mean(squares / 2 if predictions.shape[1] == 2 else squares, weights)


def _mistakes(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    return _mean((predictions.argmax(axis=1) != y).astype(float), weights)


def _balanced_mistakes(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    labels = y.astype(np.intp)
    balanced = weights / np.bincount(labels, weights)[labels]
    return _mistakes(y, predictions, balanced / balanced.sum())


def _share_below(scores: Floats, others: Floats, weights: Floats) -> Floats:
    order = np.argsort(others)
    running = np.concatenate([[0], np.cumsum(weights[order])])
    left, right = (np.searchsorted(others[order], scores, side) for side in ("left", "right"))
    return (running[left] + running[right]) / (2 * running[-1])


def _misordered(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    """One minus the AUC, averaged over each class against the rest, with DeLong's influence."""
    present = np.unique(y).astype(np.intp)
    if len(present) == 1:
        return Measurement(0.5, np.zeros(len(y)))
    labels = present[1:] if predictions.shape[1] == 2 else present
    value, influence = 0.0, np.zeros(len(y))
    for label in labels:
        scores = predictions[:, label]
        for sign, side in ((-1, y == label), (1, y != label)):
            wrong = _share_below(sign * scores[side], sign * scores[~side], weights[~side])
            half = _mean(wrong, weights[side] / weights[side].sum())
            value += half.value / 2
            influence[side] += half.influence
    return Measurement(value / len(labels), influence / len(labels))


@dataclass(frozen=True)
class Metric:
    name: str
    for_classes: bool
    formula: Callable[[Floats, Floats, Floats], Measurement]
    value: Callable[[Floats, Floats, Floats], Measurement] | None = None  # if influence is costly
    class_factors: tuple[float, ...] = ()  # the decision rule: see `decided`

    def deciding(self, class_factors: tuple[float, ...]) -> "Metric":
        """For a model with this decision rule. Only a metric that counts mistakes minds it."""
        return replace(self, class_factors=class_factors) if "accuracy" in self.name else self

    def suited_to(self, data: Dataset) -> "Metric":
        """With the rule that is best for true probabilities. Nothing in it is tuned."""
        if self.name != "1-balanced_accuracy":
            return self
        sizes = np.bincount(data.y.astype(np.intp), data.weights, data.classes)
        return self.deciding(tuple((sizes.min() / sizes).tolist()))

    def measure(self, data: Dataset, rows: Ints, predictions: Floats) -> Measurement:
        """The error on `rows`. It is NaN if any prediction is not finite."""
        if not np.isfinite(predictions).all():
            return Measurement(np.nan, np.full(len(rows), np.nan))
        weights = data.weights_of(rows)
        if self.class_factors:
            predictions = predictions * self.class_factors
        with np.errstate(over="ignore", invalid="ignore"):
            return self.formula(data.y[rows], predictions, weights / len(rows))

    def error(self, data: Dataset, rows: Ints, predictions: Floats) -> float:
        metric = replace(self, formula=self.value) if self.value else self
        return metric.measure(data, rows, predictions).value


METRICS = {
    "rmse": Metric("rmse", False, _rmse),
    "mse": Metric("mse", False, _mse),
    "mae": Metric("mae", False, _mae),
    "r2": Metric("1-r2", False, _unexplained),
    "log_loss": Metric("log_loss", True, _log_loss),
    "brier": Metric("brier", True, _brier),
    "accuracy": Metric("1-accuracy", True, _mistakes),
    "balanced_accuracy": Metric("1-balanced_accuracy", True, _balanced_mistakes),
    "auc": Metric("1-auc", True, _misordered),
}
# For a user's own loss, a prediction is the row's loss.
OWN_LOSS = Metric("loss", False, _as_given)
_SYNONYMS = {"logloss": "log_loss", "roc_auc": "auc"}


def find_metric(name: str | None, classes: int) -> Metric:
    """The metric that a user named, or the task's default."""
    if name is None:
        return METRICS["log_loss" if classes else "rmse"]
    key = str(name).strip().lower().removeprefix("1-").replace("-", "_").replace(" ", "_")
    key = _SYNONYMS.get(key, key)
    suitable = [key for key, metric in METRICS.items() if metric.for_classes == bool(classes)]
    if key not in suitable:
        task = "classification" if classes else "regression"
        raise InputError(f"{name!r} is not a metric for {task}. Use one of: {', '.join(suitable)}.")
    return METRICS[key]


def decided(probabilities: Floats, class_factors: Sequence[float]) -> Ints:
    """The class whose probability is largest, after any factors have been applied."""
    return (probabilities * class_factors if class_factors else probabilities).argmax(axis=1)


def unweighted(metric: Metric) -> Metric:
    """A loss's class weights are no part of a metric, but the rows that it ignores stay out."""

    def formula(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
        counted = np.where(is_counted(weights), 1, IGNORED)
        return metric.formula(y, predictions, counted / counted.sum())

    return replace(metric, formula=formula)


def softmax(logits: Floats) -> Floats:
    # NumPy is slow to find the largest of a few.
    tops = reduce(np.maximum, logits.T) if logits.shape[1] <= _FEW_CLASSES else logits.max(axis=1)
    with np.errstate(invalid="ignore"):
        odds = logits - tops[:, None]
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def temperature_scaled(predictions: Floats, inverse_temperature: float) -> Floats:
    """Probabilities as if their logits had been multiplied by `inverse_temperature`."""
    if inverse_temperature == 1:
        return predictions
    return softmax(log_probabilities(predictions) * inverse_temperature)


def log_probabilities(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, np.finfo(float).tiny))
