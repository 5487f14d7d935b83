"""Diagnoses a run that is already recorded, from its curves or its logs."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fitdoctor.checks.losses import LoggedLosses
from fitdoctor.checks.verdict import judge
from fitdoctor.core.errors import InputError
from fitdoctor.core.runs import Run, RunCurves
from fitdoctor.logs.arrays import curves_from
from fitdoctor.logs.choice import Wanted, choose
from fitdoctor.logs.curves import LoggedRun, runs_in
from fitdoctor.logs.read import read_runs
from fitdoctor.logs.records import sheets_within
from fitdoctor.logs.sheets import logs_in
from fitdoctor.report.report import Report


def diagnose(
    train_loss: Any,
    val_loss: Any = None,
    *,
    steps: Any = None,
    train_steps: Any = None,
    metrics: Mapping[str, Any] | None = None,
    chance: float | None = None,
    target_loss: float | None = None,
    unit: str = "epoch",
) -> Report:
    """The verdict on a run, from its losses in order, or from a history: Keras's `History`, a
    dictionary of lists or a list of dictionaries, whose series are chosen as in a log.

    `steps` says when each validation loss was measured; by default they count from 0. A training
    loss of another length is spread over the same span, unless `train_steps` places it.
    `metrics` holds validation scores by name, the one that matters most first. A name that is not
    a usual one needs ":max" or ":min" after it. `chance` is what guessing scores on that first
    metric, and `target_loss` a validation loss known to be within reach: either can show
    underfitting.
    """
    history = getattr(train_loss, "history", train_loss)
    is_records = isinstance(history, list) and any(isinstance(row, dict) for row in history[:1])
    if isinstance(history, Mapping) or is_records:
        if any(given is not None for given in (val_loss, steps, train_steps, metrics)):
            raise InputError("A history holds its own series and steps, so give no others with it.")
        found = _last_fit(history, getattr(train_loss, "epoch", None))
        _check_chance(chance, found.curves)
        return _report(found.curves, replace(found.run, name="run"), chance, target_loss)
    curves = curves_from(train_loss, val_loss, steps, train_steps, metrics or {}, unit)
    _check_chance(chance, curves)
    series = {}
    if len(curves.train):
        series["train"] = "train_loss"
    if len(curves.validation):
        series["validation"] = "val_loss"
    if curves.metrics:
        series["metric"] = curves.metrics[0].name
    return _report(curves, Run("run", "arrays", series), chance, target_loss)


def diagnose_logs(
    path: str | os.PathLike[str],
    *,
    train_loss: str | None = None,
    val_loss: str | None = None,
    metric: str | None = None,
    chance: float | None = None,
    target_loss: float | None = None,
    on_skip: Callable[[str], None] | None = None,
) -> list[Report]:
    """A report on each run in a log, or in a folder and all below it.

    `train_loss`, `val_loss` and `metric` name series in place of those that would be chosen.
    `chance` and `target_loss` are as in `diagnose`. A log that is passed over is told to
    `on_skip`, or else raises a warning.
    """
    skip = on_skip or (lambda message: warnings.warn(message, stacklevel=4))
    runs = read_runs(path, Wanted(train_loss, val_loss, metric), skip)
    if chance is not None and not any(found.curves.metrics for found in runs):
        raise InputError("The chance level is of a metric, and none was found. Name the metric.")
    return [_report(found.curves, found.run, chance, target_loss) for found in runs]


def _last_fit(history: Any, epochs: Any) -> LoggedRun:
    """Keras keeps no epoch beside a validation, so those are taken to be evenly spaced."""
    history, notes = _as_lists(history), []
    if isinstance(history, dict) and isinstance(losses := history.get("loss"), list):
        first = epochs[0] + 1 if epochs else 1  # as Keras prints them
        for name, values in history.items():
            if epochs and isinstance(values, list) and 0 < len(values) < len(losses):
                every = len(losses) // len(values)
                notes = [f"Validation was taken to follow every {every} epochs."]
                due = [(first + at) % every == 0 for at in range(len(losses))]
                due = due if sum(due) >= len(values) else [True] * len(losses)
                rest = iter(values)
                history[name] = [next(rest, None) if is_due else None for is_due in due]
        if epochs or len(history.get("val_loss", losses)) == len(losses):
            history.setdefault("epoch", list(range(first, first + len(losses))))
    logs = [log for sheet in sheets_within(history) for log in logs_in(sheet, Path("the history"))]
    if not (runs := [found for log in logs for found in runs_in(log, choose(log, Wanted()))]):
        raise InputError("The history holds no lists of numbers. Has the run begun?")
    if len(runs) > 1:
        notes.append(f"This is the last of {len(runs)} fits.")
    runs[-1].run.notes.extend(notes)
    return runs[-1]


def _as_lists(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {str(name): _as_lists(values) for name, values in given.items()}
    if isinstance(given, tuple):
        return list(given)
    return given.tolist() if hasattr(given, "tolist") else given


def _check_chance(chance: float | None, curves: RunCurves) -> None:
    if chance is not None and not curves.metrics:
        raise InputError("chance is a level of a metric. Give the metric too, in metrics.")


def _report(curves: RunCurves, run: Run, chance: float | None, target: float | None) -> Report:
    for name, value in ("chance level", chance), ("target loss", target):
        if value is not None and not math.isfinite(value):
            raise InputError(f"The {name} must be a finite number; got {value}.")
    if chance is not None:
        curves = replace(
            curves, metrics=tuple(replace(m, chance=chance) for m in curves.metrics[:1])
        )
    losses = LoggedLosses(replace(curves, target_loss=target))
    return Report(replace(judge(losses), history=losses.history, run=run, subject="log"))
