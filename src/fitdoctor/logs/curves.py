"""Turns a log's chosen series into curves: one set for each fit that the log holds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from fitdoctor.core.arrays import Ints
from fitdoctor.core.runs import Curve, MetricCurve, Run, RunCurves
from fitdoctor.logs import names, sheets
from fitdoctor.logs.choice import SeriesChoice
from fitdoctor.logs.log import Log, LoggedSeries
from fitdoctor.logs.restarts import fresh_starts, in_order

_NOTHING = LoggedSeries(np.empty(0, np.intp), np.empty(0))


@dataclass(frozen=True, eq=False)
class LoggedRun:
    path: Path
    run: Run  # its name is only what tells it from other runs at the same path
    curves: RunCurves

    @property
    def main_curve(self) -> Curve:
        return self.curves.validation or self.curves.train or self.curves.metrics[0].curve


def runs_in(log: Log, choice: SeriesChoice) -> Iterator[LoggedRun]:
    notes = [*log.notes, *choice.notes]
    train, validation = _summed(log, choice.train), _summed(log, choice.validation)
    train, validation = _without_fillers(log, train, validation)
    train = _with_hidden_nan(log, train, validation, notes)
    metric = log.series.get(choice.metric, _NOTHING)
    held_out = validation if len(validation.rows) else metric
    unit, clock = _clock(log, train, held_out, notes)
    if _ends_in_a_recheck(train, validation, clock):
        notes.append("The last validation scores a finished model again, and was left out.")
        kept = validation.rows < validation.rows[-1]
        metric = metric.where(kept) if len(metric.rows) == len(kept) else metric
        validation = validation.where(kept)
    series = {
        "train": train,
        "validation": validation,
        "metric": metric,
        "train metric": log.series.get(choice.train_metric, _NOTHING),
        "rates": log.series.get(next(filter(names.is_learning_rate, log.series), ""), _NOTHING),
    }
    counter = log.epochs if unit == "reading" and log.epochs is not None else clock.astype(float)
    cuts = fresh_starts(counter, train.rows, held_out.rows, log.headers)
    for number, (start, end) in enumerate(pairwise([0, *cuts, len(clock)]), 1):
        offset = clock[start] - 1 if unit == "reading" else 0
        logged = {}
        for role, each in series.items():
            part = slice(*np.searchsorted(each.rows, [start, end]))
            logged[role] = Curve(clock[each.rows[part]] - offset, each.values[part])
        name = f"{log.label} (fit {number} of {len(cuts) + 1})" if cuts else log.label
        fit = _one_fit(log, choice, logged, name.strip(), unit, [*notes])
        if fit.run.series:
            yield fit


def _one_fit(
    log: Log, choice: SeriesChoice, logged: dict[str, Curve], name: str, unit: str, notes: list[str]
) -> LoggedRun:
    curves = {role: in_order(curve) for role, curve in logged.items()}
    replaced = {role: len(logged[role]) - len(curves[role]) for role in logged}
    if count := replaced["validation"] or replaced["train"]:
        notes.append(f"The run was resumed, and later readings replace {count:,} earlier.")
    used = {
        "train": " + ".join(choice.train),
        "validation": " + ".join(choice.validation),
        "metric": choice.metric,
    }
    run = Run(name, log.format, {role: used[role] for role in used if len(curves[role])}, notes)
    score = metric_curve(choice.metric, curves["metric"], choice.higher_is_better)
    metrics = (replace(score, train=curves["train metric"]),) if len(score.curve) else ()
    losses = curves["train"], curves["validation"]
    return LoggedRun(log.path, run, RunCurves(*losses, metrics, unit, rates=curves["rates"]))


def metric_curve(name: str, curve: Curve, higher_is_better: bool) -> MetricCurve:
    spelled = set(names.words(name))
    chance = None
    if spelled & {"auc", "auroc"} and not spelled & {"pr", "precision"}:
        chance = 0.5
    elif spelled & {"r2", "kappa", "mcc"}:
        chance = 0.0
    return MetricCurve(
        name, curve, higher_is_better, chance, names.classifies(name), plain_name=names.plain(name)
    )


def _summed(log: Log, parts: list[str]) -> LoggedSeries:
    total, *rest = [log.series[name] for name in parts] or [_NOTHING]
    for part in rest:
        # In a store that keeps series apart, the parts share steps, not rows.
        ours, others = (s.rows if log.steps is None else log.steps[s.rows] for s in (total, part))
        mine = theirs = np.arange(min(len(ours), len(others)))
        if not np.array_equal(ours[mine], others[mine]):
            _, mine, theirs = np.intersect1d(ours, others, return_indices=True)
            mine, theirs = np.sort(mine), theirs[np.argsort(mine)]
        with np.errstate(all="ignore"):
            total = LoggedSeries(total.rows[mine], total.values[mine] + part.values[theirs])
    return total


def _without_fillers(
    log: Log, train: LoggedSeries, validation: LoggedSeries
) -> tuple[LoggedSeries, LoggedSeries]:
    """Some loggers write NaN or zero for a loss that was not measured."""
    if log.format == sheets.ULTRALYTICS:
        return train, validation.where(validation.values != 0)
    trained, validated = (s.where(~np.isnan(s.values)) for s in (train, validation))
    padded = np.isin(train.rows, validated.rows) & np.isnan(train.values)
    if not padded.any() or not len(trained.rows) or np.isin(trained.rows, validated.rows).any():
        return train, validation
    # The two take turns. Rows with neither are a failure if they last, and are not one summary.
    neither = (train.rows > trained.rows[-1]) & ~padded
    return train.where(~np.isnan(train.values) | (neither & (neither.sum() > 1))), validated


def _with_hidden_nan(
    log: Log, train: LoggedSeries, validation: LoggedSeries, notes: list[str]
) -> LoggedSeries:
    """Hugging Face's Trainer logs a loss of NaN as 0, and pandas writes it as an empty cell."""
    for name, norms in log.series.items():
        if "grad norm" in names.plain(name) and len(norms.rows) == len(train.rows):
            hidden = (train.values == 0) & np.isnan(norms.values)
            if hidden.any():
                notes.append("A loss of 0 beside a gradient of NaN was read as NaN.")
                return LoggedSeries(train.rows, np.where(hidden, np.nan, train.values))
    if log.epochs is None or log.format == sheets.WANDB or not len(train.rows):
        return train
    rows = np.arange(len(log.epochs))
    blank = rows[len(train.rows) :]
    dense = train.rows[-1] == len(train.rows) - 1 and not np.isin(validation.rows, blank).any()
    if dense and len(blank) > 1 and (np.diff(log.epochs[blank[0] - 1 :]) > 0).all():
        notes.append("The epochs go on with empty losses, which were read as NaN.")
        return LoggedSeries(rows, np.append(train.values, np.full(len(blank), np.nan)))
    return train


def _ends_in_a_recheck(train: LoggedSeries, validation: LoggedSeries, clock: Ints) -> bool:
    """Scripts often reload the best weights and validate once more, which would hide a rise."""
    if len(validation.rows) < 3 or not len(train.rows) or validation.rows[-1] <= train.rows[-1]:
        return False
    *earlier, before, last = validation.values.tolist()
    beyond = clock[validation.rows[-1]] > clock[train.rows[-1]]
    again = clock[validation.rows[-1]] == clock[validation.rows[-2]]
    exact = round(last, 5) != last  # rounded losses can be equal by chance
    return bool(last != before and last in earlier and (beyond or again or exact))


def _clock(
    log: Log, train: LoggedSeries, validation: LoggedSeries, notes: list[str]
) -> tuple[str, Ints]:
    """Epochs where they tell the validations apart, else steps, else the rows' own order."""
    main = validation.rows if len(validation.rows) else train.rows
    epochs, steps = log.epochs, log.steps
    if steps is not None and epochs is not None:
        turns = np.diff(epochs[train.rows]) > 0
        if turns.any() and (np.diff(steps[train.rows])[turns] <= 0).mean() > 0.5:
            steps = None  # it counts within an epoch
    if steps is not None and len(main) > 1 and np.ptp(steps[main]) == 0:
        steps = None
    if epochs is not None and (epochs[main] % 1 == 0).all():
        moves = np.diff(epochs[main]) != 0
        if moves.sum() >= 0.75 * len(moves) or (steps is None and moves.any()):
            return "epoch", np.ceil(epochs).astype(np.int64)
    if steps is not None:
        return "step", np.ceil(steps).astype(np.int64)
    length = max(series.rows[-1] for series in log.series.values()) + 1
    rows = np.arange(max(length, train.rows.max(initial=0) + 1))
    if epochs is None and np.array_equal(main, rows[: len(main)]):
        notes.append("There is no epoch or step, so epochs were counted from 0.")
        return "epoch", rows
    notes.append("There is no whole epoch or step, so readings were counted from 1.")
    return "reading", np.searchsorted(main, rows) + 1
