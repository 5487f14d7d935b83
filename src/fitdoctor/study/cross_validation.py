"""Cross-validates recipes on one set of folds, so that all their differences are paired."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, cast

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.difference import finite
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import History, Point
from fitdoctor.core.folds import Split, make_folds, thin
from fitdoctor.core.job import Job, M, S, Trial
from fitdoctor.execution.runner import Runner
from fitdoctor.study.scored_rows import ScoredRows


@dataclass(frozen=True, eq=False)
class Candidate(Generic[S, M]):
    """A recipe's trials on the first so many folds. The constant guess has no settings."""

    settings: S | None
    trials: list[Trial[M]]
    error: float  # infinite if any fold diverged

    @property
    def predictions(self) -> Floats:
        """Out of fold, in the order of `CrossValidator.sample.rows`."""
        return np.concatenate([trial.predictions for trial in self.trials])

    @property
    def diverged(self) -> bool:
        return self.error == np.inf

    @property
    def train_error(self) -> float:
        return float(np.mean([trial.train_error for trial in self.trials]))

    def point(self, size: int) -> Point:
        return Point(size, finite(self.train_error), finite(self.error))

    def history(self, loss: str) -> History | None:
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
            loss,
            steps,
            list(map(finite, mean("train"))),
            validation,
            best_step,
            best_value,
            validation[-1],
            [list(map(finite, norms)) for norms in mean("gradient_norms")],
            list(map(finite, mean("mistakes"))),
        )


def folds_of(data: Dataset, rows: Ints, count: int, seed: int, scored: int | None) -> list[Split]:
    """The first `scored` of `count` folds. Races use the first, so the latest rows come first."""
    folds = make_folds(data, rows, count, seed, scored and max(scored, 2))
    if len(folds) < 2:
        raise InputError(
            "The rows cannot be split into folds: that takes at least 2 groups."
            if data.times is None
            else "The rows cannot be split forward in time: that takes at least 3 distinct "
            "times, and with a group column several groups at each."
        )
    return (folds if data.times is None else folds[::-1])[:scored]


class CrossValidator(Generic[S, M]):
    def __init__(self, runner: Runner[S, M], rows: Ints, folds: list[Split], seed: int) -> None:
        self.runner, self.rows, self.folds, self.seed = runner, rows, folds, seed
        self.trainer, self.budget = runner.trainer, runner.budget
        self.data, self.metric = self.trainer.data, self.trainer.metric
        self._thinned: dict[tuple[Split, int], Split] = {}
        numbers = np.repeat(np.arange(len(folds)), [len(fold.score) for fold in folds])
        scored = np.concatenate([fold.score for fold in folds])
        self.sample = ScoredRows(
            self.data, scored, self.metric, numbers if len(folds) > 1 else None
        )

    @property
    def is_users_split(self) -> bool:
        return len(self.folds[0].train) == len(self.rows)

    def job(self, settings: S, split: Split, number: int, record: bool = False) -> Job[S]:
        return Job(settings, split, (self.seed * 1009 + number) % 2**63, record)

    def jobs(self, plans: Sequence[tuple[S, list[Split]]], record: bool = False) -> list[Job[S]]:
        return [
            self.job(recipe, split, number, record)
            for recipe, splits in plans
            for number, split in enumerate(splits)
        ]

    @cached_property
    def all_rows(self) -> Split:
        """For a final model, which nothing is left to score."""
        return Split(np.arange(len(self.data)), np.arange(1))

    def final_job(self, settings: S) -> Job[S]:
        return self.job(settings, self.all_rows, len(self.folds))

    def evaluate(
        self, recipes: Sequence[S], folds: int | None = None, record: bool = False
    ) -> list[Candidate[S, M]]:
        """Each recipe on the first `folds` folds, or on all."""
        return self.start([(recipe, self.folds[:folds]) for recipe in recipes], record)()

    def start(
        self, plans: Sequence[tuple[S, list[Split]]], record: bool = False
    ) -> Callable[[], list[Candidate[S, M]]]:
        """Queue the jobs; the result waits for them. Splits score the rows of the first folds."""
        jobs = self.jobs(plans, record)
        self.runner.start(jobs)

        def finished() -> list[Candidate[S, M]]:
            trials = iter(self.runner.run(jobs))
            return [self.gather(each, [next(trials) for _ in splits]) for each, splits in plans]

        return finished

    def thinned(self, fold: Split, parts: int) -> Split:
        """The fold with one of so many parts of its training rows."""
        if (fold, parts) not in self._thinned:
            rows = thin(self.data, fold.train, parts, self.seed)
            self._thinned[fold, parts] = Split(rows, fold.score)
        return self._thinned[fold, parts]

    def loss(self, candidate: Candidate[S, M]) -> float:
        return self.sample.measure(candidate.predictions, self.trainer.loss).value

    def history(self, candidate: Candidate[S, M]) -> History | None:
        return candidate.history(self.trainer.loss.name)

    @cached_property
    def constant(self) -> Candidate[S, M]:
        return self.gather(None, list(map(self.constant_trial, self.folds)))

    def constant_trial(self, split: Split) -> Trial[M]:
        """It holds no model, so it goes only with settings of None."""
        return cast(Trial[M], self.trainer.constant(split))

    def gather(self, settings: S | None, trials: list[Trial[M]]) -> Candidate[S, M]:
        predictions = np.concatenate([trial.predictions for trial in trials])
        error = finite(self.sample.error(predictions))
        return Candidate(settings, trials, np.inf if error is None else error)
