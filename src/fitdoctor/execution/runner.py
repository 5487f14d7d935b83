"""Runs jobs on all cores, each once, until they are done, the budget is spent or Ctrl-C comes."""

import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Generic, TypeVar

from fitdoctor.core.job import Job, M, S, Trial
from fitdoctor.core.machine import cores
from fitdoctor.core.pausing import OutOfTime, pause, until
from fitdoctor.core.settings import Settings
from fitdoctor.execution.budget import Budget
from fitdoctor.execution.executors import POLL_SECONDS, Call, ClusterLost, Executor, Processes
from fitdoctor.execution.journal import Journal
from fitdoctor.execution.model_cache import ModelCache
from fitdoctor.execution.options import Options
from fitdoctor.execution.trainer import Trainer
from fitdoctor.execution.workers import Workers
from fitdoctor.solvers.threads import thread_pool

Item = TypeVar("Item")
OtherSettings = TypeVar("OtherSettings", bound=Settings)
OtherModel = TypeVar("OtherModel")


class Runner(Generic[S, M]):
    def __init__(
        self,
        executor: Executor[S, M],
        workers: Workers,
        budget: Budget,
        journal: Journal[M] | None = None,
    ) -> None:
        self.trainer, self.budget = executor.trainer, budget
        self.unfinished: dict[Job[S], Trial[M]] = {}  # as they stood when time ran out
        self._executor, self._workers, self._journal = executor, workers, journal
        self._model_cache = ModelCache()
        self._futures: dict[Job[S], Future[dict[Job[S], Trial[M]]]] = {}
        self._speculative: dict[Job[S], threading.Event] = {}  # each with what cancels it
        self._longest = 0.0  # seconds that a job has taken

    def beside(
        self, trainer: Trainer[OtherSettings, OtherModel]
    ) -> "Runner[OtherSettings, OtherModel]":
        """For another trainer, in this process. It shares the cores and the budget."""
        return Runner(Executor(trainer, self._executor.slots), self._workers, self.budget)

    def batches(self, items: list[Item]) -> Iterator[list[Item]]:
        """All at once, to fill the cores; but under a budget, as many as should finish in time."""
        began, done = time.monotonic(), 0
        while done < len(items):
            now, count = time.monotonic(), len(items)
            if self.budget.is_limited:
                pace = max(now - began, self._longest * done) / max(done, 1)
                count = max(1, int((self.budget.deadline - now) / 4 / pace)) if pace and done else 1
            yield items[done : done + count]
            done += count

    def start(self, jobs: Sequence[Job[S]]) -> None:
        """Queue the jobs that are neither finished nor queued, and return at once."""
        with self._workers.lock:
            for job in jobs if self._speculative else ():
                self._speculative.pop(self._stand_in(job), None)
            fresh = [job for job in dict.fromkeys(jobs) if not self._is_taken_up(job)]
            for bundle in self._bundles(fresh):
                self._submit(bundle, lambda: False)

    def _bundles(self, jobs: list[Job[S]]) -> list[list[Job[S]]]:
        """Stacks are formed apart from the rest, which cores and speculation may alter."""
        trainer, alone = self.trainer, set(filter(self.trainer.trains_alone, jobs))
        bundles = trainer.bundles([job for job in jobs if job in alone])
        if len(bundles) < self._executor.slots:
            bundles = [[job] for bundle in bundles for job in bundle]
        bundles += trainer.bundles([job for job in jobs if job not in alone])
        if self.budget.is_limited:  # The order asked for is that of priority.
            rank = {job: place for place, job in enumerate(jobs)}
            return sorted(bundles, key=lambda bundle: min(rank[job] for job in bundle))
        # Long ones first, so that the cores finish together.
        return sorted(bundles, key=lambda bundle: -sum(map(trainer.work, bundle)))

    @property
    def speculates(self) -> bool:
        return (
            self._workers.idle_below > 0 and self._executor.is_local and not self.budget.is_limited
        )

    def speculate(self, jobs: Sequence[Job[S]]) -> None:
        """Train jobs on idle cores, in case they are needed. Earlier such jobs are cancelled.

        A trial does not depend on when it was trained, so this changes nothing but the time.
        """
        if not self.speculates:
            return
        alone = list(filter(self.trainer.trains_alone, jobs))
        with self._workers.lock:
            for job in self._speculative.keys() - jobs:
                cancelled = self._speculative.pop(job)
                if not self._futures[job].done():
                    cancelled.set()
                    del self._futures[job]
            self._workers.when_idle([partial(self._start_speculative, job) for job in alone])

    def _start_speculative(self, job: Job[S]) -> None:
        if self._stand_in(job) not in self._futures:
            cancelled = self._speculative[job] = threading.Event()
            self._submit([job], cancelled.is_set)

    def _submit(self, bundle: list[Job[S]], is_cancelled: Callable[[], bool]) -> None:
        self.budget.progress.expect(len(bundle))
        future = self._workers.submit(partial(self._finish, bundle, is_cancelled))
        self._futures |= dict.fromkeys(bundle, future)

    def collect(self, jobs: Sequence[Job[S]]) -> list[Trial[M] | None]:
        """Wait for started jobs. Those that were cut short give None."""
        return [_result(self._futures[job]).get(job) for job in map(self._stand_in, jobs)]

    def run(self, jobs: Sequence[Job[S]]) -> list[Trial[M]]:
        self.start(jobs)
        trials = list(filter(None, self.collect(jobs)))
        if len(trials) < len(jobs):
            raise OutOfTime
        return trials

    def _stand_in(self, job: Job[S]) -> Job[S]:
        """Recording changes nothing else, so a recorded trial serves for both."""
        if job in self._futures:
            return job
        return recorded if (recorded := replace(job, record=True)) in self._futures else job

    def _is_taken_up(self, job: Job[S]) -> bool:
        job = self._stand_in(job)
        future = self._futures.get(job)
        return future is not None and (not future.done() or job in future.result())

    def _call(self, function: Call[S, M, Item], is_cancelled: Callable[[], bool]) -> Item:
        try:
            with until(lambda: is_cancelled() or self.budget.is_over()):
                pause()
                return self._executor.call(function, self.budget.deadline - time.monotonic())
        except OutOfTime:
            if not is_cancelled():
                self.budget.cut_short = True
            raise
        except ClusterLost as lost:
            self.budget.cut_short, self.budget.failure = True, self.budget.failure or str(lost)
            self.budget.stop()
            raise OutOfTime from lost

    def _finish(
        self, bundle: list[Job[S]], is_cancelled: Callable[[], bool]
    ) -> dict[Job[S], Trial[M]]:
        journal = self._journal
        trials = {job: t for job in bundle if journal and (t := journal.read(job))}
        if missing := [job for job in bundle if job not in trials]:
            began = time.monotonic()
            with suppress(OutOfTime):
                # No function of this module, or a Dask scheduler would have to import Numba.
                trained = self._call(methodcaller("run_together", missing), is_cancelled)
                if is_cancelled():  # A trainer may return what it has, as if time had run out.
                    raise OutOfTime
                for job, trial in zip(missing, trained, strict=True):
                    self.budget.cut_short |= trial.cut_short
                    (self.unfinished if trial.cut_short else trials)[job] = trial
                    if journal and not trial.cut_short:
                        journal.write(job, trial)
            self._longest = max(self._longest, time.monotonic() - began)
        self.budget.progress.advance(len(bundle))
        return {job: self._model_cache.lightened(trial) for job, trial in trials.items()}


def _result(future: Future[Item]) -> Item:
    """On Windows, Ctrl-C cannot interrupt a wait that has no timeout."""
    while not future.done():
        wait([future], 4 * POLL_SECONDS)
    return future.result()


@contextmanager
def running(
    trainer: Trainer[S, M], options: Options, journal: Journal[M] | None = None
) -> Iterator[Runner[S, M]]:
    """A runner whose threads and processes have all stopped when the block ends."""
    with ExitStack() as stack:
        executor = stack.enter_context(closing(_executor(trainer, options)))
        workers = Workers(stack.enter_context(thread_pool(executor.slots)), executor.slots)
        stack.callback(workers.when_idle, [])
        budget = Budget(options)
        stack.enter_context(budget.progress.shown())
        stack.callback(budget.stop)
        stack.enter_context(until(budget.is_over))
        try:
            yield Runner(executor, workers, budget, journal)
        except OutOfTime as stopped:
            if not budget.failure:
                raise
            raise ClusterLost(
                f"{budget.failure} before there was a result. Restart the cluster, and run again."
            ) from stopped
        if budget.failure and not options.progress:
            warnings.warn(f"{budget.failure}. This is the best result so far.", stacklevel=1)


def _executor(trainer: Trainer[S, M], options: Options) -> Executor[S, M]:
    if options.executor is not None:
        from fitdoctor.execution.cluster import Cluster

        return Cluster(trainer, options.executor)
    # Further processes would only queue for the one device.
    slots = options.threads or cores() if options.device == "cpu" or trainer.thread_safe else 1
    return (
        Executor(trainer, slots) if trainer.thread_safe or slots == 1 else Processes(trainer, slots)
    )
