"""Finds the table among the cells of a text file or a sheet: its header, rows and columns."""

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fitdoctor.core.arrays import Flags, Floats, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import Dropped
from fitdoctor.tables.numerals import CODE, matches
from fitdoctor.tables.table import Table, unique_names

Record = tuple[int, list[str]]  # a line number and its cells

HEAD_ROWS = 100
NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,eE+-]*\s*")
RULE = r"^\s*([-=_*]{3,}\s*)?$"
UNIT = re.compile(r"[-$€£¥%]?|\(\D*\)|\[\D*\]")
TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|合计|总计", re.IGNORECASE)


def find_header(rows: Sequence[list[str]]) -> int:
    """The index of the row of names, below any titles and notes."""
    # The first cell says nothing: a title fills it, and the header of an index leaves it blank.
    filled = [sum(bool(cell.strip()) for cell in row[1:]) for row in rows]
    if not any(filled):
        return next((place for place, row in enumerate(rows) if "".join(row).strip()), 0)
    # A quantile, because one row with stray separators must not pass for the header.
    full = np.quantile([count for count in filled if count], 0.75, method="higher")
    first_full = next(place for place, count in enumerate(filled) if count >= full)
    numbers = [any(map(NUMBER.fullmatch, row)) for row in rows[first_full : first_full + 2]]
    if numbers == [False, True]:
        return first_full
    return next(place for place, count in enumerate(filled) if 2 * count >= full)


def collect(records: Iterable[Record], width: int) -> tuple[pa.Table, Ints]:
    """Rows of any length as columns of text, a batch at a time so that few strings are alive."""
    names = [str(place) for place in range(width)]
    batches, lines = [], []
    records = iter(records)
    while batch := list(islice(records, max(100, 500_000 // width))):
        for line, row in batch:
            if any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"Line {line} has {len(row)} cells but the header has {width}. "
                    "Put quotes around values that contain the separator, or name every column."
                )
            row[width:] = []
            row.extend([""] * (width - len(row)))
            lines.append(line)
        columns = zip(*(row for _, row in batch), strict=True)
        batches.append(pa.record_batch([pa.array(c, pa.string()) for c in columns], names=names))
    schema = pa.schema([(name, pa.string()) for name in names])
    return pa.Table.from_batches(batches, schema), np.array(lines, dtype=np.int64)


def tidy(
    header: list[str],
    cells: pa.Table,
    lines: Ints,
    *,
    decimal: str | None,
    separator: str | None = None,
    skipped: Sequence[Dropped] = (),
) -> Table:
    """Drop the rows and columns that are only layout, and convert the plainly numeric columns."""
    header = [name.strip() for name in header] + [""] * (cells.num_columns - len(header))
    used = [i for i, name in enumerate(header) if name or not matches(cells[i], RULE).all()]
    header, cells = [header[place] for place in used], cells.select(used)
    layout = _layout_rows(header, cells)
    # Spreadsheets leave rows of separators. With one or two columns, such a row may be data.
    empty = blank_rows(cells) & (len(header) > 2)
    empty &= not empty.all()
    for flags, what in ((layout, "headings or totals, not data"), (empty, "empty")):
        if flags.any():
            reason = f"{what} (first on line {lines[flags][0]})"
            skipped = [*skipped, Dropped(reason, rows=int(flags.sum()))]
    if (unused := layout | empty).any():
        cells, lines = cells.filter(~unused), lines[~unused]
    names = unique_names(header)
    frame = _to_frame(cells, names, decimal)
    return Table(frame, lines, cells, decimal, separator, tuple(skipped))


def blank_rows(cells: pa.Table, pattern: str = r"^\s*$", first_column: int = 0) -> Flags:
    blank = np.ones(len(cells), dtype=bool)
    for place in range(first_column, cells.num_columns):
        if not blank.any():
            break
        blank[blank] = matches(cells[place].filter(blank), pattern)
    return blank


def _layout_rows(header: list[str], cells: pa.Table) -> Flags:
    """Repeated headers with the titles above them, units, rules, and a closing row of totals."""
    layout = np.zeros(len(cells), dtype=bool)
    if len(header) < 2 or not len(cells):
        return layout

    def row(index: int) -> list[str]:
        return [column[index].as_py().strip() for column in cells.columns]

    lone = blank_rows(cells, RULE, first_column=1)
    lone_text = cells[0].filter(lone)
    layout[lone] = matches(lone_text, r"^\s*([-=_*`]{3,}\s*$|# )")
    if len(cells) > 1 and all(map(UNIT.fullmatch, row(0))) and any(row(0)):
        layout[0] = True
    repeats = np.ones(len(cells), dtype=bool)
    for place, name in enumerate(header):
        if repeats.any():
            same = pc.equal(pc.utf8_trim_whitespace(cells[place].filter(repeats)), name)
            repeats[repeats] = same.to_numpy()
    if not all(map(NUMBER.fullmatch, header)):  # data can equal a header such as 0,1
        for index in np.flatnonzero(repeats).tolist():
            layout[index] = True
            while index and lone[index - 1] and not NUMBER.fullmatch(row(index - 1)[0]):
                index -= 1
                layout[index] = True

    for last in np.flatnonzero(~blank_rows(cells))[-1:].tolist():
        label = next(filter(None, row(last)))
        if last and TOTAL.fullmatch(label):
            column = pc.utf8_trim_whitespace(cells[row(last).index(label)])
            layout[last] = pc.sum(pc.equal(column, label)).as_py() == 1
    return layout


def _to_frame(cells: pa.Table, names: list[str], decimal: str | None) -> pd.DataFrame:
    block = np.empty((len(names), len(cells)))  # pages that stay unwritten cost no memory

    def convert(place: int) -> bool:
        return _convert_plain(cells[place], decimal, out=block[place])

    if len(cells) > 20_000:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            plain = list(pool.map(convert, range(len(names))))
    else:
        plain = list(map(convert, range(len(names))))
    frame = pd.DataFrame(block.T, columns=names, copy=False)
    if all(plain):
        return frame
    text = cells.rename_columns(names).select(np.flatnonzero(np.logical_not(plain)).tolist())
    return pd.concat([frame.loc[:, plain], text.to_pandas()], axis=1)[names]


def _convert_plain(column: pa.ChunkedArray, decimal: str | None, out: Floats) -> bool:
    """Convert a column if it holds only numbers whose spelling carries no further meaning."""
    try:
        try:
            numbers = column.cast(pa.float64())
        except pa.ArrowInvalid:
            numbers = pc.if_else(pc.equal(column, ""), None, column).cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    values = numbers.to_numpy()
    if decimal != "." and pc.any(pc.match_substring(column, ".")).as_py():
        return False
    whole = not (np.floor(values) < values).any()
    if whole and ((np.abs(values) >= 2**53).any() or matches(column.unique(), CODE).any()):
        return False
    out[:] = values
    return True
