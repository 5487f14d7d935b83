"""Entry points into compiled code. They release the GIL, and are cached on disk."""

import zlib
from collections.abc import Callable
from functools import cache
from inspect import getfile
from pathlib import Path
from typing import Any

from numba import njit


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py")))))


def entry_point(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compiled(function: Callable[..., Any]) -> Any:
        # Numba's cache watches one file. The name makes it notice edits to the files beside it.
        function.__qualname__ += f"_{_checksum(Path(getfile(function)).parent):08x}"
        return njit(cache=True, nogil=True, **options)(function)

    return compiled
