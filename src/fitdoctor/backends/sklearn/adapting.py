"""Finds out whether a user's estimator can take the table as it is, and what its last step gets."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from fitdoctor.backends.sklearn.introspection import class_name
from fitdoctor.backends.sklearn.overrides import overridden
from fitdoctor.backends.sklearn.plain import date_numbers
from fitdoctor.backends.sklearn.settings import EstimatorSettings
from fitdoctor.backends.sklearn.trainer import EstimatorTrainer, reason
from fitdoctor.core.arrays import Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.folds import Split, thin
from fitdoctor.core.job import Job
from fitdoctor.tables.schema import Field

_PROBE_ROWS = 500
_MOST_LEVELS = 100


def adapt(trainer: EstimatorTrainer, fields: dict[str, Field]) -> Any:
    """Gives the trainer an encoder if its estimator needs one. Returns a fit to a few rows.

    `fields` says what each usable column holds.
    """
    data, frame = replace(trainer.data, groups=None), trainer.frame
    rows = thin(data, np.arange(len(data)), max(1, len(data) // _PROBE_ROWS), 0)
    rows = np.union1d(rows, _rows_with_missing(frame))
    try:
        return _probe(trainer, rows)
    except Exception as error:  # Each library has errors of its own.
        failure = reason(error)
    trainer.encoder = _encoder(frame, fields)
    try:
        return _probe(trainer, rows)
    except Exception as error:
        if reason(error) != failure:
            failure += f" With the columns encoded: {reason(error)}"
        raise InputError(
            f"{class_name(trainer.estimator)} cannot be fitted on this table: {failure}"
        ) from error


def _probe(trainer: EstimatorTrainer, rows: Ints) -> Any:
    fitted = trainer.fitted(Job(EstimatorSettings(), Split(rows, rows), 0)).estimator
    predictions = trainer.predictions(fitted, trainer.frame.iloc[rows[:200]])
    trainer.gives_zeros = bool(trainer.data.classes) and not predictions.all()
    return fitted


def _rows_with_missing(frame: pd.DataFrame) -> Ints:
    """The first row with a missing value in each column, which a probe must not miss."""
    return np.unique(frame.isna().to_numpy().argmax(axis=0))


def _encoder(frame: pd.DataFrame, fields: dict[str, Field]) -> Any:
    numbers, others, is_odd = [], [], False
    dates: dict[bool, list[Any]] = {False: [], True: []}  # by whether text has the day first
    for place, (label, values) in enumerate(frame.items()):
        if not (field := fields.get(str(label).strip())):
            continue
        kind = field.type
        key = label if isinstance(label, str) else place  # A number is taken as a position.
        if kind == "date":
            dates[_has_day_first(values, field)].append(key)
        elif values.dtype.kind in "iuf":
            numbers.append(key)
        elif kind == "number" and not isinstance(values.dtype, pd.CategoricalDtype):
            _check_readable(values)
            numbers.append(key)
        else:
            others.append(key)
            is_odd |= values.dtype == object or getattr(values.dtype, "na_value", None) is pd.NA
    levels = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MOST_LEVELS, sparse_output=False
    )
    if is_odd:  # The encoder sorts its levels, which fails on mixed types and on pandas' NA.
        levels = make_pipeline(FunctionTransformer(np.asarray, kw_args={"dtype": "str"}), levels)
    filler = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    parts = [("numbers", filler, numbers), ("categories", levels, others)]
    for day_first, keys in dates.items():
        reader = FunctionTransformer(date_numbers, kw_args={"day_first": day_first})
        steps = make_pipeline(reader, clone(filler), StandardScaler())
        parts.append(("dates_day_first" if day_first else "dates", steps, keys))
    # Never a dataframe, since boosters refuse names with characters such as [ or a comma.
    return ColumnTransformer([part for part in parts if part[2]]).set_output(transform="default")


def _has_day_first(values: pd.Series, field: Field) -> bool:
    if values.dtype.kind == "M":
        return False
    texts = values.dropna().astype(str).str.strip()
    is_dotted = texts.str.match(r"\d\d?\.").any() and field.spelling.day_first is None
    return bool(is_dotted or (field.spelling.day_first and texts.str.match(r"\d\d?\D").any()))


def _check_readable(values: pd.Series) -> None:
    try:
        values.astype(float)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Column {values.name!r} holds numbers as text that an estimator cannot read "
            f"({error}). Convert it to numbers first, or pass the file's path as the table."
        ) from error


def reaching_the_last_step(fitted: Any, frame: pd.DataFrame) -> tuple[int, bool]:
    """How many features can be selected from, and whether they are dense."""
    rows = frame.iloc[np.append(_rows_with_missing(frame), 0)].copy()
    has_steps = isinstance(fitted, Pipeline) and len(fitted) > 1
    with overridden(fitted, get_config()):
        try:
            features = fitted[:-1].transform(rows) if has_steps else rows
            if hasattr(features, "nnz"):
                return features.shape[1], False
            is_full = np.isfinite(np.asarray(features, float)).all()
        except (ValueError, TypeError):
            return 0, False
    return (features.shape[1], True) if is_full else (0, False)
