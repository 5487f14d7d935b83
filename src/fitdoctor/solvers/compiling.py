"""Entry points into compiled code. They release the GIL, and are cached on disk if possible."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from inspect import getfile
from pathlib import Path
from typing import Any

from numba import njit, version_info
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler

# Compiled code allocates nothing, so it needs no reference counts. With them, every use of a tuple
# would count each array in it up and down, which is slow to compile and to run.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
_NEWEST_TESTED_NUMBA = (0, 68)  # `_HelperCompiler` relies on its internals

UNCACHED: set[str] = set()  # the modules that each run compiles again


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py")))))


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A full or unreadable disk costs the cache, and not the run."""

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


def entry_point(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compiled(function: Callable[..., Any]) -> Any:
        # Numba's cache watches one file. The name makes it notice edits to the files beside it.
        function.__qualname__ += f"_{_checksum(Path(getfile(function)).parent):08x}"
        dispatcher = njit(nogil=True, **_OPTIONS | options)(function)
        try:
            dispatcher._cache = _OptionalCache(function)  # as `cache=True` does
        except RuntimeError:  # Numba found no folder that it can write to.
            UNCACHED.add(function.__module__)
        return dispatcher

    return compiled


class _HelperCompiler(Compiler):  # type: ignore[misc]
    """Stops at LLVM's input, which the entry point that links it optimises and turns into code.

    Numba would do both for each helper too, and again for every helper that calls it.
    """

    def define_pipelines(self) -> Any:
        context = self.state.targetctx
        library = self.state.library = context.codegen().create_library("helper")
        library._optimize_final_module = lambda: None
        library._finalize_final_module = partial(setattr, library, "_finalized", True)
        # Python never calls a helper, but Numba files each under a built-in function of its own.
        # A new list's method is one.
        self.state.targetctx = context.subtarget(get_executable=lambda *_: [].clear)
        return super().define_pipelines()


def helper(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """For functions that only compiled code calls."""
    compiler = _HelperCompiler if version_info.short <= _NEWEST_TESTED_NUMBA else Compiler
    return njit(no_cpython_wrapper=True, pipeline_class=compiler, **_OPTIONS | options)
