"""From cells of text to a `Table`. Plain numbers are converted at once, and their text let go."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from fitdoctor.core.arrays import Flags, Floats, Ints
from fitdoctor.tables.layout import Block, CellGrid, tidy
from fitdoctor.tables.limits import check_memory, check_size
from fitdoctor.tables.parallel import READERS, in_order
from fitdoctor.tables.plain import plain_numbers, zero_marks
from fitdoctor.tables.reading import Reading
from fitdoctor.tables.table import Table, compact, fold_name

_PROBE_CELLS = 50_000


@dataclass(eq=False)
class _Part:
    block: Block  # without its cells
    tried: Ints  # the columns that began with plain numbers
    numbers: Floats  # (rows, tried)
    plain: Flags  # (tried,) whether each held nothing else
    texts: dict[int, pa.ChunkedArray]  # all other columns
    zeros: Flags  # (4, tried) from `zero_marks`


class TextTable:
    """The table in a text file or a sheet."""

    def __init__(self, grid: CellGrid, reading: Reading, text: Collection[str]) -> None:
        self._grid, self._reading = tidy(grid), reading
        self._text = set(map(fold_name, text))

    def blocks(self) -> Iterator[Table]:
        return map(self._table, self._parts())

    def whole(self) -> Table:
        width = len(self._grid.header)
        check_size(self._grid.rows_expected, width)
        numbers = bytearray()  # it grows in place, where joining arrays would hold them twice
        parts, rows = [], 0
        for part in self._parts():
            rows += len(part.numbers)
            check_size(rows, width)
            # Each number is held as a float64 here, and later as a float32 in the matrix too.
            total = max(rows, self._grid.rows_expected)
            check_memory(total, width, 12 * total * len(part.tried) - len(numbers))
            numbers += part.numbers.ravel().data
            part.numbers = np.empty(0)
            parts.append(part)
        last = parts[-1]
        plain = np.logical_and.reduce([part.plain for part in parts])
        zeros = np.logical_or.reduce([part.zeros for part in parts])
        padded_whole, bare_whole, padded_fraction, bare_fraction = zeros
        plain &= ~(padded_whole & bare_whole | padded_fraction & bare_fraction)
        # A column can turn out to be text after its earlier cells were let go.
        failed = last.tried[~plain].tolist()
        if late := [place for place in failed if any(place not in part.texts for part in parts)]:
            for part, block in zip(parts, self._grid.blocks(), strict=True):
                part.texts |= {place: compact(block.cells[place]) for place in late}
        texts = {
            place: pa.chunked_array([c for part in parts for c in part.texts[place].chunks], t.type)
            for place, t in last.texts.items()
        }
        block = last.block._replace(
            lines=np.concatenate([part.block.lines for part in parts]),
            blank=np.concatenate([part.block.blank for part in parts]),
        )
        matrix = np.frombuffer(numbers).reshape(rows, len(last.tried))
        return self._table(_Part(block, last.tried, matrix, plain, texts, zeros))

    def _parts(self) -> Iterator[_Part]:
        names, decimal = self._grid.header, self._grid.decimal
        blocks = self._grid.blocks()
        first = next(blocks)
        # Converting words to numbers fails slowly, so the first rows choose what to try.
        probe = first.cells.slice(0, 1 + min(200, _PROBE_CELLS // max(1, len(names))))
        free = np.array([fold_name(name) not in self._text for name in names], dtype=bool)
        tried = np.flatnonzero(free & _numbers(probe.columns, len(probe), decimal)[1])

        def convert(block: Block) -> _Part:
            columns = block.cells.columns
            numbers, plain, zeros = _numbers([columns[p] for p in tried], len(block.lines), decimal)
            others = np.setdiff1d(np.arange(len(names)), tried[plain]).tolist()
            texts = {place: compact(columns[place]) for place in others}
            return _Part(block._replace(cells=None), tried, numbers, plain, texts, zeros)

        return in_order(convert, chain(iter([first]), blocks), READERS)

    def _table(self, part: _Part) -> Table:
        grid, block = self._grid, part.block
        pieces = {
            place: pd.DataFrame({place: pd.arrays.ArrowExtensionArray(text)}, copy=False)
            for place, text in part.texts.items()
        }
        # Neighbouring columns of numbers go in runs, which are views and not copies.
        slots = np.flatnonzero(part.plain)
        for run in np.split(slots, np.flatnonzero(np.diff(part.tried[slots]) > 1) + 1):
            if len(run):
                numbers = part.numbers[:, run[0] : run[-1] + 1]
                pieces[int(part.tried[run[0]])] = pd.DataFrame(numbers, copy=False)
        ordered = [pieces[place] for place in sorted(pieces)]
        frame = pd.concat(ordered or [pd.DataFrame(index=range(len(block.lines)))], axis=1)
        frame.columns = pd.Index(grid.header)
        return Table(
            frame,
            block.lines,
            self._reading,
            blank=block.blank,
            decimal=grid.decimal,
            separator=grid.separator,
            skipped=block.skipped,
        )


def _numbers(
    columns: Sequence[pa.ChunkedArray], rows: int, decimal: str | None
) -> tuple[Floats, Flags, Flags]:
    """All columns are converted as one, so that a wide table costs no more than a long one."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    cells = pa.concat_arrays(chunks) if chunks else pa.array([], pa.string())
    values, plain = plain_numbers(cells, (len(columns), rows), decimal)
    return np.ascontiguousarray(values.T), plain, zero_marks(cells, (len(columns), rows))
