"""Curves that are given in Python, as lists, arrays, series or tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.runs import Curve, RunCurves
from fitdoctor.logs.choice import with_direction
from fitdoctor.logs.curves import metric_curve


def curves_from(
    train: Any, validation: Any, steps: Any, train_steps: Any, metrics: Mapping[str, Any], unit: str
) -> RunCurves:
    train, validation = _values(train, "train_loss"), _values(validation, "val_loss")
    if not len(train) and not len(validation):
        raise InputError("train_loss and val_loss are both empty. Give a loss for each epoch.")
    count = len(validation) or len(train)
    places = _steps(steps, count, "steps", "val_loss")

    def spread(length: int) -> Ints:
        """Each of `length` readings goes with the validation that follows it."""
        if abs(length - count) == 1 and steps is None:
            return np.arange(length)
        following = np.ceil(np.arange(1, length + 1) * count / max(length, 1)).astype(np.intp)
        return places[following - 1]

    scores = []
    for typed, given in metrics.items():
        name, higher_is_better = with_direction(typed)
        values = _values(given, typed)
        scores.append(metric_curve(name, _curve(spread(len(values)), values), higher_is_better))
    if train_steps is not None:
        train_steps = _steps(train_steps, len(train), "train_steps", "train_loss")
    trained = _curve(spread(len(train)) if train_steps is None else train_steps, train)
    return RunCurves(trained, _curve(places[: len(validation)], validation), tuple(scores), unit)


def _values(given: Any, name: str) -> "np.ma.MaskedArray[Any, Any]":
    """None is a gap, and NaN a reading."""
    try:
        if given is None:
            given = []
        if isinstance(given, str | bytes | Mapping):
            raise TypeError
        if isinstance(given, np.ndarray) and given.dtype.kind in "iuf" and given.ndim == 1:
            return np.ma.array(given, dtype=float)
        items = given.tolist() if hasattr(given, "tolist") else given
        items = [item.item() if hasattr(item, "item") else item for item in items]
        items = [item[0] if isinstance(item, list) and len(item) == 1 else item for item in items]
        values = [0.0 if item is None else float(item) for item in items]
        return np.ma.array(values, mask=[item is None for item in items], dtype=float)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise InputError(
            f"{name} must be a flat sequence of numbers, one for each epoch or step. "
            "For a file, use diagnose_logs."
        ) from None


def _steps(given: Any, count: int, name: str, of: str) -> Ints:
    if given is None:
        return np.arange(count)
    steps: Floats = _values(given, name).filled(np.nan)
    if len(steps) != count:
        raise InputError(f"{name} has {len(steps)} values but {of} has {count}. Give one for each.")
    if not (np.abs(steps) < 2**53).all() or (steps % 1).any() or (np.diff(steps) < 0).any():
        raise InputError(f"{name} must be whole numbers in rising order.")
    return steps.astype(np.int64)


def _curve(steps: Ints, values: "np.ma.MaskedArray[Any, Any]") -> Curve:
    return Curve(steps, values.data)[~np.ma.getmaskarray(values)]
