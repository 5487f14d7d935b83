"""A path or a dataframe in, a `Table` out."""

import gzip
import io
import os
import re
import warnings
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import Dropped
from fitdoctor.tables.delimited import read_delimited
from fitdoctor.tables.layout import HEAD_ROWS, collect, find_header, tidy
from fitdoctor.tables.numerals import decimal_mark
from fitdoctor.tables.table import Table, unique_names

__all__ = ["Table", "read_table"]


def read_table(source: object) -> Table:
    """Read a CSV, TSV, Parquet or Excel file, or wrap a dataframe without changing it."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        return _read_file(os.fspath(source))
    frame = _to_pandas(source)
    return replace(_wrap(frame), given=frame)


def _to_pandas(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if hasattr(source, "to_pandas"):
        return pd.DataFrame(source.to_pandas())
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        return pa.table(source).to_pandas()
    raise InputError(f"A table must be a path or a dataframe, not {type(source).__name__}.")


def _wrap(frame: pd.DataFrame) -> Table:
    names = unique_names(frame.columns.tolist())
    frame = frame.reset_index(drop=True).infer_objects()
    frame.columns = pd.Index(names)
    return Table(frame, np.arange(len(frame)))


def _read_file(name: str) -> Table:
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise InputError(f"{name} is a web address. Download the file and give its path.")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises on "~$book.xlsx")
    data = _read_bytes(path)
    # The first bytes tell the format more reliably than the extension does.
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        return _read_parquet(data, path)
    if data.startswith(b"PK\x03\x04"):
        return _read_workbook(data, path)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    return read_delimited(data, path)


def _read_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a directory. Give the path of one file in it.")
        data = path.read_bytes()
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except FileNotFoundError:
        raise InputError(f"The file {path} does not exist. Check the path.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None


def _read_parquet(data: bytes, path: Path) -> Table:
    import pyarrow.parquet as pq

    try:
        stored = pq.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file: {error}") from None
    # A named index is a column to the user, and long integers must survive a missing value.
    kept = [name for name in stored.column_names if not name.startswith("__index_level_")]
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return _wrap(stored.select(kept).to_pandas(ignore_metadata=True, types_mapper=exact.get))


def _read_workbook(data: bytes, path: Path) -> Table:
    """Read the sheet that holds the most, since notes and summaries often come first."""
    import openpyxl  # type: ignore[import-untyped, unused-ignore]

    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not used here
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record them wrongly
                rows = list(sheet.values)
                while rows and all(cell in (None, "") for cell in rows[-1]):
                    rows.pop()
                if rows:
                    sheets[sheet.title] = rows
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(
            f"Cannot read {path} as an Excel workbook ({error}). Save it as .xlsx or CSV."
        ) from None
    if not sheets:
        raise InputError(f"{path} is empty. It needs a row of column names, then rows of data.")
    title = max(sheets, key=lambda name: sum(len(row) - row.count(None) for row in sheets[name]))
    values = sheets.pop(title)
    # Numbers typed as text set the decimal mark, and true numbers are spelled to match them.
    typed = [cell for row in values[:HEAD_ROWS] for cell in row if isinstance(cell, str)]
    mark = decimal_mark(typed) or "."
    rows = [[_spell(cell, mark) for cell in row] for row in values]
    start, width = find_header(rows[:HEAD_ROWS]), max(map(len, rows))
    cells, lines = collect(enumerate(rows[start + 1 :], start + 2), width)
    others = [Dropped(f"sheet {other!r}, as {title!r} is larger") for other in sheets]
    return tidy(rows[start], cells, lines, decimal=mark, skipped=others)


def _spell(cell: object, mark: str) -> str:
    if isinstance(cell, float):
        return str(cell).replace(".", mark)
    return "" if cell is None else str(cell)
