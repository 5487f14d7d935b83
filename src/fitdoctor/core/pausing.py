"""Where long work lets a budget or Ctrl-C end it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_over: ContextVar[Callable[[], bool]] = ContextVar("is_over", default=lambda: False)


class OutOfTime(Exception):
    """The budget is spent, or the user interrupted. Trials that were finished are kept."""


def pause() -> None:
    """Call between stretches of work."""
    if _is_over.get()():
        raise OutOfTime


@contextmanager
def until(is_over: Callable[[], bool]) -> Iterator[None]:
    """Within the block and its thread, `pause` raises once `is_over` says so."""
    token = _is_over.set(is_over)
    try:
        yield
    finally:
        _is_over.reset(token)
