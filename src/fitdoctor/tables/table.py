"""A table in memory, with the way back from each row and name to what the user wrote."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from fitdoctor.core import phrases
from fitdoctor.core.arrays import Flags, Floats, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import Dropped


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame  # unique, stripped names and a RangeIndex
    lines: Ints  # each row's line or sheet row from 1, or its position from 0 if it has neither
    written: pa.Table | None = None  # the cells of a text file or sheet, before any conversion
    decimal: str | None = None  # the decimal mark that the file's numbers show, if they show one
    separator: str | None = None
    skipped: tuple[Dropped, ...] = ()  # what the file holds besides the table
    given: pd.DataFrame | None = None  # the user's own dataframe, which `lines` index

    def __len__(self) -> int:
        return len(self.lines)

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
            folded.setdefault(_fold_name(name), []).append(name)
        return folded

    def find(self, name: object) -> str | None:
        """The column that a name means, ignoring case and padding unless that is ambiguous."""
        typed = str(name).strip()
        if typed in self.positions:
            return typed
        matches = self._folded.get(_fold_name(typed), [])
        return matches[0] if len(matches) == 1 else None

    def column(self, name: object) -> str:
        """Like `find`, but a name that means no column is an error."""
        if (found := self.find(name)) is not None:
            return found
        if near := difflib.get_close_matches(_fold_name(str(name)), self._folded, n=1):
            hint = f"Did you mean {' or '.join(map(repr, self._folded[near[0]]))}?"
        else:
            hint = f"Its columns are {listing(list(self.positions), 20)}."
        raise InputError(f"The table has no column {str(name)!r}. {hint}")

    def verbatim(self, name: object) -> pd.Series:
        """A column as the user wrote it: text if it came from a text file or a sheet."""
        found = self.column(name)
        if self.written is None:
            return self.frame[found]
        return self.written.column(self.positions[found]).to_pandas().rename(found)

    def numbers(self, names: Sequence[str]) -> Floats:
        """Numeric columns as a fresh (names, rows) float64 array, NaN where not finite."""
        chosen = self.frame.take([self.positions[name] for name in names], axis=1)
        values = np.array(chosen.to_numpy(np.float64, na_value=np.nan).T, order="C")
        values[np.isinf(values)] = np.nan
        return values

    def where(self, row: int) -> str:
        return f"{'row' if self.written is None else 'line'} {self.lines[row]}"

    def select(self, rows: Flags) -> "Table":
        if rows.all():
            return self
        return replace(
            self,
            frame=self.frame[rows].reset_index(drop=True),
            lines=self.lines[rows],
            written=None if self.written is None else self.written.filter(rows),
        )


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


def _fold_name(name: str) -> str:
    return fold(name.replace("_", " "))
