"""What a study needs from whatever trains its models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Generic

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.folds import Split, make_folds, spaced
from fitdoctor.core.job import Job, M, S, Trial
from fitdoctor.core.memo import memo
from fitdoctor.core.metrics import Metric, find_metric
from fitdoctor.core.pausing import pause
from fitdoctor.remedies.cleaning import Suspicion, suspicion, worst_suspects

SAMPLE_ROWS = 2000  # for training errors and curves


class Trainer(ABC, Generic[S, M]):
    """Turns jobs on one data set into trials. It can be sent to another process."""

    # Whether jobs may share a process's threads. Users' code shares global random state.
    thread_safe = False
    calibrates = True  # whether a factor on the logits can be built into its models
    judge_folds = 3

    def __init__(self, data: Dataset, metric: Metric) -> None:
        self.data, self.metric = data, metric

    @property
    def loss(self) -> Metric:
        """What training minimises, whatever the metric is."""
        return find_metric(None, self.data.classes)

    @abstractmethod
    def run_together(self, jobs: Sequence[Job[S]]) -> list[Trial[M]]:
        """Train one of the bundles."""

    def judge(self, settings: S) -> S:
        """The model whose predictions decide which labels are cleaned away for `settings`."""
        return settings.changed({"clean": 0.0})

    def bundles(self, jobs: Sequence[Job[S]]) -> list[list[Job[S]]]:
        """The jobs, in groups that are faster to train together."""
        return [[job] for job in jobs]

    def trains_alone(self, job: Job[S]) -> bool:
        """Whether the job may leave its bundle. In a stack, its last bits depend on the others."""
        return True

    def work(self, job: Job[S]) -> float:
        """A job's cost, in any unit."""
        return len(job.split.train)

    def job_bytes(self) -> float:
        """The memory that one job takes, where that is much."""
        return 0

    def constant(self, split: Split) -> Trial[None]:
        """The best guess that ignores the inputs."""
        guess, sample = self.guess(split.train), spaced(split.train, SAMPLE_ROWS)
        train_error = self.metric.error(self.data, sample, np.tile(guess, (len(sample), 1)))
        return Trial(None, np.tile(guess, (len(split.score), 1)), train_error)

    def guess(self, rows: Ints) -> Floats:
        """(outputs,) the classes' shares, or the typical value."""
        y, weights = self.data.y[rows], self.data.weights_of(rows)
        if self.data.classes:
            counts = np.bincount(y.astype(np.intp), weights, self.data.classes) + 0.5
            return counts / counts.sum()
        if self.metric.name == "mae":
            return np.quantile(y, [0.5], weights=weights, method="inverted_cdf")
        return np.array([np.average(y, weights=weights)])

    def cleaned(self, job: Job[S]) -> Job[S]:
        """The job without the training rows that its settings' `clean` leaves out."""
        if not job.settings.clean:
            return job
        rows, doubts = self._judged(self.judge(job.settings), job.split, job.seed)
        labels = self.data.y[rows] if self.data.classes else np.zeros(len(rows))
        removed = rows[worst_suspects(labels, doubts, job.settings.clean)]
        return replace(without(job, removed), settings=job.settings.changed({"clean": 0.0}))

    @cached_property
    def _judged(self) -> Callable[[S, Split, int], tuple[Ints, Suspicion]]:
        return memo(self._doubts, 16)

    def _doubts(self, settings: S, split: Split, seed: int) -> tuple[Ints, Suspicion]:
        rows, predictions = self._out_of_fold(settings, split, seed)
        return rows, suspicion(self.data.y[rows], predictions)

    def _out_of_fold(self, settings: S, split: Split, seed: int) -> tuple[Ints, Floats]:
        """Training rows, and predictions for them from models that saw only other such rows."""
        # Judging a label is not forecasting, so later training rows may judge earlier ones.
        inner = make_folds(replace(self.data, times=None), split.train, self.judge_folds, seed)
        if not inner:
            return split.train, self.constant(Split(split.train, split.train)).predictions
        bundles = self.bundles([Job(settings, part, seed) for part in inner])
        trials = [trial for bundle in bundles for trial in self.run_together(bundle)]
        pause()  # Judges that were cut short must not be remembered.
        rows = np.concatenate([job.split.score for bundle in bundles for job in bundle])
        return rows, np.concatenate([trial.predictions for trial in trials])

    def __getstate__(self) -> dict[str, object]:
        """Without the caches, which each process fills for itself."""
        kind = type(self)
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(kind, name, None), cached_property)
        }


def without(job: Job[S], removed: Ints) -> Job[S]:
    kept = job.split.train[~np.isin(job.split.train, removed)]
    return replace(job, split=Split(kept, job.split.score))
