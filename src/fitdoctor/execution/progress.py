"""The progress bar, and the notice that the first run compiles. Both go to stderr."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from numba.core import event

from fitdoctor.solvers.compiling import UNCACHED

if TYPE_CHECKING:
    import rich.progress

_LATER_JOBS = 10  # that a stage is taken to start after those that it has started
_ONCE = "Compiling for this processor, once; the result is cached."
_NO_CACHE = (
    "Compiling for this processor. To do so only once, set NUMBA_CACHE_DIR to a writable folder."
)


class _Compiling(event.Listener):  # type: ignore[misc]
    last_ended = -math.inf  # on the clock of `time.monotonic`
    _is_announced = False

    def on_start(self, event: Any) -> None:
        if not self._is_announced and _is_ours(event):
            self._is_announced = True
            print(_NO_CACHE if UNCACHED else _ONCE, file=sys.stderr)

    def on_end(self, event: Any) -> None:
        if _is_ours(event):
            self.last_ended = time.monotonic()


def _is_ours(event: Any) -> bool:
    return event.data["dispatcher"].py_func.__module__.startswith("fitdoctor")


COMPILING = _Compiling()
event.register("numba:compile", COMPILING)


class Progress:
    """One bar over all stages. How many jobs a stage has is known only when it ends."""

    def __init__(self, visible: bool) -> None:
        self._visible = visible
        self._bar: rich.progress.Progress | None = None
        self._reached = self._goal = 0.0
        self._unfinished = 0  # jobs

    @contextmanager
    def shown(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._visible:
                from rich import console, progress

                self._bar = progress.Progress(
                    progress.TextColumn("{task.description:<28}"),
                    progress.BarColumn(),
                    progress.TaskProgressColumn(),
                    progress.TimeElapsedColumn(),
                    console=console.Console(stderr=True),
                    transient=True,
                    redirect_stdout=False,
                    refresh_per_second=5,
                )
                self._task = self._bar.add_task("", total=1)
                if self._bar.console.is_interactive:
                    stack.enter_context(self._bar)
            yield

    def stage(self, description: str, until: float) -> None:
        """Begin a stage that ends when the share `until` of all work is done."""
        self._reached, self._goal = self._goal, until
        if self._bar:
            self._bar.update(self._task, description=description, completed=self._reached)
            if not self._bar.console.is_interactive:
                print(f"{description} ...", file=sys.stderr)

    def expect(self, jobs: int) -> None:
        self._unfinished += jobs

    def advance(self, jobs: int) -> None:
        share = jobs / max(self._unfinished + _LATER_JOBS, jobs)
        self._reached += share * (self._goal - self._reached)
        self._unfinished -= jobs
        if self._bar:
            self._bar.update(self._task, completed=self._reached)
