"""Gradient-boosted trees: a reference model, never a part of the treated one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.folds import spaced
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.settings import Settings
from fitdoctor.execution.trainer import SAMPLE_ROWS, Trainer

_MOST_SLOTS, _MOST_CLASSES = 500, 30  # past these, trees would take longer than the study
_TREES = 400  # over all folds and classes

Predict = Callable[[Dataset, Ints], Floats]


@dataclass(frozen=True)
class TreeSettings(Settings):
    trees: int


def suits_trees(data: Dataset) -> bool:
    return data.x.shape[1] <= _MOST_SLOTS and data.classes <= _MOST_CLASSES


def shared_among(folds: int) -> TreeSettings:
    return TreeSettings(_TREES // folds)


class TreeTrainer(Trainer[TreeSettings, Predict]):
    def bundles(self, jobs: Sequence[Job[TreeSettings]]) -> list[list[Job[TreeSettings]]]:
        # In one thread, since they spend much of their time in Python.
        return [list(jobs)] if jobs else []

    def trains_alone(self, job: Job[TreeSettings]) -> bool:
        return False

    def run_together(self, jobs: Sequence[Job[TreeSettings]]) -> list[Trial[Predict]]:
        return list(map(self._run, jobs))

    def _run(self, job: Job[TreeSettings]) -> Trial[Predict]:
        from fitdoctor.backends.sklearn.trees import grow  # scikit-learn is slow to import

        data, sample = self.data, spaced(job.split.train, SAMPLE_ROWS // 4)
        predict = grow(data, job.split.train, job.settings.trees, self.metric.name == "mae")
        train_error = self.metric.error(data, sample, predict(data, sample))
        return Trial(predict, predict(data, job.split.score), train_error)
