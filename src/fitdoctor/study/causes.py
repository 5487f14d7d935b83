"""Experiments on why the errors are what they are: signal, rows, time and labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fitdoctor.checks.forecast import forecast_from
from fitdoctor.checks.gains import WORTHWHILE_GAIN, has_signal
from fitdoctor.checks.studies import DataCurve, Labels, ShuffledFolds
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.evidence import Suspect
from fitdoctor.core.folds import Split, make_folds, spaced
from fitdoctor.core.job import M, S
from fitdoctor.core.metrics import METRICS
from fitdoctor.remedies.cleaning import suspicion
from fitdoctor.study.blending import calibrated
from fitdoctor.study.cross_validation import Candidate, CrossValidator
from fitdoctor.study.plan import Plan

_FEWEST_CURVE_ROWS = 32
_STRETCHES = 30  # of time, that stay whole where folds ignore it
_MOST_SUSPECTS = 10_000


def has_targets(cv: CrossValidator[S, M]) -> bool:
    """Whether predictions are classes or values, and not each row's loss."""
    return bool(cv.data.classes or (cv.metric.name != "loss" and cv.data.y.any()))


def beats_constant(cv: CrossValidator[S, M], predictions: Floats) -> bool:
    sample, data, count = cv.sample, cv.data, len(predictions)
    guesses = cv.constant.predictions
    if has_targets(cv) and data.times is None and not cv.is_users_split:
        # The other folds' mean leans away from each fold, so a fixed number can beat it.
        guesses = np.tile(cv.trainer.guess(sample.rows), (count, 1))
    # By the loss, since a good model of a rare class may never beat a constant's accuracy.
    by_loss = sample.difference(predictions, guesses, cv.trainer.loss)
    if data.classes or not has_targets(cv):
        return has_signal(count, by_loss)
    medians = [np.full((len(f.score), 1), np.median(data.y[f.train])) for f in cv.folds]
    # A few huge misses can hide a signal from squared error. Outliers count as hit by both.
    rows = sample.rows[:count]
    y, is_outlier = data.y[rows, None], data.outlier_targets(rows)[:, None]
    ours, theirs = (
        np.where(is_outlier, y, each[:count]) for each in (predictions, np.concatenate(medians))
    )
    return has_signal(count, by_loss, sample.difference(ours, theirs, METRICS["mae"]))


def data_curve_plans(plan: Plan[S, M], settings: S) -> list[tuple[S, list[Split]]]:
    """For a quarter and a half of the rows; none if those are too few."""
    cv, splits = plan.cv, plan.cv.folds[: plan.race_folds]
    if min(len(split.train) for split in splits) < _FEWEST_CURVE_ROWS:
        return []
    # Fewer rows make shorter epochs, and need more of them.
    return [
        (plan.space.lengthened(settings, parts**0.5), [cv.thinned(each, parts) for each in splits])
        for parts in (4, 2)
    ]


def data_curve(plan: Plan[S, M], best: Candidate[S, M]) -> DataCurve | None:
    """Errors on a quarter, a half and all of the rows, and what the last doubling changed."""
    cv, folds = plan.cv, plan.race_folds
    settings, splits = best.settings, cv.folds[:folds]
    if settings is None or not (plans := data_curve_plans(plan, settings)):
        return None
    candidates = [*cv.start(plans)(), cv.gather(settings, best.trials[:folds])]
    if any(each.diverged for each in candidates):
        return None
    predictions = [calibrated(cv, each.predictions) for each in candidates]
    sizes = [
        round(np.mean([len(split.train) for split in used]))
        for used in (plans[0][1], plans[1][1], splits)
    ]
    points = [
        replace(each.point(size), validation=cv.sample.measure(predicted).value)
        for each, size, predicted in zip(candidates, sizes, predictions, strict=True)
    ]
    doubling = cv.sample.difference(predictions[2], predictions[1])
    return DataCurve(points, doubling, forecast_from(points))


def every_row(cv: CrossValidator[S, M], settings: S) -> Labels | None:
    """Predictions on folds that ignore time. No model from here is kept."""
    rows, size = np.arange(len(cv.data)), round(np.mean([len(fold.train) for fold in cv.folds]))
    data = cv.data
    if data.times is not None and data.groups is None and data.time_column is None:
        # A module's rows may be overlapping windows, which would give each other away.
        ranks = np.searchsorted(np.sort(data.times), data.times)
        part = np.unique(ranks * _STRETCHES // len(rows), return_inverse=True)[1] % 5
        folds = [Split(rows[part != each], rows[part == each]) for each in np.unique(part)]
    else:
        folds = make_folds(replace(data, times=None), rows, 5, cv.seed)
    splits = [Split(spaced(fold.train, size), fold.score) for fold in folds]
    trials = cv.runner.run([cv.job(settings, split, at) for at, split in enumerate(splits)])
    predictions = np.empty((len(rows), trials[0].predictions.shape[1]))
    for split, trial in zip(splits, trials, strict=True):
        predictions[split.score] = trial.predictions
    return Labels(cv.data, rows, predictions) if np.isfinite(predictions).all() else None


def shuffled_folds(cv: CrossValidator[S, M], settings: S, treated: Floats) -> ShuffledFolds | None:
    """What a model gains by training on the future, and whether the `treated` one needs that."""
    [forward], shuffled = cv.evaluate([settings]), every_row(cv, settings)
    if forward.diverged or not shuffled:
        return None
    predictions = shuffled.predictions[cv.sample.rows]
    is_followed = cv.sample.difference(predictions, treated).gain < WORTHWHILE_GAIN
    return ShuffledFolds(cv.sample.difference(predictions, forward.predictions), is_followed)


def suspects(labels: Labels, lines: Ints, classes: Sequence[str]) -> list[Suspect]:
    data, rows, predictions = labels.data, labels.rows, labels.predictions
    scores, flagged, _ = suspicion(data.y[rows], predictions)
    places = np.flatnonzero(flagged)
    places = places[np.argsort(-scores[places], kind="stable")[:_MOST_SUSPECTS]]

    y, predicted = data.y[rows[places]], predictions[places]
    if classes:
        own = y.astype(np.intp)
        rivals = np.where(np.arange(len(classes)) == own[:, None], -1, predicted).argmax(axis=1)
        given, likely = ([classes[label] for label in each.tolist()] for each in (own, rivals))
    else:
        given = [f"{value:.15g}" for value in y.tolist()]
        likely = [f"{value:.6g}" for value in predicted[:, 0].tolist()]
    return list(map(Suspect, lines[rows[places]].tolist(), given, likely, scores[places].tolist()))
