"""Compiles an entry point in a second process, while this one compiles and runs others.

Numba compiles one function at a time in each process. The second hands its result over through
the cache. If it fails, the entry point is compiled here on first use, as any other is.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import event

from fitdoctor.core.machine import cores
from fitdoctor.solvers.compiling import UNCACHED

_compilers: dict[Any, subprocess.Popen[bytes]] = {}  # by entry point


def compile_ahead(entry_point: Any, program: str) -> None:
    """Run a `program` that calls `entry_point`, unless that has been compiled before."""
    has_python = not getattr(sys, "frozen", False)
    if entry_point in _compilers or UNCACHED or cores() == 1 or not has_python:
        return
    if any(Path(entry_point.stats.cache_path).glob(f"*.{entry_point.__qualname__}-*.nbi")):
        return
    with suppress(OSError):
        compiler = _compilers[entry_point] = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import gc; gc.disable(); {program}"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        atexit.register(_end, compiler)


def await_compiler(entry_point: Any) -> None:
    """Before a call, so that it loads the other process's result and does not compile it again."""
    if (compiler := _compilers.get(entry_point)) and compiler.poll() is None:
        # To a budget and to the user, this wait is compilation.
        details = {"dispatcher": entry_point, "args": (), "return_type": None}
        with event.trigger_event("numba:compile", details):
            compiler.wait()


def _end(compiler: subprocess.Popen[bytes]) -> None:
    compiler.kill()
    compiler.wait()
