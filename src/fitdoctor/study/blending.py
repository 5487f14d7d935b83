"""Calibrates, blends and chooses among candidates, from their out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.folds import spaced
from fitdoctor.core.metrics import MIN_PROBABILITY, log_probabilities, sharpen, softmax
from fitdoctor.diagnosis.thresholds import NEGLIGIBLE_GAIN
from fitdoctor.study.lab import Candidate, Sample

_ROUNDS = 10  # so weights are tenths, which leaves little room to fit noise
_SHARPNESS_RANGE = np.log([0.02, 3.0])
_CALIBRATION_CELLS = 60_000
_WIDEST_TIE = 0.02


@dataclass(frozen=True)
class Choice:
    weights: Floats  # of each candidate in the blend
    sharpness: Floats  # of each candidate
    blend_sharpness: float
    single: int

    def blend(self, pool: Sequence[Candidate], places: Ints) -> Floats:
        parts = [
            self.weights[index] * self.calibrated(pool, index, places)
            for index in np.flatnonzero(self.weights).tolist()
        ]
        return sharpen(np.sum(parts, axis=0), self.blend_sharpness)

    def calibrated(self, pool: Sequence[Candidate], index: int, places: Ints) -> Floats:
        return sharpen(pool[index].predictions[places], self.sharpness[index])


def fit_sharpness(sample: Sample, predictions: Floats, places: Ints) -> float:
    """The factor on the logits that minimises log loss at these places of the sample."""
    if not sample.data.classes:
        return 1.0
    places = spaced(places, max(1000, _CALIBRATION_CELLS // sample.data.classes))
    rows, logits = sample.rows[places], log_probabilities(predictions[places])
    weights = sample.data.weights_of(rows)
    # Half an imagined mistake keeps the factor finite when the rows hold none.
    doubt = 0.5 / (len(rows) + 1)
    at_label = logits[np.arange(len(rows)), sample.data.y[rows].astype(np.intp)]
    wanted = weights @ ((1 - doubt) * at_label + doubt * logits.mean(axis=1))
    log_factor = 0.0
    for _ in range(12):
        factor = np.exp(log_factor)
        weighted = softmax(logits * factor) * logits
        means = weighted.sum(axis=1)
        curvature = weights @ (np.einsum("ij,ij->i", weighted, logits) - means**2)
        step = np.clip((wanted - weights @ means) / max(factor * curvature, 1e-9), -1, 1)
        log_factor, before = np.clip(log_factor + step, *_SHARPNESS_RANGE), log_factor
        if abs(log_factor - before) < 0.02:
            break
    return float(np.exp(log_factor))


def choose(sample: Sample, pool: Sequence[Candidate], places: Ints, start: int | None) -> Choice:
    """All that is learned from out-of-fold predictions, learned at `places` of the sample alone."""
    # One wild target would otherwise choose whichever model happens to lean its way.
    places = places[~sample.data.wild_targets(sample.rows[places])]
    data, rows = sample.data, sample.rows[places]
    sharpness = np.array([fit_sharpness(sample, each.predictions, places) for each in pool])
    calibrated = [
        sharpen(each.predictions[places], factor)
        for each, factor in zip(pool, sharpness, strict=True)
    ]
    weights = _greedy_weights(sample, calibrated, rows)
    blended = np.zeros_like(pool[0].predictions)
    blended[places] = np.tensordot(weights, calibrated, 1)

    measured = [sample.metric.measure(data, rows, each) for each in calibrated]
    best = min(measured, key=lambda each: each.value)
    tied = [
        index
        for index, each in enumerate(measured)
        if each.value - best.value
        <= min(float(np.linalg.norm(each.influence - best.influence)), _WIDEST_TIE * best.value)
    ]
    # Across families of remedies, the simpler model is the one that fits its training rows less.
    single = max(tied, key=lambda index: pool[index].train_error)
    close = start is not None and measured[start].value * (1 - NEGLIGIBLE_GAIN) <= best.value
    if start is not None and (close or start in tied):
        single = start
    return Choice(weights, sharpness, fit_sharpness(sample, blended, places), single)


def _greedy_weights(sample: Sample, predictions: Sequence[Floats], rows: Ints) -> Floats:
    """Add, again and again, whichever candidate lowers the blend's loss most."""
    data = sample.data
    y, row_weights = data.y[rows], data.weights_of(rows)
    if data.classes:
        # Accuracy and AUC are too coarse to blend by, and would not keep probabilities honest.
        columns = np.array([each[np.arange(len(y)), y.astype(np.intp)] for each in predictions])
    else:
        columns = np.array([each[:, 0] - y for each in predictions])

    def losses(blends: Floats) -> Floats:
        if data.classes:
            return -np.log(np.maximum(blends, MIN_PROBABILITY))
        return np.abs(blends) if sample.metric.name == "mae" else blends**2

    counts = np.zeros(len(columns))
    for size in range(1, _ROUNDS + 1):
        counts[np.argmin(losses((counts @ columns + columns) / size) @ row_weights)] += 1
    return counts / _ROUNDS


def cross_fit(
    sample: Sample, pool: Sequence[Candidate], start: int | None
) -> tuple[Floats, Floats]:
    """Predictions of the blend and of the best single recipe, each fold's chosen on the others."""
    assert sample.folds is not None
    blend, single = np.empty((2, *pool[0].predictions.shape))
    for fold in np.unique(sample.folds):
        own = np.flatnonzero(sample.folds == fold)
        choice = choose(sample, pool, np.flatnonzero(sample.folds != fold), start)
        blend[own] = choice.blend(pool, own)
        single[own] = choice.calibrated(pool, choice.single, own)
    return blend, single
