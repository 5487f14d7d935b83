"""The threads that a study's jobs share, and work for those that would otherwise be idle."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

_FEWEST_RESERVED = 2


class Workers:
    def __init__(self, pool: ThreadPoolExecutor, slots: int) -> None:
        self.lock = threading.RLock()  # held whenever an idle action runs
        # The load below which idle actions run. It leaves some threads free, so that a task that
        # is needed seldom waits for one that may not be.
        self.idle_below = max(0, slots - max(_FEWEST_RESERVED, slots // 8))
        self._pool, self._unfinished = pool, 0
        self._idle_actions: deque[Callable[[], None]] = deque()

    def submit(self, task: Callable[[], Result]) -> Future[Result]:
        with self.lock:
            future = self._pool.submit(task)
            self._unfinished += 1
        future.add_done_callback(self._finished)
        return future

    def when_idle(self, actions: Iterable[Callable[[], None]]) -> None:
        """Call each in turn once the load is low, in place of any earlier ones."""
        with self.lock:
            self._idle_actions = deque(actions)
            self._use_idle_threads()

    def _finished(self, _: object) -> None:
        with self.lock:
            self._unfinished -= 1
            self._use_idle_threads()

    def _use_idle_threads(self) -> None:
        while self._idle_actions and self._unfinished < self.idle_below:
            self._idle_actions.popleft()()
