"""CSV and its relatives, as a logger writes them: appended to, and perhaps in mid-line."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.logs import names
from fitdoctor.logs.log import CUT_OFF, LoggedSeries, Sheet
from fitdoctor.tables.delimited import read_delimited
from fitdoctor.tables.files import File
from fitdoctor.tables.layout import CellGrid, tidy
from fitdoctor.tables.numerals import matches, parse_numbers
from fitdoctor.tables.reading import Reading

_HEADER = re.compile(rb'\n[ "]*(?:epoch|step|iter)[a-z]*[ "]*[,;\t ][^\n:=]*', re.IGNORECASE)
_NOT_FINITE = r"(?i)^([-+]?(nan|inf|infinity)|#num!)$"
_COUNT = r"^\D*(\d+)( ?(/|of) ?\d+)?\]?$"  # such as "Epoch 3/10"
_WRAPPED = r"^(?:[\w.]+\(|\[)([^,)\]]+)[,)\]].*"  # such as tensor(0.52, device='cuda:0')


class _Part(File):
    """Some of a file's text, which the table reader takes for a whole file."""

    def __init__(self, path: Path, text: bytes) -> None:
        self.path, self.size, self._text = path, len(text), text

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        yield io.BytesIO(self._text)


def sheets_in(text: bytes, path: Path) -> Iterator[Sheet]:
    text, notes = _without_a_cut_line(text if b"\n" in text else text.replace(b"\r", b"\n"))
    for block in filter(bytes.strip, _blocks(text)):
        grid = read_delimited(_Part(path, block), Reading(encoding="utf-8"))
        yield replace(sheet_of(grid), notes=notes)


def _without_a_cut_line(text: bytes) -> tuple[bytes, list[str]]:
    """A last line with no line break may be whole, so it goes only if it looks unfinished."""
    *earlier, last = [line.strip() for line in text.rsplit(b"\n", 21)[-21:]]
    earlier = [line for line in earlier if re.search(rb"\d", line) and b"loss" not in line.lower()]
    if not last or not earlier:
        return text, []
    separator = max([b";", b"\t", b"|", b","], key=lambda mark: mark in earlier[-1])
    ends = [line.rpartition(separator)[2].strip() for line in earlier[-5:]]
    end = last.rpartition(separator)[2].strip()
    cut = last.count(separator) < earlier[-1].count(separator) or last.count(b'"') % 2 > 0
    cut = cut or bool(re.search(rb"\d[.,eE][-+]?$", end)) or (not end and all(ends))
    if all(re.search(rb"\d[.,]\d", other) for other in ends) and re.fullmatch(rb"[-\d.,]+", end):
        exponents = all(b"e" in other.lower() for other in ends)
        cut = cut or exponents or len(end) < min(map(len, ends)) - 1
    return (text[: text.rfind(b"\n") + 1], [CUT_OFF]) if cut else (text, [])


def _blocks(text: bytes) -> list[bytes]:
    """A fit that is appended may bring other columns."""
    starts, header = [0], b""
    for match in _HEADER.finditer(b"\n" + text):
        line = match[0].strip().lower()
        if b"loss" in line and not re.search(rb"\d[.,]\d\d|^\w+\W+\d", line):
            if header and line != header:
                starts.append(match.start())
            header = line
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def sheet_of(grid: CellGrid) -> Sheet:
    grid = tidy(grid)
    blocks = list(grid.blocks())
    table = pa.concat_tables(block.cells for block in blocks)
    numbers, labels = {}, {}
    data = np.ones(len(table), bool)
    for name, cells in zip(grid.header, table.columns, strict=True):
        if name.endswith(("__MIN", "__MAX")):
            continue
        cells = pc.utf8_trim_whitespace(cells)
        if names.plain(name) in names.LABELS:
            labels[name] = cells.to_numpy()
            continue
        filled = pc.not_equal(cells, "").to_numpy()
        counts = names.is_counter(name)
        series = _series(cells.filter(filled), np.flatnonzero(filled), grid.decimal, counts)
        if counts and len(series.rows) > filled.sum() / 2:
            filled = filled.copy()
            filled[series.rows] = False
            data &= ~filled  # such as a closing row of means
        numbers[name] = series
    if not data.all():
        numbers = {name: series.where(data[series.rows]) for name, series in numbers.items()}
    # Only a repeated header or an empty row leaves a gap in the line numbers.
    gaps = np.diff(np.concatenate([block.lines for block in blocks])) > 1
    return Sheet(len(table), numbers, labels, (np.flatnonzero(gaps) + 1).tolist())


def _series(cells: pa.ChunkedArray, rows: Ints, decimal: str | None, counts: bool) -> LoggedSeries:
    """Text such as "NA" or "No log" is a gap."""
    if decimal != ",":
        with suppress(pa.ArrowInvalid):
            return LoggedSeries(rows, cells.cast(pa.float64()).to_numpy())
    cells = cells.combine_chunks()
    if counts:
        cells = pc.replace_substring_regex(cells, _COUNT, r"\1")
    elif not matches(cells[:1000], rf"\d|{_NOT_FINITE}").any():
        return LoggedSeries(rows[:0], np.empty(0))
    cells = pc.replace_substring_regex(cells, _WRAPPED, r"\1")
    values, not_finite = _numbers(cells, decimal), matches(cells, _NOT_FINITE)
    values[not_finite & matches(cells, "(?i)inf")] = np.inf
    return LoggedSeries(rows, values).where(~np.isnan(values) | not_finite)


def _numbers(cells: pa.Array, decimal: str | None) -> Floats:
    with_point, with_comma = parse_numbers(cells)
    if decimal == ".":
        return np.where(np.isnan(with_point), with_comma, with_point)
    # With no sign either way, 1.234 and 1,234 are both losses near 1: loggers never group digits.
    if decimal is None:
        return np.where(matches(cells, ",") & ~np.isnan(with_comma), with_comma, with_point)
    return np.where(np.isnan(with_comma), with_point, with_comma)
