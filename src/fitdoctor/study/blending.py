"""Calibrates, blends and chooses among candidates, from their out-of-fold predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fitdoctor.checks.gains import NEGLIGIBLE_GAIN
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.folds import spaced
from fitdoctor.core.job import M, S
from fitdoctor.core.metrics import MIN_PROBABILITY, log_probabilities, softmax, temperature_scaled
from fitdoctor.study.cross_validation import Candidate, CrossValidator
from fitdoctor.study.scored_rows import ScoredRows

_ROUNDS = 10  # so weights are tenths, which leaves little room to fit noise
_INVERSE_TEMPERATURE_RANGE = np.log([0.02, 3.0])
_CALIBRATION_CELLS = 60_000
_WIDEST_TIE = 0.02


@dataclass(frozen=True)
class Choice:
    weights: Floats  # of each candidate in the blend
    inverse_temperature: Floats  # of each candidate
    blend_inverse_temperature: float
    single: int

    def blend(self, pool: Sequence[Candidate[S, M]], places: Ints) -> Floats:
        parts = [
            self.weights[index] * self.calibrated(pool, index, places)
            for index in np.flatnonzero(self.weights).tolist()
        ]
        return temperature_scaled(np.sum(parts, axis=0), self.blend_inverse_temperature)

    def calibrated(self, pool: Sequence[Candidate[S, M]], index: int, places: Ints) -> Floats:
        return temperature_scaled(pool[index].predictions[places], self.inverse_temperature[index])


def fit_inverse_temperature(sample: ScoredRows, predictions: Floats, places: Ints) -> float:
    """The factor on the logits that minimises log loss at these places of the sample."""
    if not sample.data.classes:
        return 1.0
    places = spaced(places, max(1000, _CALIBRATION_CELLS // sample.data.classes))
    rows, logits = sample.rows[places], log_probabilities(np.asfortranarray(predictions[places]))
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
        log_factor, before = np.clip(log_factor + step, *_INVERSE_TEMPERATURE_RANGE), log_factor
        if abs(log_factor - before) < 0.02:
            break
    return float(np.exp(log_factor))


def calibrated(cv: CrossValidator[S, M], predictions: Floats) -> Floats:
    if not cv.trainer.calibrates:
        return predictions
    places = np.arange(len(predictions))
    return temperature_scaled(predictions, fit_inverse_temperature(cv.sample, predictions, places))


def choose(
    sample: ScoredRows,
    pool: Sequence[Candidate[S, M]],
    places: Ints,
    baseline: int | None,
    calibrates: bool = True,
    blends: bool = True,
) -> Choice:
    """All that is learned from out-of-fold predictions, learned at `places` of the sample alone."""
    # One outlier would otherwise choose whichever model happens to lean its way.
    places = places[~sample.data.outlier_targets(sample.rows[places])]
    rows = sample.rows[places]
    factors = np.array(
        [fit_inverse_temperature(sample, c.predictions, places) if calibrates else 1 for c in pool]
    )
    pairs = zip(pool, factors, strict=True)
    scaled = [temperature_scaled(each.predictions[places], factor) for each, factor in pairs]
    single = _simplest_of_the_best(sample, pool, scaled, rows, baseline)
    if not blends:
        return Choice(np.eye(len(pool))[single], factors, 1.0, single)
    weights, blended = _greedy_weights(sample, scaled, rows), np.zeros_like(pool[0].predictions)
    blended[places] = np.tensordot(weights, scaled, 1)
    return Choice(weights, factors, fit_inverse_temperature(sample, blended, places), single)


def _simplest_of_the_best(
    sample: ScoredRows,
    pool: Sequence[Candidate[S, M]],
    predictions: Sequence[Floats],
    rows: Ints,
    baseline: int | None,
) -> int:
    measured = [sample.metric.measure(sample.data, rows, each) for each in predictions]
    best = min(measured, key=lambda each: each.value)
    tied = [
        index
        for index, each in enumerate(measured)
        if each.value - best.value
        <= min(float(np.linalg.norm(each.influence - best.influence)), _WIDEST_TIE * best.value)
    ]
    # Across families of remedies, the simpler model is the one that fits its training rows less.
    single = max(tied, key=lambda index: pool[index].train_error)
    close = baseline is not None and measured[baseline].value * (1 - NEGLIGIBLE_GAIN) <= best.value
    if baseline is not None and (close or baseline in tied):
        return baseline
    return single


def _greedy_weights(sample: ScoredRows, predictions: Sequence[Floats], rows: Ints) -> Floats:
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
    sample: ScoredRows, pool: Sequence[Candidate[S, M]], choice_at: Callable[[Ints], Choice]
) -> tuple[Floats, Floats]:
    """Predictions of the blend and of the best single recipe, each part's chosen on the others."""
    blend, single = np.empty((2, *pool[0].predictions.shape))
    for part in np.unique(sample.parts):
        own = np.flatnonzero(sample.parts == part)
        choice = choice_at(np.flatnonzero(sample.parts != part))
        blend[own] = choice.blend(pool, own)
        single[own] = choice.calibrated(pool, choice.single, own)
    return blend, single
