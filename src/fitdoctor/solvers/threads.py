"""A pool of threads whose results do not depend on how many there are."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from fitdoctor.core.machine import cores

# For which a thread may keep the interpreter from others. The usual 5 ms is half of a small job.
_SWITCH_SECONDS = 2**-12


def keep_to_one_thread() -> None:
    """For a process that does nothing but run jobs."""
    _blas().limit(limits=1)


@contextmanager
def thread_pool(threads: int | None) -> Iterator[ThreadPoolExecutor]:
    """One thread per core by default. BLAS is held to one, since its sums depend on how many."""
    with _blas().limit(limits=1):
        pool = ThreadPoolExecutor(threads or cores(), "fitdoctor")
        interval = sys.getswitchinterval()
        sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
            if interval > _SWITCH_SECONDS:  # Otherwise another pool may have changed it.
                sys.setswitchinterval(interval)


def one_openmp_thread(libraries: frozenset[str]) -> Any:
    """A context for the calling thread, since each has an OpenMP setting of its own.

    `libraries` names those in use, so that one that was imported later is found too.
    """
    return _openmp(libraries).limit(limits=1)


@cache
def _openmp(_: frozenset[str]) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")


@cache
def _blas() -> Any:
    """The loaded BLAS libraries, found once: that takes longer than a small job."""
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
