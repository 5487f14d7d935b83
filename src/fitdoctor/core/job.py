"""The seam between a study and its engines: a job goes in, a trial comes out."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.folds import Split

Trained = TypeVar("Trained")


@dataclass(frozen=True)
class Job:
    """Equal jobs on one data set give equal trials, whatever runs beside them."""

    recipe: Any  # a `Prescription` of the kind that the trainer takes
    split: Split
    seed: int
    record: bool = False  # whether to record curves, which does not change the training


@dataclass(frozen=True, eq=False)
class Curves:
    """The training loss, in evaluation mode and without any penalty."""

    epochs: Ints  # (readings,) completed, from 0
    train: Floats
    validation: Floats
    mistakes: Floats  # the share of validation rows misclassified; NaN for regression
    gradient_norms: Floats  # (readings, layers), of the weights, before clipping


@dataclass(frozen=True, eq=False)
class Trial(Generic[Trained]):
    model: Trained
    predictions: Floats  # for the split's scored rows; not finite if training diverged
    train_error: float
    curves: Curves | None = None
    best_epoch: int | None = None  # where early stopping went back to
    size: int = 0  # the model's parameters, where they can be counted
    cut_short: bool = False  # stopped by the budget, and worth having only as a last resort
    failure: str = ""  # what a user's estimator raised
    removed: int = 0  # training rows that cleaning took out
    penalty: float | None = None  # that a linear path chose
