"""Finds out whether a user's estimator can take the table as it is, and what its last step gets."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from fitdoctor.core.arrays import Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.folds import Split, thin
from fitdoctor.core.job import Job
from fitdoctor.core.tuning import Tuning
from fitdoctor.engines.estimator import EstimatorTrainer

_PROBE_ROWS = 500
_MOST_LEVELS = 100


def adapt(trainer: EstimatorTrainer) -> Any:
    """Gives the trainer an encoder if its estimator needs one. Returns a fit to a few rows."""
    data, frame = replace(trainer.data, groups=None), trainer.frame
    rows = thin(data, np.arange(len(data)), max(1, len(data) // _PROBE_ROWS), 0)
    rows = np.union1d(rows, _gaps(frame))
    job = Job(Tuning(), Split(rows, rows), 0)
    with warnings.catch_warnings(action="ignore"):
        try:
            return trainer.fitted(job)
        except (ValueError, TypeError) as error:
            failure = error
        usable = frame.select_dtypes(exclude=["datetime", "datetimetz"])
        trainer.encoder = _encoder(usable.loc[:, [str(n).strip() in data.columns for n in usable]])
        try:
            return trainer.fitted(job)
        except (ValueError, TypeError):
            raise InputError(
                f"{trainer.estimator!r} cannot be fitted on this table: {failure}"
            ) from failure


def _gaps(frame: pd.DataFrame) -> Ints:
    """The first row with a missing value in each column, which a probe must not miss."""
    return np.unique(frame.isna().to_numpy().argmax(axis=0))


def _encoder(frame: pd.DataFrame) -> Any:
    numbers = list(frame.select_dtypes("number"))
    levels = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MOST_LEVELS, sparse_output=False
    )
    filler = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    others = [name for name in frame if name not in numbers]
    return ColumnTransformer([("numbers", filler, numbers), ("categories", levels, others)])


def reaching_the_last_step(fitted: Any, frame: pd.DataFrame) -> tuple[int, bool]:
    """How many features can be selected from, and whether they are dense."""
    rows = frame.iloc[np.append(_gaps(frame), 0)]
    has_steps = isinstance(fitted, Pipeline) and len(fitted) > 1
    with warnings.catch_warnings(action="ignore"):
        try:
            features = fitted[:-1].transform(rows) if has_steps else rows
            if hasattr(features, "nnz"):
                return features.shape[1], False
            is_full = np.isfinite(np.asarray(features, float)).all()
        except (ValueError, TypeError):
            return 0, False
    return (features.shape[1], True) if is_full else (0, False)
