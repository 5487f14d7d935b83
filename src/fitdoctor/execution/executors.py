"""Where jobs run: in this process, or in others beside it."""

import math
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from fitdoctor.core.job import M, S
from fitdoctor.core.machine import free_memory
from fitdoctor.core.pausing import OutOfTime, pause, until
from fitdoctor.execution.trainer import Trainer
from fitdoctor.solvers.threads import keep_to_one_thread

Result = TypeVar("Result")
Call = Callable[[Trainer[S, M]], Result]  # any other arguments are bound to it

POLL_SECONDS = 0.05
_GRACE_SECONDS = 1.0  # for another process to notice by itself that its time is up
_PROCESS_BYTES = 600_000_000  # an interpreter with PyTorch loaded
# Loky takes a large model for a leak, and would replace the worker by one without the trainer.
_NEVER_RESTART = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
_COPIES = 3  # of the trainer's bytes in a worker: as received, unpacked, and at work


class ClusterLost(ConnectionError):
    """No further job can run. The message says why, and can begin a sentence."""


class Executor(Generic[S, M]):
    """This process's threads. Each of `slots` threads makes one call at a time."""

    is_local = True  # so an idle slot is of no use to anyone else

    def __init__(self, trainer: Trainer[S, M], slots: int) -> None:
        self.trainer, self.slots = trainer, slots

    def call(self, function: Call[S, M, Result], seconds: float) -> Result:
        """`function(trainer)`. It raises OutOfTime after about `seconds`."""
        return function(self.trainer)

    def close(self) -> None:
        """Give back what was started."""


def perform(
    trainer: Trainer[S, M],
    function: Call[S, M, Result],
    seconds: float,
    stopped: Callable[[], bool] = lambda: False,
) -> Result | OutOfTime:
    """A call as another process makes it. A spent budget is returned, lest it be logged there."""
    keep_to_one_thread()
    end = time.monotonic() + seconds
    with until(lambda: time.monotonic() > end or stopped()), suppress(OutOfTime):
        return function(trainer)
    return OutOfTime()


def awaited(
    future: Future[Result | OutOfTime],
    check: Callable[[], None] = lambda: None,
    ask_to_stop: Callable[[], None] = lambda: None,
) -> Result:
    """What `perform` gives in another process, unless our own time runs out or `check` raises."""
    done, give_up = threading.Event(), math.inf
    future.add_done_callback(lambda _: done.set())
    while not done.wait(POLL_SECONDS):
        check()
        try:
            pause()
        except OutOfTime:
            ask_to_stop()
            give_up = min(give_up, time.monotonic() + _GRACE_SECONDS)
            if time.monotonic() >= give_up:
                raise
    if isinstance(result := future.result(), OutOfTime):
        raise result
    return result


class Processes(Executor[S, M]):
    """This process runs one job at a time, and each further core gets a process of its own.

    They join in when they have started. Code or data that cannot be sent to them stays here.
    """

    def __init__(self, trainer: Trainer[S, M], slots: int) -> None:
        import cloudpickle
        import loky

        super().__init__(trainer, 1)
        self._free: SimpleQueue[Any] = SimpleQueue()
        self._free.put(None)  # this process
        self._stop_events: dict[Any, Any] = {}  # of each process's pool
        try:
            loky.backend.get_context().Event()  # It needs a writable /dev/shm.
            packed = cloudpickle.dumps(trainer)
        except Exception:  # Users' objects refuse in every possible way.
            return
        each = _PROCESS_BYTES + _COPIES * len(packed) + trainer.job_bytes()
        for _ in range(min(slots - 1, int(0.7 * free_memory() / each))):
            stopped = loky.backend.get_context().Event()
            pool = loky.ProcessPoolExecutor(
                1, initializer=_prepare, initargs=(stopped,), env=_NEVER_RESTART
            )
            pool.submit(_receive, packed).add_done_callback(partial(self._join, pool))
            self._stop_events[pool] = stopped
        self.slots += len(self._stop_events)

    def _join(self, pool: Any, started: Future[None]) -> None:
        if not started.exception():
            self._free.put(pool)

    def _release(self, pool: Any, call: Future[Any]) -> None:
        if not call.cancelled() and not isinstance(call.exception(), BrokenExecutor):
            self._free.put(pool)

    def call(self, function: Call[S, M, Result], seconds: float) -> Result:
        end = time.monotonic() + seconds
        while True:
            pause()
            with suppress(Empty):
                pool = self._free.get(timeout=POLL_SECONDS)
                break
        if pool is None:
            try:
                return function(self.trainer)
            finally:
                self._free.put(None)
        (stopped := self._stop_events[pool]).clear()
        try:
            call = pool.submit(_perform_received, function, end - time.monotonic())
            try:
                return awaited(call, ask_to_stop=stopped.set)
            finally:  # An estimator's fit cannot be cut short, and may outlast our wait.
                call.add_done_callback(partial(self._release, pool))
        except BrokenExecutor:  # as when the system kills a process for its memory
            return self.call(function, end - time.monotonic())

    def close(self) -> None:
        for pool in self._stop_events:
            pool.shutdown(kill_workers=True)


_received: dict[str, Any] = {}  # in a worker process


def _prepare(stopped: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process of a terminal.
    _received["stopped"] = stopped


def _receive(packed: bytes) -> None:
    import cloudpickle

    _received["trainer"] = cloudpickle.loads(packed)


def _perform_received(function: Call[S, M, Result], seconds: float) -> Result | OutOfTime:
    return perform(_received["trainer"], function, seconds, _received["stopped"].is_set)
