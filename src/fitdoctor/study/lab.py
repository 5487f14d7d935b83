"""Cross-validates recipes on one set of folds, so that all their differences are paired."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.difference import Difference, finite
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import History, Point
from fitdoctor.core.folds import Split, make_folds
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.metrics import Measurement, Metric, find_metric
from fitdoctor.core.recipe import Recipe
from fitdoctor.engines.network import Network
from fitdoctor.study.runner import Runner

_TIME_BLOCKS = 20
# Folds share training rows, so their errors move together more than row noise alone says.
_OVERLAP_ALLOWANCE = 1.15


@dataclass(frozen=True, eq=False)
class Candidate:
    """A recipe's trials on the first so many folds. The constant guess has no recipe."""

    recipe: Recipe | None
    trials: list[Trial[Network]]
    predictions: Floats  # out of fold, in the order of `Lab.sample.rows`
    error: float  # infinite if any fold diverged

    @property
    def diverged(self) -> bool:
        return self.error == np.inf

    @property
    def train_error(self) -> float:
        return float(np.mean([trial.train_error for trial in self.trials]))

    def point(self, size: int) -> Point:
        return Point(size, finite(self.train_error), finite(self.error))

    def history(self) -> History | None:
        curves = [trial.curves for trial in self.trials if trial.curves]
        if not curves:
            return None

        def mean(name: str) -> Floats:
            with np.errstate(over="ignore"):
                return np.mean([getattr(fold, name) for fold in curves], axis=0)

        steps, validation = curves[0].epochs.tolist(), list(map(finite, mean("validation")))
        scored = [(e, step) for e, step in zip(validation, steps, strict=True) if e is not None]
        best_value, best_step = min(scored, default=(None, None))
        return History(
            find_metric(None, self.predictions.shape[1] > 1).name,
            steps,
            list(map(finite, mean("train"))),
            validation,
            best_step,
            best_value,
            validation[-1],
            [list(map(finite, norms)) for norms in mean("gradient_norms")],
            list(map(finite, mean("mistakes"))),
        )


class Sample:
    """Scored rows, and which of them vary together: a group, or a block of time."""

    def __init__(self, data: Dataset, rows: Ints, metric: Metric, folds: Ints | None = None):
        self.data, self.rows, self.metric, self.folds = data, rows, metric, folds

    @cached_property
    def _clusters(self) -> Ints:
        if self.data.groups is not None:
            return np.unique(self.data.groups[self.rows], return_inverse=True)[1]
        if self.data.times is not None:
            times = self.data.times[self.rows]
            blocks = np.searchsorted(np.sort(times), times) * _TIME_BLOCKS // len(times)
            return np.unique(blocks, return_inverse=True)[1]
        return np.arange(len(self.rows))

    @property
    def loss(self) -> Metric:
        """What training minimises, whatever the metric is."""
        return find_metric(None, self.data.classes)

    def measure(self, predictions: Floats, metric: Metric | None = None) -> Measurement:
        """Predictions may be for the first so many rows only."""
        return (metric or self.metric).measure(
            self.data, self.rows[: len(predictions)], predictions
        )

    def level(self, predictions: Floats) -> Difference:
        """The error itself, with its uncertainty."""
        level = self._compare(self.measure(predictions), Measurement(0.0, np.zeros(1)))
        allowance = 1 if self.folds is None else _OVERLAP_ALLOWANCE
        return level._replace(relative_error=level.relative_error * allowance)

    def _compare(self, new: Measurement, old: Measurement) -> Difference:
        floor = 1 / len(new.influence) if self.data.classes else np.finfo(float).tiny
        with np.errstate(invalid="ignore"):
            influence = new.influence / (new.value + floor) - old.influence / (old.value + floor)

        def variance(parts: Ints) -> tuple[float, int]:
            parts = parts[: len(influence)]
            freedom = int(np.count_nonzero(np.bincount(parts))) - 1
            squares = float(np.sum(np.bincount(parts, influence) ** 2))
            return squares * (freedom + 1) / max(freedom, 1), freedom

        spread, freedom = variance(self._clusters)
        if not freedom:  # One group says nothing about other groups; its rows are all there is.
            spread, freedom = variance(np.arange(len(influence)))
        if self.folds is not None:
            # The luck of training shows between folds, though five give only a rough figure.
            spread = max(spread, (spread + variance(self.folds)[0]) / 2)
        return Difference(new.value - old.value, old.value, spread**0.5, freedom, float(floor))

    def difference(self, new: Floats, old: Floats, metric: Metric | None = None) -> Difference:
        """The error of predictions `new` minus that of `old`, on the rows that both cover."""
        count = min(len(new), len(old))
        return self._compare(self.measure(new[:count], metric), self.measure(old[:count], metric))


class Lab:
    def __init__(
        self, runner: Runner, rows: Ints, folds: int, seed: int, scored_folds: int | None = None
    ) -> None:
        self.runner, self.rows, self.seed = runner, rows, seed
        self.data, self.metric = runner.engine.data, runner.engine.metric
        self.folds = make_folds(self.data, rows, folds, seed)
        if len(self.folds) < 2:
            raise InputError(
                "The rows cannot be split into folds: that takes at least 2 groups."
                if self.data.times is None
                else "The rows cannot be split forward in time: that takes at least 3 distinct "
                "times, and with a group column several groups at each."
            )
        if self.data.times is not None:
            self.folds.reverse()  # Races use the first folds, and the latest rows matter most.
        self.folds = self.folds[:scored_folds]
        numbers = np.repeat(np.arange(len(self.folds)), [len(fold.score) for fold in self.folds])
        scored = np.concatenate([fold.score for fold in self.folds])
        self.sample = Sample(self.data, scored, self.metric, numbers)

    def job(self, recipe: Recipe, split: Split, number: int, record: bool = False) -> Job:
        return Job(recipe, split, (self.seed * 1009 + number) % 2**63, record)

    def evaluate(
        self, recipes: Sequence[Recipe], folds: int | None = None, record: bool = False
    ) -> list[Candidate]:
        """Each recipe on the first `folds` folds, or on all."""
        return self.evaluate_on([(recipe, self.folds[:folds]) for recipe in recipes], record)

    def evaluate_on(
        self, plans: Sequence[tuple[Recipe, list[Split]]], record: bool = False
    ) -> list[Candidate]:
        """For splits that score the rows of the first folds, but may train on others."""
        jobs = [
            self.job(recipe, split, number, record)
            for recipe, splits in plans
            for number, split in enumerate(splits)
        ]
        trials = iter(self.runner.run(jobs))
        return [self.gather(recipe, [next(trials) for _ in splits]) for recipe, splits in plans]

    def loss(self, candidate: Candidate) -> float:
        return self.sample.measure(candidate.predictions, self.sample.loss).value

    def constant(self) -> Candidate:
        return self.gather(None, [self.runner.engine.constant(fold) for fold in self.folds])

    def gather(self, recipe: Recipe | None, trials: list[Trial[Network]]) -> Candidate:
        predictions = np.concatenate([trial.predictions for trial in trials])
        error = finite(self.sample.measure(predictions).value)
        return Candidate(recipe, trials, predictions, np.inf if error is None else error)
