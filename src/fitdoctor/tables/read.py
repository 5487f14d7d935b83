"""A path or a dataframe in; a `Table` out, whole or in blocks of rows."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa

from fitdoctor.core.errors import InputError
from fitdoctor.tables.convert import TextTable
from fitdoctor.tables.delimited import read_delimited
from fitdoctor.tables.files import File
from fitdoctor.tables.limits import check_size
from fitdoctor.tables.parquet import ParquetTable
from fitdoctor.tables.reading import UNTOLD, Reading
from fitdoctor.tables.table import Table, wrap
from fitdoctor.tables.workbook import read_workbook

__all__ = ["Table", "open_table", "read_table"]


class Source(Protocol):
    def whole(self) -> Table: ...

    def blocks(self) -> Iterator[Table]:
        """The rows from the start, in at least one table. The last tells what was skipped."""


def read_table(source: object, reading: Reading = UNTOLD, text: Collection[str] = ()) -> Table:
    """Read a CSV, TSV, Parquet or Excel file, or wrap a dataframe without changing it.

    The columns named in `text` stay as they were written, even if they look like numbers.
    """
    return open_table(source, reading, text).whole()


def open_table(source: object, reading: Reading = UNTOLD, text: Collection[str] = ()) -> Source:
    if isinstance(source, Table):
        return _InMemory(source)
    if not isinstance(source, str | os.PathLike):
        frame = _to_pandas(source)
        check_size(0, frame.shape[1])
        return _InMemory(replace(wrap(frame, reading), given=frame))
    file = File(source)
    # The first bytes tell the format more reliably than the extension does.
    with file.open() as stream:
        start = stream.read(4)
        if start == b"PAR1":
            stream.seek(-4, os.SEEK_END)
            if stream.read() == start:
                return ParquetTable(file, reading)
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{file} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    read = read_workbook if start == b"PK\x03\x04" else read_delimited
    return TextTable(read(file, reading), reading, text)


@dataclass(frozen=True)
class _InMemory:
    table: Table

    def whole(self) -> Table:
        return self.table

    def blocks(self) -> Iterator[Table]:
        yield self.table


def _to_pandas(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if hasattr(source, "to_pandas"):
        return pd.DataFrame(source.to_pandas())
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        return pa.table(source).to_pandas()
    raise InputError(f"A table must be a path or a dataframe, not {type(source).__name__}.")
