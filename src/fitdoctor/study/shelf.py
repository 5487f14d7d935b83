"""Keeps large trained models out of memory, since a study needs few of them again."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import IO, Any

from fitdoctor.core.job import Trial

_BULKY_BYTES = 500_000


class Shelf:
    """A nameless temporary file, which only this process writes and reads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def lightened(self, trial: Trial[Any]) -> Trial[Any]:
        """The same trial, with a large model read back each time that it is asked for."""
        try:
            content = pickle.dumps(trial.model, pickle.HIGHEST_PROTOCOL)
            if len(content) < _BULKY_BYTES:
                return trial
            with self._lock:
                place, length = self._file.seek(0, 2), len(content)
                if self._file.write(content) < length:
                    return trial
        except (OSError, pickle.PicklingError, AttributeError, TypeError):
            return trial  # The disk is full, or the model holds something like a lambda.
        return _Shelved(trial, lambda: self._read(place, length))

    def _read(self, place: int, length: int) -> Any:
        with self._lock:
            self._file.seek(place)
            return pickle.loads(self._file.read(length))


class _Shelved(Trial[Any]):
    _fetch: Callable[[], Any]

    def __init__(self, trial: Trial[Any], fetch: Callable[[], Any]) -> None:
        vars(self).update(vars(trial), model=None, _fetch=fetch)

    @property
    def model(self) -> Any:
        return self._fetch()
