"""A table in memory, with the way back from each row and name to what the user wrote."""

import difflib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fitdoctor.core import phrases
from fitdoctor.core.arrays import Flags, Floats, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import Dropped
from fitdoctor.tables.reading import Reading

BLOCK_CELLS = 1 << 20
_CACHED_CELLS = 1 << 17
COMPACT = pa.dictionary(pa.int32(), pa.large_string())


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame  # unique, stripped names and a RangeIndex
    lines: Ints  # each row's line or sheet row from 1, or its position from 0 if it has neither
    reading: Reading
    rows: Ints | None = None  # those of `frame` that are selected, so that it is never copied
    blank: Flags | None = None  # in a text file or a sheet: the rows whose cells are all empty
    decimal: str | None = None  # the decimal mark that the file's numbers show, if they show one
    separator: str | None = None
    skipped: tuple[Dropped, ...] = ()  # what the file holds besides the table
    given: pd.DataFrame | None = None  # the user's own dataframe, which `lines` index
    # If this is one block of a file: a column's `vote_margin` in the whole file.
    file_margin: Callable[[str], int] | None = None

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def is_text(self) -> bool:
        """Whether it came from a text file or a sheet, whose cells have no types."""
        return self.blank is not None

    @property
    def usual_mark(self) -> str | None:
        """The decimal mark, if later files of this user are likely to have it too."""
        settled = self.reading.mark or self.decimal == "," or self.separator == ";"
        return self.decimal if settled else None

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.frame.columns.tolist())}

    @cached_property
    def numeric(self) -> frozenset[str]:
        """The columns that already hold numbers, so that many can be taken in one step."""
        kinds = zip(self.positions, self.frame.dtypes.tolist(), strict=True)
        return frozenset(name for name, dtype in kinds if dtype.kind in "iuf")

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        folded: dict[str, list[str]] = {}
        for name in self.positions:
            folded.setdefault(fold_name(name), []).append(name)
        return folded

    def find(self, name: object) -> str | None:
        """The column that a name means, ignoring case and padding unless that is ambiguous."""
        typed = str(name).strip()
        if typed in self.positions:
            return typed
        matches = self._folded.get(fold_name(typed), [])
        return matches[0] if len(matches) == 1 else None

    def column(self, name: object) -> str:
        """Like `find`, but a name that means no column is an error."""
        if (found := self.find(name)) is not None:
            return found
        if near := difflib.get_close_matches(fold_name(str(name)), self._folded, n=1):
            hint = f"Did you mean {' or '.join(map(repr, self._folded[near[0]]))}?"
        else:
            hint = f"Its columns are {listing(list(self.positions), 20)}."
        raise InputError(f"The table has no column {str(name)!r}. {hint}{self.other_sheets}")

    @property
    def other_sheets(self) -> str:
        """The end of a message about a column that may be elsewhere."""
        return "".join(f" Skipped {part.reason}." for part in self.skipped[:5] if not part.rows)

    def verbatim(self, name: object) -> pd.Series:
        """A column as the user wrote it, if it was read as `text`."""
        series = self.frame[self.column(name)]
        if is_compact(series):
            series = (
                pa.chunked_array(pa.array(series))
                .cast(pa.large_string())
                .to_pandas()
                .rename(series.name)
            )
        return series if self.rows is None else series.take(self.rows).reset_index(drop=True)

    def selected(self, values: NDArray[Any]) -> NDArray[Any]:
        """From one value for each row of `frame` to one for each row of the table."""
        return values if self.rows is None else values[self.rows]

    def numbers(self, names: Sequence[str], stretch: slice = slice(None)) -> Floats:
        """Numeric columns as a fresh (names, rows) float64 array, NaN where not finite."""
        rows = None if self.rows is None else self.rows[stretch]
        if rows is not None and len(rows):
            stretch, rows = slice(rows[0], rows[-1] + 1), rows - rows[0]
        places = [self.positions[name] for name in names]
        frame = self.frame if stretch == slice(None) else self.frame.iloc[stretch]
        if len(self.numeric) == len(self.positions) < 2 * len(places):  # NumPy chooses faster
            values = frame.to_numpy(np.float64, na_value=np.nan).T[places]
        else:
            values = np.array(frame.take(places, axis=1).to_numpy(np.float64, na_value=np.nan).T)
        values = values if rows is None else values[:, rows]
        values[np.isinf(values)] = np.nan
        return values

    def stretches(self) -> Iterator[slice]:
        """The rows in runs that are small enough to stay in a core's cache."""
        step = max(500, _CACHED_CELLS // max(1, len(self.positions)))
        ends = np.arange(0, len(self.frame) + step, step)
        if self.rows is not None:
            ends = np.unique(np.searchsorted(self.rows, ends))
        return (slice(start, stop) for start, stop in pairwise(ends.tolist()))

    def where(self, row: int) -> str:
        return f"{'line' if self.is_text else 'row'} {self.lines[row]}"

    def select(self, rows: Flags) -> "Table":
        if rows.all():
            return self
        return replace(
            self,
            rows=np.flatnonzero(rows) if self.rows is None else self.rows[rows],
            lines=self.lines[rows],
            blank=None if self.blank is None else self.blank[rows],
        )


def wrap(frame: pd.DataFrame, reading: Reading, first_row: int = 0) -> Table:
    names = unique_names(frame.columns.tolist())
    frame = frame.reset_index(drop=True).infer_objects()
    frame.columns = pd.Index(names)
    return Table(frame, first_row + np.arange(len(frame)), reading, decimal=reading.mark)


def compact(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text with each distinct value stored once."""
    return text.cast(pa.large_string()).dictionary_encode()


def is_compact(series: pd.Series) -> bool:
    dtype = series.dtype
    return isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype == COMPACT


def unique_names(labels: Iterable[object]) -> list[str]:
    """Stripped names. Blank and repeated ones get the names that pandas would give them."""
    names = [str(label).strip() or f"Unnamed: {place}" for place, label in enumerate(labels)]
    taken = set(names)
    repeats: dict[str, int] = {}
    for place, name in enumerate(names):
        if name in repeats:
            while names[place] in taken:
                repeats[name] += 1
                names[place] = f"{name}.{repeats[name]}"
            taken.add(names[place])
        repeats.setdefault(name, 0)
    return names


def fold(text: str) -> str:
    """Text without the differences that a reader would not count: case, padding, Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def listing(items: Sequence[object], limit: int = 5) -> str:
    return phrases.listing(items, limit, repr)


def fold_name(name: str) -> str:
    return fold(name.replace("_", " "))
