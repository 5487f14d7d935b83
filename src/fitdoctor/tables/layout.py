"""Finds the table among the cells of a text file or a sheet: its header, rows and columns."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitdoctor.core.arrays import Flags, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import Dropped
from fitdoctor.tables.numerals import matches
from fitdoctor.tables.table import unique_names

Record = tuple[int, list[str]]  # a line number and its cells

HEAD_ROWS = 100
WAITING_ROWS = 100  # at the end of a block, as they may prove to be a title or a closing total
NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,eE+-]*\s*")
_RULE = r"^\s*([-=_*]{3,}\s*)?$"
_UNIT = re.compile(r"[-$€£¥%]?|\(\D*\)|\[\D*\]")
_TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|合计|总计", re.IGNORECASE)


class Block(NamedTuple):
    cells: pa.Table
    lines: Ints
    blank: Flags = np.zeros(0, dtype=bool)  # `tidy` fills in the rows that are empty but stay
    skipped: tuple[Dropped, ...] = ()  # and gives the last block all that was left out


@dataclass(frozen=True, eq=False)
class CellGrid:
    """The cells of a text file or a sheet, which may be too many to hold at once."""

    header: list[str]
    blocks: Callable[[], Iterator[Block]]  # from the first row at each call; at least one
    decimal: str | None
    separator: str | None = None
    skipped: tuple[Dropped, ...] = ()
    rows_expected: int = 0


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


def collect(records: Iterable[Record], width: int) -> Block:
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
    return Block(pa.Table.from_batches(batches, schema), np.array(lines, dtype=np.int64))


def tidy(grid: CellGrid) -> CellGrid:
    """The same without the rows and columns that are only layout, and with unique names."""
    header = [name.strip() for name in grid.header]
    unused = {place for place, name in enumerate(header) if not name}
    for block in grid.blocks() if unused else ():
        unused = {place for place in unused if matches(block.cells[place], _RULE).all()}
        if not unused:
            break
    used = [place for place in range(len(header)) if place not in unused]

    def blocks() -> Iterator[Block]:
        return (Block(b.cells.select(used) if unused else b.cells, b.lines) for b in grid.blocks())

    narrowed = replace(grid, header=[header[place] for place in used], blocks=blocks)
    names = unique_names(narrowed.header)
    return replace(narrowed, header=names, blocks=lambda: _data_rows(narrowed))


def _data_rows(grid: CellGrid) -> Iterator[Block]:
    left_out: dict[str, tuple[int, int]] = {}  # for each cause, its first line and its rows

    def without(block: Block, flags: Flags, cause: str) -> Block:
        if not flags.any():
            return block
        line, count = left_out.get(cause, (block.lines[flags][0], 0))
        left_out[cause] = line, count + int(flags.sum())
        return Block(block.cells.filter(~flags), block.lines[~flags])

    held, begun = None, False
    for block, following in pairwise(chain(grid.blocks(), [None])):
        assert block is not None
        # Spreadsheets leave rows of separators. With one or two columns, such a row may be data.
        if len(grid.header) > 2:
            empty = _blank_rows(block.cells)
            if held or following or not empty.all():
                block = without(block, empty, "empty")
        if held:
            cells = pa.concat_tables([held.cells, block.cells])
            block = Block(cells, np.concatenate([held.lines, block.lines]))
        layout = _layout_rows(grid, block.cells, first=not begun, last=not following)
        if following:
            cut = max(0, len(layout) - WAITING_ROWS)
            held = Block(block.cells[cut:], block.lines[cut:])
            if not cut:
                continue
            block, layout, begun = Block(block.cells[:cut], block.lines[:cut]), layout[:cut], True
        block = without(block, layout, "headings or totals, not data")
        skipped = grid.skipped + tuple(
            Dropped(f"{cause} (first on line {line})", rows=count)
            for cause, (line, count) in sorted(left_out.items(), reverse=True)
        )
        yield block._replace(blank=_blank_rows(block.cells), skipped=skipped)


def _blank_rows(cells: pa.Table, pattern: str = r"^\s*$", first_column: int = 0) -> Flags:
    blank = np.ones(len(cells), dtype=bool)
    for place in range(first_column, cells.num_columns):
        if not blank.any():
            break
        blank[blank] = matches(cells[place].filter(blank), pattern)
    return blank


def _layout_rows(grid: CellGrid, cells: pa.Table, first: bool, last: bool) -> Flags:
    """Repeated headers with the titles above them, units, rules, and a closing row of totals."""
    header, layout = grid.header, np.zeros(len(cells), dtype=bool)
    if len(header) < 2 or not len(cells):
        return layout

    def row(index: int) -> list[str]:
        return [column[index].as_py().strip() for column in cells.columns]

    lone = _blank_rows(cells, _RULE, first_column=1)
    lone_text = cells[0].filter(lone)
    layout[lone] = matches(lone_text, r"^\s*([-=_*`]{3,}\s*$|# )")
    if first and len(cells) > 1 and all(map(_UNIT.fullmatch, row(0))) and any(row(0)):
        layout[0] = True
    repeats = np.ones(len(cells), dtype=bool)
    for place, name in enumerate(header):
        if not repeats.any():
            break
        same = pc.equal(pc.utf8_trim_whitespace(cells[place].filter(repeats)), name)
        repeats[repeats] = same.to_numpy()
    if not all(map(NUMBER.fullmatch, header)):  # data can equal a header such as 0,1
        for index in np.flatnonzero(repeats).tolist():
            layout[index] = True
            while index and lone[index - 1] and not NUMBER.fullmatch(row(index - 1)[0]):
                index -= 1
                layout[index] = True

    if last and len(filled := np.flatnonzero(~_blank_rows(cells))):
        end = int(filled[-1])
        label = next(filter(None, row(end)), "")
        if end and _TOTAL.fullmatch(label):
            place = row(end).index(label)
            columns = (pc.utf8_trim_whitespace(block.cells[place]) for block in grid.blocks())
            layout[end] = sum(pc.equal(column, label).to_numpy().sum() for column in columns) == 1
    return layout
