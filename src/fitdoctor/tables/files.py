"""A path as bytes that can be read from the start again and again, gzipped or not."""

import gzip
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from fitdoctor.core.errors import InputError


def local_path(name: str | os.PathLike[str]) -> Path:
    if re.match(r"[A-Za-z][\w+.-]+://", os.fspath(name)):
        raise InputError(f"{name} is a web address. Download the file and give its path.")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises on "~$book.xlsx")


class File:
    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.path = self._stored = local_path(name)
        with self._as_input_errors():
            if self.path.is_dir():
                raise InputError(f"{self.path} is a directory. Give the path of one file in it.")
            if not self.path.is_file():  # a pipe can be read only once
                with self.path.open("rb") as pipe:
                    self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115 (goes with `self`)
                    shutil.copyfileobj(pipe, self._copy)
                self._copy.flush()
                self._stored = Path(self._copy.name)
            self.size = self._stored.stat().st_size

    def __str__(self) -> str:
        return str(self.path)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self._as_input_errors(), self._stored.open("rb") as stream:
            zipped = stream.peek(2).startswith(b"\x1f\x8b")
            yield cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if zipped else stream

    @contextmanager
    def _as_input_errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise InputError(f"The file {self} does not exist. Check the path.") from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"Cannot read {self}: {error}.") from None
