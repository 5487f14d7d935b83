"""How a table's columns become the matrix that a model sees. It is saved with the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.tables.cells import PLAIN, Cells, Spelling
from fitdoctor.tables.dates import date_slots
from fitdoctor.tables.read import Table, read_table
from fitdoctor.tables.table import listing

LIMIT = 2.0**50  # in units of a column's spread; the square still fits a float32
BLOCK_CELLS = 1 << 22


@dataclass(frozen=True)
class Field:
    """One input column. A number or a date part is stored as (value − origin) / unit."""

    name: str
    type: Literal["number", "category", "boolean", "date"]
    origins: tuple[float, ...] = (0.0,)  # one for each slot
    units: tuple[float, ...] = (1.0,)
    labels: tuple[str, ...] = ()  # of a category, as matching keys, in the order of their codes
    parts: tuple[str, ...] = ()  # of a date, one for each slot
    spelling: Spelling = PLAIN

    def values(self, cells: Cells) -> Floats:
        """(slots, rows), before the change of units."""
        if self.type == "date":
            return date_slots(cells.read("date", self.spelling), self.parts)
        if self.type == "number":
            return cells.read("number", self.spelling)[None]
        return cells.label_codes(self.labels)[None]


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields for _ in field.origins)

    @property
    def levels(self) -> Ints:
        counts = [len(field.labels) for field in self.fields for _ in field.origins]
        return np.array(counts, dtype=np.int64)

    def matrix(self, table: object, parsed: dict[str, Floats] | None = None) -> Floats:
        """(rows, slots) float32, finite or NaN. `parsed` holds `Field.values` already known."""
        table = read_table(table)
        origins = np.array([origin for field in self.fields for origin in field.origins])
        units = np.array([unit for field in self.fields for unit in field.units])
        x = np.empty((len(origins), len(table)), dtype=np.float32)
        for slots, values in self._blocks(table, parsed or {}):
            with np.errstate(over="ignore"):
                values /= units[slots, None]  # first, as the difference alone could overflow
            values -= (origins[slots] / units[slots])[:, None]
            x[slots] = np.clip(values, -LIMIT, LIMIT, out=values)
        return np.ascontiguousarray(x.T)

    def _blocks(
        self, table: Table, parsed: dict[str, Floats]
    ) -> Iterator[tuple[list[int], Floats]]:
        plain: dict[str, int] = {}
        slot = 0
        for field, name in zip(self.fields, self._names_in(table), strict=True):
            if field.type == "number" and name in table.numeric:
                plain[name] = slot
            else:
                values = parsed.pop(name) if name in parsed else field.values(Cells(table, name))
                yield list(range(slot, slot + len(values))), np.array(values)
            slot += len(field.origins)
        for names, values in number_blocks(table, list(plain)):
            yield [plain[name] for name in names], values

    def _names_in(self, table: Table) -> list[str]:
        exact = {field.name for field in self.fields}
        found, absent = [], []
        for field in self.fields:
            name = table.find(field.name)
            # With inputs "a" and "A", one must not stand in for the other.
            if name is None or (name != field.name and name in exact):
                absent.append(field.name)
            else:
                exact.add(name)
                found.append(name)
        if absent:
            raise InputError(
                f"The table is missing the column{'s' * (len(absent) > 1)} {listing(absent)}, "
                f"which the model needs. It has {listing(list(table.positions), 10)}."
            )
        return found


def number_blocks(table: Table, names: Sequence[str]) -> Iterator[tuple[Sequence[str], Floats]]:
    """Numeric columns, many at a time for a wide table and few at a time for a long one."""
    step = max(1, BLOCK_CELLS // max(1, len(table)))
    for start in range(0, len(names), step):
        yield names[start : start + step], table.numbers(names[start : start + step])
