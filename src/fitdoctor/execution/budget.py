"""A study's time: its stages, their deadlines, and Ctrl-C."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fitdoctor.execution.options import Options
from fitdoctor.execution.progress import COMPILING, Progress

_AFTER_COMPILING_SECONDS = 1.0


class Budget:
    def __init__(self, options: Options) -> None:
        self.progress = Progress(options.progress)
        self.deadline = math.inf  # on the clock of `time.monotonic`
        self.cut_short = self.interrupted = False
        self.failure = ""  # of the cluster, to begin a sentence with
        self._options, self._stopped = options, False

    @property
    def is_limited(self) -> bool:
        return self._options.budget is not None

    @property
    def ending(self) -> str:
        """What cut the study short, to begin a sentence with; empty if nothing did."""
        if self.failure:
            return self.failure
        return "The study was interrupted" if self.interrupted else "Time ran out" * self.cut_short

    def stage(self, description: str, work: float, spent: float) -> None:
        """Begin a stage that ends with these shares of the work done and of the budget spent."""
        self.progress.stage(description, work)
        if self._options.budget is not None:
            self.deadline = self._options.began + spent * self._options.budget

    def is_over(self) -> bool:
        # A first run's budget may go on compiling. It should still come back with a model.
        grace = min(_AFTER_COMPILING_SECONDS, (self._options.budget or 0) / 2)
        over = self._stopped or time.monotonic() > max(self.deadline, COMPILING.last_ended + grace)
        self.cut_short |= over
        return over

    def stop(self) -> None:
        self._stopped = True

    @contextmanager
    def ending_on_ctrl_c(self) -> Iterator[None]:
        """The first Ctrl-C ends the experiments as a spent budget does. A second one raises."""

        def interrupt(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self.interrupted = True
            self.stop()

        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
