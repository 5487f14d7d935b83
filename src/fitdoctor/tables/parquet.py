"""Parquet files, read a few columns or a few rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from fitdoctor.core.errors import InputError
from fitdoctor.core.machine import is_out_of_memory
from fitdoctor.tables.files import File
from fitdoctor.tables.limits import check_memory, check_size
from fitdoctor.tables.parallel import arrow_may_use_threads
from fitdoctor.tables.reading import Reading
from fitdoctor.tables.table import BLOCK_CELLS, COMPACT, Table, compact, wrap

_FEWEST_ROWS = 500  # in a block, as each column costs time of its own


@dataclass(frozen=True)
class ParquetTable:
    file: File
    reading: Reading

    def whole(self) -> Table:
        with self._open() as (stored, names):
            rows = stored.metadata.num_rows
            check_size(rows, len(names))
            check_memory(rows, len(names), 5 * rows * len(names))
            step = max(1, BLOCK_CELLS // max(1, rows))
            groups = (names[at : at + step] for at in range(0, len(names) or 1, step))
            threaded = arrow_may_use_threads()
            frames = [_to_frame(stored.read(group, use_threads=threaded)) for group in groups]
        return wrap(pd.concat(frames, axis=1), self.reading)

    def blocks(self) -> Iterator[Table]:
        with self._open() as (stored, names):
            check_size(0, len(names))
            row, step = 0, max(_FEWEST_ROWS, BLOCK_CELLS // max(1, len(names)))
            threaded = arrow_may_use_threads()
            for batch in stored.iter_batches(step, columns=names, use_threads=threaded):
                yield wrap(_to_frame(pa.table(batch)), self.reading, first_row=row)
                row += len(batch)
        if not row:
            yield self.whole()

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, list[str]]]:
        import pyarrow.parquet as pq

        with self.file.open() as stream:
            try:
                # Without a buffer of its own, Arrow reads a whole row group at once.
                stored = pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
                # A named index is a column to the user.
                names = dict.fromkeys(stored.schema_arrow.names)
                yield stored, [name for name in names if not name.startswith("__index_level_")]
            except (pa.ArrowException, OSError, UnicodeError) as error:
                if is_out_of_memory(error):
                    raise
                raise InputError(f"{self.file} is a damaged Parquet file: {error}") from None


def _to_frame(stored: pa.Table) -> pd.DataFrame:
    texts = (pa.string(), pa.large_string())
    columns = [compact(column) if column.type in texts else column for column in stored.columns]
    # Whole numbers must survive a missing value, and compact text must not pass for a category.
    gappy = {c.type for c in columns if pa.types.is_integer(c.type) and c.null_count}
    exact = {kind: pd.ArrowDtype(kind) for kind in (COMPACT, *gappy)}
    table = pa.table(columns, stored.column_names)
    return table.to_pandas(types_mapper=exact.get, use_threads=False)
