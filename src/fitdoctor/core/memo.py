"""A cache that threads share."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

Result = TypeVar("Result")


def memo(function: Callable[..., Result], size: int) -> Callable[..., Result]:
    """Like `lru_cache`, but a thread waits for a result that another is working out."""
    cached, guard = lru_cache(size)(function), threading.Lock()
    lock_for = lru_cache(size)(lambda *_: threading.Lock())

    def once(*arguments: Any) -> Result:
        with guard:
            lock = lock_for(*arguments)
        with lock:
            return cached(*arguments)

    return once
