"""Runs jobs on all cores, each once, until they are done or the budget is spent."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from fitdoctor.core.dataset import Dataset
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.metrics import Metric
from fitdoctor.engines.engine import Engine
from fitdoctor.engines.network import Network
from fitdoctor.engines.threads import thread_pool
from fitdoctor.study.progress import Progress

Item = TypeVar("Item")


class OutOfTime(Exception):
    """The budget is spent. Trials that were finished are kept."""


class Runner:
    def __init__(
        self, data: Dataset, metric: Metric, pool: ThreadPoolExecutor, progress: Progress
    ) -> None:
        self.engine = Engine(data, metric, self.pause)
        self.progress = progress
        self.deadline = math.inf  # on the clock of `time.monotonic`
        self._futures: dict[Job, Future[Trial[Network] | None]] = {}
        self.cut_short = False
        self.stopped = threading.Event()
        self._pool = pool

    @property
    def has_deadline(self) -> bool:
        return math.isfinite(self.deadline)

    def pause(self) -> None:
        if self.stopped.is_set() or time.monotonic() > self.deadline:
            self.cut_short = True
            raise OutOfTime

    def batches(self, items: list[Item]) -> list[list[Item]]:
        """All at once, to fill the cores; but under a budget, finishing some beats starting all."""
        return [[item] for item in items] if self.has_deadline else [items]

    def submit(self, task: Callable[[], Item]) -> Future[Item]:
        return self._pool.submit(task)

    def start(self, jobs: Sequence[Job]) -> None:
        """Queue the jobs that are neither finished nor queued, and return at once."""
        fresh = [job for job in dict.fromkeys(jobs) if not self._is_taken_up(job)]
        if not self.has_deadline:
            # Long jobs first, so that the cores finish together. Under a budget, order is priority.
            fresh.sort(key=self.engine.work, reverse=True)
        self.progress.expect(len(fresh))
        self._futures |= {job: self._pool.submit(self._finish, job) for job in fresh}

    def collect(self, jobs: Sequence[Job]) -> list[Trial[Network] | None]:
        """Wait for started jobs. Those that the budget cut short give None."""
        return [self._futures[self._stand_in(job)].result() for job in jobs]

    def run(self, jobs: Sequence[Job]) -> list[Trial[Network]]:
        self.start(jobs)
        trials = list(filter(None, self.collect(jobs)))
        if len(trials) < len(jobs):
            raise OutOfTime
        return trials

    def _stand_in(self, job: Job) -> Job:
        """Recording changes nothing else, so a recorded trial serves for both."""
        recorded = replace(job, record=True)
        return recorded if job not in self._futures and recorded in self._futures else job

    def _is_taken_up(self, job: Job) -> bool:
        future = self._futures.get(self._stand_in(job))
        return future is not None and not (future.done() and future.result() is None)

    def _finish(self, job: Job) -> Trial[Network] | None:
        with suppress(OutOfTime):
            trial = self.engine.run(job)
            self.progress.advance()
            return trial
        return None


@contextmanager
def running(
    data: Dataset, metric: Metric, threads: int | None, progress: Progress
) -> Iterator[Runner]:
    """A runner whose threads have all stopped when the block ends, by Ctrl-C too."""
    with progress.shown(), thread_pool(threads) as pool:
        runner = Runner(data, metric, pool, progress)
        try:
            yield runner
        finally:
            runner.stopped.set()
