"""Runs jobs on a Dask cluster."""

import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any
from uuid import uuid4

import cloudpickle

from fitdoctor.core.errors import InputError, needs_extra
from fitdoctor.core.job import M, S
from fitdoctor.execution.executors import Call, ClusterLost, Executor, Result, awaited, perform
from fitdoctor.execution.trainer import Trainer

with needs_extra("cluster", "Running on a cluster"):
    import distributed

WAIT_SECONDS = 4
NO_WORKER_SECONDS = 15  # in which a restarted worker may come back
SILENT_SECONDS = 45  # for which a scheduler may be too busy to answer


def _in_background(function: Callable[[], Result]) -> Future[Result]:
    """Dask's timeouts do not cover a scheduler that accepts connections but never answers."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:  # asyncio's CancelledError is no Exception
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def connect(executor: object) -> tuple[Any, bool]:
    """A client for a scheduler's address, a cluster or a client, and whether we opened it."""
    if isinstance(executor, distributed.cfexecutor.ClientExecutor):
        executor = executor._client
    if isinstance(executor, distributed.Client):
        return executor, False
    if not isinstance(executor, str) and not hasattr(executor, "scheduler_address"):
        raise InputError(
            "An executor is a Dask client, a Dask cluster or a scheduler's address such as "
            f'"tcp://10.0.0.5:8786"; got {executor!r}. For local cores, use threads= instead.'
        )
    open_client = partial(distributed.Client, executor, timeout=WAIT_SECONDS, set_as_default=False)
    try:
        return _in_background(open_client).result(WAIT_SECONDS + 1), True
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {executor}: {str(error) or 'no answer'}. "
            "Check the address, such as tcp://10.0.0.5:8786, and that `dask scheduler` runs there."
        ) from error


class Cluster(Executor[S, M]):
    """The trainer, with its data, goes to each worker once. Dask redoes a lost worker's jobs."""

    is_local = False

    def __init__(self, trainer: Trainer[S, M], executor: object) -> None:
        self._client, self._is_ours = connect(executor)
        self._address, self._closed = self._client.scheduler.address, threading.Event()
        self._free: SimpleQueue[tuple[str, Any]] = SimpleQueue()
        try:
            self._client.wait_for_workers(1, WAIT_SECONDS)
        except TimeoutError as error:
            self.close()
            raise InputError(
                "The Dask cluster has no workers. Start some, or wait until they have joined."
            ) from error
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            packed = self._submit("data", None, bytes, cloudpickle.dumps(trainer))
        # A copy of its own for each worker, since Dask drops spare replicas between jobs. As
        # tasks' results, they can be made again when a worker is lost.
        for worker, threads in self._client.nthreads().items():
            own = self._submit("trainer", worker, cloudpickle.loads, packed)
            for _ in range(threads if trainer.thread_safe else 1):
                self._free.put((worker, own))
        super().__init__(trainer, self._free.qsize())
        self._answered = self._had_workers = time.monotonic()
        _in_background(self._watch)

    def _watch(self) -> None:
        """Dask itself waits for ever for a worker."""
        while not self._closed.wait(NO_WORKER_SECONDS / 15):
            with suppress(Exception):  # `_check` sees that no answer came.
                if self._client.nthreads():
                    self._had_workers = time.monotonic()
                self._answered = time.monotonic()

    def _check(self) -> None:
        if self._client.status != "running" or time.monotonic() > self._answered + SILENT_SECONDS:
            raise ClusterLost(f"The Dask scheduler at {self._address} was lost")
        if self._answered > self._had_workers + NO_WORKER_SECONDS:
            raise ClusterLost(f"All workers left the Dask cluster at {self._address}")

    def _submit(self, kind: str, worker: str | None, *call: Any) -> Any:
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return self._client.submit(*call, key=f"fitdoctor-{kind}-{uuid4().hex}", **place)

    def call(self, function: Call[S, M, Result], seconds: float) -> Result:
        worker, own = self._free.get()
        try:
            job = self._submit("job", worker, perform, own, function, seconds)
            try:
                return awaited(_in_background(job.result), self._check)
            finally:
                job.release()
        except distributed.KilledWorker as error:
            raise ClusterLost("Dask workers kept dying, as when they lack memory") from error
        except (distributed.CancelledError, distributed.comm.core.CommClosedError) as error:
            self._check()
            raise ClusterLost(f"The Dask scheduler at {self._address} dropped the jobs") from error
        except Exception:
            self._check()  # A client that has lost its scheduler fails in many ways.
            raise
        finally:
            self._free.put((worker, own))

    def close(self) -> None:
        self._closed.set()
        self._free = SimpleQueue()  # Without their futures, the workers forget the data.
        if self._is_ours:
            wait([_in_background(self._client.close)], WAIT_SECONDS)
