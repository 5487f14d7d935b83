"""Runs jobs on all cores, each once, until they are done or the budget is spent."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import numba
from threadpoolctl import threadpool_limits

from fitdoctor.core.dataset import Dataset
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.metrics import Metric
from fitdoctor.engines.engine import Engine
from fitdoctor.engines.network import Network
from fitdoctor.study.progress import Progress

Item = TypeVar("Item")


class OutOfTime(Exception):
    """The budget is spent. Trials that were finished stay in `Runner.finished`."""


class Runner:
    def __init__(
        self, data: Dataset, metric: Metric, pool: ThreadPoolExecutor, progress: Progress
    ) -> None:
        self.engine = Engine(data, metric, self.pause)
        self.progress = progress
        self.deadline = math.inf  # on the clock of `time.monotonic`
        self.finished: dict[Job, Trial[Network]] = {}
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

    def run(self, jobs: Sequence[Job]) -> list[Trial[Network]]:
        fresh = [job for job in dict.fromkeys(jobs) if job not in self.finished]
        if not self.has_deadline:
            # Long jobs first, so that the cores finish together. Under a budget, order is priority.
            fresh.sort(key=self.engine.work, reverse=True)
        self.progress.expect(len(fresh))
        futures = [self._pool.submit(self._finish, job) for job in fresh]
        wait(futures)
        for future in futures:
            future.result()
        return [self.finished[job] for job in jobs]

    def _finish(self, job: Job) -> None:
        self.finished[job] = self.engine.run(job)
        self.progress.advance()


@contextmanager
def running(
    data: Dataset, metric: Metric, threads: int | None, progress: Progress
) -> Iterator[Runner]:
    """A runner whose threads have all stopped when the block ends, by Ctrl-C too."""
    pool = ThreadPoolExecutor(threads or numba.config.NUMBA_NUM_THREADS, "fitdoctor")
    runner = Runner(data, metric, pool, progress)
    # Jobs fill the cores already, and a threaded BLAS would sum in an order of its own.
    with threadpool_limits(1, "blas"), progress.shown():
        try:
            yield runner
        finally:
            runner.stopped.set()
            pool.shutdown(cancel_futures=True)
