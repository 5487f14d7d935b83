"""How a table's columns become the matrix that a model sees. It is saved with the model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.phrases import number, plural
from fitdoctor.tables.cells import PLAIN, Cells, Spelling
from fitdoctor.tables.dates import date_slots
from fitdoctor.tables.parallel import READERS, in_order
from fitdoctor.tables.read import Table, read_table
from fitdoctor.tables.table import listing

LIMIT = 2.0**50  # in a slot's units; the square still fits a float32
_SLOT_ROWS = 1 << 16  # filled at a time, as a date's slots take many times its own room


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

    def read(self, cells: Cells) -> Floats:
        """For each row a number, a label's code, or a date in seconds."""
        if self.type in ("number", "date"):
            return cells.read(self.type, self.spelling)
        return cells.label_codes(self.labels, self.spelling.versions)

    def slots(self, values: Floats) -> Floats:
        """From what was `read` to a fresh (slots, rows) array, before the change of units."""
        if self.type == "date":
            return date_slots(values, self.parts)
        return np.array(values[None], dtype=np.float64)

    def spelled(self, stored: float) -> str:
        """A value of its first slot, as the table had it."""
        if self.labels:
            return self.labels[int(stored)]
        value = self.origins[0] + float(stored) * self.units[0]
        if self.type == "date":
            minute = np.datetime64(round(value / 60), "m")
            is_daily = "hour cos" not in self.parts
            return str(minute.astype("datetime64[D]") if is_daily else minute).replace("T", " ")
        if value.is_integer() and abs(value) < 1e5:  # such as a year or a postal code
            return str(int(value))
        # float32 leaves a trace of the origin in what was zero.
        return number(value if abs(value) > 1e-6 * abs(self.origins[0]) else 0.0)


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields for _ in field.origins)

    @property
    def first_slots(self) -> list[int]:
        """One for each field. That of a date holds the time itself."""
        return np.cumsum([0, *(len(field.origins) for field in self.fields)])[:-1].tolist()

    @property
    def levels(self) -> Ints:
        counts = [len(field.labels) for field in self.fields for _ in field.origins]
        return np.array(counts, dtype=np.int64)

    @property
    def origins(self) -> Floats:
        return np.array([origin for field in self.fields for origin in field.origins])

    @property
    def units(self) -> Floats:
        return np.array([unit for field in self.fields for unit in field.units])

    @property
    def text_columns(self) -> tuple[str, ...]:
        """Those whose spelling in a file matters, even where they look like numbers."""
        return tuple(field.name for field in self.fields if field.labels)

    def restored(self, x: Floats) -> Floats:
        """A matrix in the table's own units, with dates in seconds."""
        return self.origins + x * self.units

    def whole_slots(self, x: Floats) -> tuple[int, ...]:
        """The slots of numbers that are whole in these rows."""
        is_number = [field.type == "number" for field in self.fields for _ in field.origins]
        with np.errstate(invalid="ignore", over="ignore"):
            is_whole = ~(self.restored(x) % 1 > 0).any(axis=0)
        return tuple(np.flatnonzero(is_whole & np.array(is_number, bool)).tolist())

    def matrix(self, table: object, parsed: dict[str, Floats] | None = None) -> Floats:
        """(rows, slots) float32, finite or NaN. `parsed` holds `Field.read`s, and is used up."""
        if not isinstance(table, Table):
            table = read_table(table, text=self.text_columns)
        origins, units = self.origins, self.units
        x = np.empty((len(table), len(origins)), dtype=np.float32)

        def store(rows: slice, slots: Ints, values: Floats) -> None:
            with np.errstate(over="ignore"):
                values /= units[slots, None]  # first, as the difference alone could overflow
            values -= (origins[slots] / units[slots])[:, None]
            in_a_row = slots[-1] - slots[0] == len(slots) - 1  # a slice is much faster to fill
            where = slice(slots[0], slots[-1] + 1) if in_a_row else slots
            x[rows, where] = np.clip(values, -LIMIT, LIMIT, out=values).T

        plain: dict[str, int] = {}
        slot = 0
        for field, name in zip(self.fields, self.names_in(table), strict=True):
            if field.type == "number" and name in table.numeric:
                plain[name] = slot
            else:
                known = parsed.pop(name, None) if parsed else None
                values = field.read(Cells(table, name)) if known is None else known
                for start in range(0, len(values), _SLOT_ROWS):
                    rows = slice(start, start + _SLOT_ROWS)
                    store(rows, slot + np.arange(len(field.origins)), field.slots(values[rows]))
            slot += len(field.origins)
        if plain:
            names, slots = list(plain), np.array(list(plain.values()))
            stretches = table.stretches()
            list(in_order(lambda s: store(s, slots, table.numbers(names, s)), stretches, READERS))
        return x

    def names_in(self, table: Table) -> list[str]:
        """The table's column for each field."""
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
                f"The table is missing the {plural('column', len(absent))} {listing(absent)}, "
                f"which the model needs. It has {listing(list(table.positions), 10)}."
                + table.other_sheets
            )
        return found
