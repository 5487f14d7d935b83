"""Splits CSV and its relatives into cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv

from fitdoctor.core.arrays import Ints
from fitdoctor.core.errors import InputError
from fitdoctor.tables.layout import HEAD_ROWS, Record, collect, find_header, tidy
from fitdoctor.tables.numerals import decimal_mark
from fitdoctor.tables.table import Table

# A table has too little prose to tell all code pages apart, so only the common ones compete.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030"]
NO_SEPARATOR = "\x1f"
ONE_NUMBER = re.compile(r"-?\d+(,\d+)?\s*")


def read_delimited(data: bytes, path: Path) -> Table:
    data = _as_utf8(data, path)
    head_lines = list(islice(_lines(data), HEAD_ROWS))
    separator = _find_separator(head_lines, spaces=".csv" not in path.name.lower())
    head = list(islice(_records(data, separator), HEAD_ROWS))
    if not any(cell.strip() for _, row in head for cell in row):
        raise InputError(f"{path} is empty. It needs a line of column names, then rows of data.")
    start = find_header([row for _, row in head])
    header = head[start][1]
    body = [record for record in head[start + 1 :] if record[1]]

    cells = None
    lines: Ints
    # Arrow does not see a quote that follows a space.
    if body and len(header) > 1 and f'{separator} "' not in "".join(head_lines):
        cells = _split_regular(data, separator, len(header), first_line=body[0][0])
    if cells is not None:
        lines = body[0][0] + np.arange(len(cells))
    else:
        records = islice(_records(data, separator), start + 1, None)
        cells, lines = collect(_without_blank_lines(records, len(header)), len(header))

    sample = [cell for _, row in body for cell in row[:200]]
    decimal = decimal_mark(sample)
    if decimal is None and separator == "," and not any("," in cell for cell in sample):
        decimal = "."
    return tidy(header, cells, lines, decimal=decimal, separator=separator)


def _as_utf8(data: bytes, path: Path) -> bytes:
    if data.isascii() and b"\0" not in data:
        return data
    encoding = chardet.detect(
        data, max_bytes=len(data), include_encodings=ENCODINGS, no_match_encoding=None
    )["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not a text table. Save it as UTF-8 CSV, Parquet or .xlsx.")
    return data.decode(encoding, errors="replace").encode()


def _lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _find_separator(lines: list[str], spaces: bool) -> str:
    """The separator that gives the most lines the same number of fields."""
    lines = [line for line in lines if line.strip()]
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        return declared[1]
    if not re.search(r"[\t;|,]", "".join(lines[:1])) and all(map(ONE_NUMBER.fullmatch, lines[1:])):
        return NO_SEPARATOR

    def agreement(separator: str) -> tuple[int, int]:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return 0, 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if 3 * widths.total() < len(rows) and widths.total() < 5:
            return 0, 0
        # Commas also occur inside names and numbers, so they lose a tie.
        return max(((count, separator != ",") for count in widths.values()), default=(0, 0))

    scores = {separator: agreement(separator) for separator in "\t;|,"}
    best = max(scores, key=scores.__getitem__)
    if scores[best][0]:
        return best
    return " " if spaces and agreement(" ")[0] == len(lines) else NO_SEPARATOR


def _records(data: bytes, separator: str) -> Iterator[Record]:
    consumed: list[str] = []

    def remember() -> Iterator[str]:
        for text in _lines(data):
            consumed.append(text)
            yield text

    line = 1
    try:
        for row in csv.reader(remember(), delimiter=separator, skipinitialspace=True):
            if len(consumed) > 1:  # a stray quote would swallow the lines after it
                next(csv.reader(consumed, delimiter=separator, skipinitialspace=True, strict=True))
            blank = len(row) == 1 and not consumed[0].strip()
            yield line, [] if blank else row
            line += len(consumed)
            consumed.clear()
    except csv.Error as error:
        raise InputError(
            f"Cannot split line {line} into cells ({error}). Look for a quote that is not closed."
        ) from None


def _without_blank_lines(records: Iterator[Record], width: int) -> Iterator[Record]:
    """With one column, a blank line before the last value is a missing value, and stays."""
    blanks: list[Record] = []
    for record in records:
        if record[1]:
            yield from blanks
            blanks.clear()
            yield record
        elif width == 1:
            blanks.append(record)


def _split_regular(data: bytes, separator: str, width: int, first_line: int) -> pa.Table | None:
    """The fast way, for files in which every line from `first_line` on is one full row."""
    start = sum(len(line.encode()) for line in islice(_lines(data), first_line - 1))
    end = len(data) - (len(data[-1000:]) - len(data[-1000:].rstrip(b"\r\n")))
    names = [str(place) for place in range(width)]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(1 << 22, width << 12)),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except (pa.ArrowInvalid, ValueError):
        return None
    return cells if len(cells) == data.count(b"\n", start, end) + 1 else None
