"""How much faster `fit` gets from 2 cores to more, on simulated workers or on real ones.

The simulation runs the real study in one thread. It measures the processor time of each job and of
the study between jobs, and keeps a clock on which the jobs overlap as they would on so many
workers. It knows nothing of shared caches, memory or turbo. That clock also ignores Python's
interpreter lock. On a second one, `locked`, all work outside the compiled solvers queues for it.

python benchmarks/cores.py TABLES_FOLDER concrete adult protein [--workers 16] [--real]
"""

import argparse
import time
from collections import deque
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import fitdoctor
from fitdoctor.execution import runner
from fitdoctor.solvers.kernel import loops
from fitdoctor.solvers.linear import tracer
from fitdoctor.study import study as outline

COMPILED = [(loops, "train"), (loops, "predict"), (loops, "shuffle"), (tracer, "advance")]


@dataclass(eq=False)
class Task:
    seconds: float  # still to run
    in_python: float  # the share of its time
    future: Future | None = None
    result: object = None


class SimulatedPool:
    def __init__(self, workers, has_lock):
        self.workers, self.has_lock = workers, has_lock
        self.clock = self.serial = self.compiled = 0.0
        self.queued, self.running = deque(), []
        self._mark = self._times()

    def submit(self, function, *arguments):
        self.queued.append((future := Future(), partial(function, *arguments)))
        return future

    def catch_up(self):
        """Let the workers run for as long as the study itself has just taken."""
        self.running.append(study := self._task_since(self._mark))
        self.serial += study.seconds
        self._run_until(lambda: study not in self.running)

    def wait(self, futures, _):
        self.catch_up()
        self._run_until(futures[0].done)

    def _times(self):
        return time.process_time(), self.compiled

    def _task_since(self, mark):
        seconds, compiled = (now - then for now, then in zip(self._times(), mark, strict=True))
        return Task(seconds, 1 - compiled / seconds if seconds else 1)

    def _run_until(self, is_done):
        while not is_done():
            while self.queued and sum(bool(t.future) for t in self.running) < self.workers:
                (future, function), mark = self.queued.popleft(), self._times()
                result = function()
                self.running.append(task := self._task_since(mark))
                task.future, task.result = future, result
            slowdowns = self._slowdowns()
            step, first = min((t.seconds * slowdowns[i], i) for i, t in enumerate(self.running))
            self.clock += step
            for task, slowdown in zip(self.running, slowdowns, strict=True):
                task.seconds -= step / slowdown
            if (ended := self.running.pop(first)).future:
                ended.future.set_result(ended.result)
        self._mark = self._times()

    def _slowdowns(self):
        """From sharing the cores and the lock, by approximate mean-value analysis of the queue."""
        shares = [task.in_python * self.has_lock for task in self.running]
        at_lock, slowdowns = shares, []
        for _ in range(20):
            stays = [s * (1 + sum(at_lock) - own) for s, own in zip(shares, at_lock, strict=True)]
            slowdowns = [1 - share + stay for share, stay in zip(shares, stays, strict=True)]
            at_lock = [stay / slowdown for stay, slowdown in zip(stays, slowdowns, strict=True)]
        return [max(each, len(shares) / self.workers) for each in slowdowns]


def simulated(study, workers, has_lock=False):
    """The seconds in all, and those of the study's own thread."""
    pool = SimulatedPool(workers, has_lock)

    def timed(function, *arguments):
        began = time.thread_time()
        function(*arguments)
        pool.compiled += time.thread_time() - began

    def after_catching_up(method):
        return lambda *arguments: pool.catch_up() or method(*arguments)

    with ExitStack() as stack:
        stack.enter_context(runner.thread_pool(1))  # It keeps BLAS to one thread.
        replacements = [
            (runner, "thread_pool", lambda _: nullcontext(pool)),
            (runner, "wait", pool.wait),
            (runner, "Processes", runner.Executor),
            (outline, "compile_solver_ahead", lambda: None),
            *(
                (runner.Runner, name, after_catching_up(getattr(runner.Runner, name)))
                for name in ("start", "speculate")
                if hasattr(runner.Runner, name)
            ),
            *((module, name, partial(timed, getattr(module, name))) for module, name in COMPILED),
        ]
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        study(threads=workers)
    pool.catch_up()
    return pool.clock, pool.serial


def measured(study, workers):
    began = time.perf_counter()
    study(threads=workers)
    return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--real", action="store_true", help="this machine has so many cores")
    args = parser.parse_args()
    targets = pd.read_csv(args.folder / "index.csv", index_col="name").target
    for name in args.tables:
        table = pd.read_csv(args.folder / f"{name}.csv")
        fitdoctor.fit(table.sample(min(len(table), 200), random_state=0), targets[name])  # warms up
        study = partial(fitdoctor.fit, table, targets[name])
        line = f"{name:12} 2 cores {(two := measured(study, 2)):.2f} s"
        if args.real:
            many = measured(study, args.workers)
        else:
            two, (many, serial) = simulated(study, 2)[0], simulated(study, args.workers)
            locked = simulated(study, args.workers, has_lock=True)[0]
            line += f", simulated {two:.2f} s; serial {serial:.2f} s; locked {two / locked:.1f}x"
        print(f"{line}; {args.workers} workers {many:.2f} s, {two / many:.1f}x")
