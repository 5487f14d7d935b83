"""A run's curves at a length fit for a report, with the best and the last reading exact."""

import math

import numpy as np

from fitdoctor.checks.shape import LARGEST
from fitdoctor.core.arrays import Floats
from fitdoctor.core.evidence import History, Scores
from fitdoctor.core.runs import Curve, MetricCurve, RunCurves

MOST_POINTS = 1000


def history_of(curves: RunCurves) -> History:
    validation, train = curves.validation, _condensed(curves.train)
    finite = np.isfinite(validation.values)
    kept = np.linspace(0, len(validation) - 1, min(len(validation), MOST_POINTS)).astype(np.intp)
    best = None
    if finite.any():
        best = int(np.where(finite, validation.values, np.inf).argmin())
        kept = np.union1d(kept, [best])
    shown = validation[kept]
    values = _plain(shown.values)
    metric = curves.metrics[0] if curves.metrics and len(curves.metrics[0].curve) else None
    mistakes = _mistakes(metric, shown) if metric else []
    return History(
        metric="loss",
        steps=shown.steps.tolist(),
        train=_plain(train.values),
        validation=values,
        best_step=None if best is None else int(validation.steps[best]),
        best_value=None if best is None else float(validation.values[best]),
        last_value=values[-1] if values else None,
        gradient_norms=[],
        mistakes=mistakes,
        unit=curves.unit,
        train_steps=None if np.array_equal(train.steps, shown.steps) else train.steps.tolist(),
        scores=_scores(metric) if metric and not mistakes else None,
    )


def _condensed(curve: Curve) -> Curve:
    """Means over each step, and over stretches of steps where there are too many."""
    starts = np.flatnonzero(np.diff(curve.steps, prepend=curve.steps[:1] - 1))
    if len(starts) == len(curve) <= MOST_POINTS:
        return curve
    starts = starts[:: math.ceil(len(starts) / MOST_POINTS)]
    ends = np.append(starts[1:], len(curve))
    values = np.where(np.isfinite(curve.values), curve.values, np.nan).astype(float)
    sums = np.add.reduceat(values.clip(-LARGEST, LARGEST), starts)
    return Curve(curve.steps[ends - 1], sums / (ends - starts))


def _mistakes(metric: MetricCurve, shown: Curve) -> list[float | None]:
    if not metric.is_accuracy:
        return []
    return _plain(1 - np.interp(shown.steps, metric.curve.steps, metric.shares))


def _scores(metric: MetricCurve) -> Scores:
    curve, train = _condensed(metric.curve), _condensed(metric.train)
    return Scores(
        metric.name,
        curve.steps.tolist(),
        _plain(curve.values),
        metric.higher_is_better,
        train.steps.tolist(),
        _plain(train.values),
    )


def _plain(values: Floats) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]
