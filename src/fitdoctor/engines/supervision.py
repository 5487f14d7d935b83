"""What happens between epochs, in any engine: early stopping and the recording of curves."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.folds import hold_out, spaced
from fitdoctor.core.job import Curves, Job, Trained, Trial
from fitdoctor.core.metrics import METRICS, Metric
from fitdoctor.core.stopping import Stopper
from fitdoctor.engines.rules import READINGS, reading_epochs
from fitdoctor.engines.trainer import SAMPLE_ROWS, Trainer

STOPPING_PARTS = 7  # early stopping watches one seventh of the training rows
_STOPPING_ROWS = 10_000


class Learner(Protocol):
    """A model in training."""

    @property
    def diverged(self) -> bool: ...
    def predict(self, rows: Ints) -> Floats: ...
    def gradient_norms(self) -> Floats: ...
    def snapshot(self) -> Any: ...
    def restore(self, snapshot: Any) -> None: ...


class Supervision:
    """Train on `rows` up to each epoch that `stops` yields, and then ask for the `trial`."""

    def __init__(
        self,
        trainer: Trainer[Any],
        job: Job,
        readings: int = READINGS,
        sample_rows: int = SAMPLE_ROWS,
    ) -> None:
        self._trainer, self._job, recipe = trainer, job, job.recipe
        self.rows, self._watched = job.split.train, None
        # The stopping point is chosen on rows of its own, never on those that score the job.
        if recipe.early_stopping and (
            split := hold_out(trainer.data, self.rows, STOPPING_PARTS, job.seed)
        ):
            self.rows, self._watched = split.train, spaced(split.score, _STOPPING_ROWS)
        self._sample = spaced(self.rows, sample_rows)
        self._due = reading_epochs(recipe.epochs, readings if job.record else 0).tolist()
        self._readings: list[Floats] = []
        self._stopper, self._best = Stopper(recipe.patience), None

    def stops(self, learner: Learner) -> Iterator[int]:
        for epoch in self._due if self._watched is None else range(self._due[-1] + 1):
            yield epoch
            if self._watched is not None and epoch:
                if self._stopper.improves(epoch, self._error(learner, self._watched)):
                    self._best = learner.snapshot()
                if self._stopper.is_done(epoch):
                    return
            if epoch in self._due[:-1]:
                self._readings.append(self._reading(learner))

    def trial(self, learner: Learner, model: Callable[[], Trained], size: int) -> Trial[Trained]:
        if self._best is not None:
            learner.restore(self._best)
        curves = None
        if self._job.record:
            # From where training stopped, the curves show the weights that were kept.
            rest = [self._reading(learner)] * (len(self._due) - len(self._readings))
            table = np.array(self._readings + rest)
            curves = Curves(
                np.array(self._due), table[:, 0], table[:, 1], table[:, 2], table[:, 3:]
            )
        predictions = learner.predict(self._job.split.score)
        if learner.diverged:
            predictions[:] = np.nan
        train_error = self._error(learner, self._sample)
        return Trial(model(), predictions, train_error, curves, self._stopper.best_epoch, size)

    def _error(self, learner: Learner, rows: Ints, metric: Metric | None = None) -> float:
        return (metric or self._trainer.metric).error(
            self._trainer.data, rows, learner.predict(rows)
        )

    def _reading(self, learner: Learner) -> Floats:
        # Not in the user's metric: a bounded one could not show training blow up.
        data, loss, scored = self._trainer.data, self._trainer.loss, self._job.split.score
        predictions = learner.predict(scored)
        mistakes = METRICS["accuracy"].error(data, scored, predictions) if data.classes else np.nan
        errors = self._error(learner, self._sample, loss), loss.error(data, scored, predictions)
        return np.concatenate([errors, [mistakes], learner.gradient_norms()])
