"""One column read as numbers, dates or labels. Text is parsed once per distinct value."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fitdoctor.core.arrays import Flags, Floats
from fitdoctor.core.evidence import Dropped
from fitdoctor.tables.dates import DOTTED, last_year, last_year_around, parse_dates, to_seconds
from fitdoctor.tables.distinct import NO_VALUE, DistinctValues
from fitdoctor.tables.labels import MOST_VERSIONS, are_versions
from fitdoctor.tables.numerals import (
    CODE,
    common_unit,
    matches,
    parse_numbers,
    vote_margin,
    voted_mark,
)
from fitdoctor.tables.quantities import Quantity, find_quantity, only_look_like_multiples
from fitdoctor.tables.table import listing
from fitdoctor.tables.units import SURE_MULTIPLE, family_of

Kind = Literal["number", "date"]


@dataclass(frozen=True)
class Spelling:
    """How a column was written at fit time, for later rows that could be read in two ways."""

    decimal: str | None = None
    day_first: bool | None = None
    unit: str = ""
    strays: tuple[str, ...] = ()  # words among the numbers or dates, which count as missing
    # Format 1 lacks the rest, and their defaults are how it reads.
    quantity: Quantity | None = None
    versions: bool = False  # labels such as 3.10
    last_year: int | None = None  # the latest that a year of two digits can mean
    dotted: bool | None = None  # whether dates had dots; None if dots always put the day first

    @property
    def is_converted(self) -> bool:
        """Whether fitting changed the numbers. Beside a `unit`, `quantity` is for later rows."""
        return self.quantity is not None and not self.unit


PLAIN = Spelling()


@dataclass(frozen=True, eq=False)
class Parsed:
    kind: Kind
    values: Floats  # (rows,) numbers, or seconds since 1970; NaN where missing
    spelling: Spelling = PLAIN
    dropped: tuple[Dropped, ...] = ()


class _Attempt(NamedTuple):
    kind: Kind
    spelling: Spelling
    first: Floats  # each distinct value with a decimal point, or with the day first
    second: Floats  # and with a decimal comma, or with the month first
    strays: Flags  # those that allow neither reading, and are not missing


class Cells(DistinctValues):
    def infer(self, force: bool = False) -> Parsed | None:
        """The column as numbers or dates, or None if it holds labels.

        `force` also reads zero-padded codes and pandas categories as numbers.
        """
        if (typed := self._typed()) is not None:
            return typed
        if self.series.dtype.kind == "b" or not matches(self.texts, r"\d").any():
            return None
        if not force and self._holds_labels():
            return None
        if (best := self._best_attempt()) is None:
            return None
        kind, strays = best.kind, best.strays
        values, spelling = self._settle(kind, best.first, best.second, best.spelling)
        spelling = replace(spelling, strays=tuple(self.texts.filter(strays).to_pylist()))
        if kind == "date" and spelling.last_year is None:
            spelling = replace(spelling, last_year=last_year_around(values))
        return Parsed(kind, self.per_row(values), spelling, self._strays_dropped(kind, strays))

    def _best_attempt(self) -> _Attempt | None:
        unit = common_unit(self.texts)
        plain = self._attempt("number", Spelling(unit=unit)) or self._attempt(
            "date", self._date_spelling()
        )
        reads_all = plain and not matches(self.texts.filter(plain.strays), r"\d").any()
        if plain and plain.kind == "number" and (family := family_of(unit)):
            later = Quantity(family, unit.casefold())
            plain = plain._replace(spelling=replace(plain.spelling, quantity=later))
        if reads_all and not re.fullmatch(SURE_MULTIPLE, unit):
            return plain
        quantity = find_quantity(self.texts, self.counts)
        converted = self._attempt("number", Spelling(quantity=quantity)) if quantity else None
        if converted and (not plain or reads_all or converted.strays.sum() < plain.strays.sum()):
            return converted
        return plain

    def _attempt(self, kind: Kind, spelling: Spelling) -> _Attempt | None:
        first, second = self._both_readings(kind, spelling)
        if spelling.quantity and not spelling.quantity.has_bare_numbers:
            bare = np.abs(np.fmax(*parse_numbers(self.texts))) > 0  # in which unit, nobody knows
            first[bare] = second[bare] = np.nan
        parsed = ~(np.isnan(first) & np.isnan(second))
        strays = ~parsed & ~matches(self.texts, NO_VALUE)
        if not self._are_strays_few(parsed, strays) or (
            kind == "number" and self._are_serial_dates(strays)
        ):
            return None
        return _Attempt(kind, spelling, first, second, strays)

    def _date_spelling(self) -> Spelling:
        dotted = bool(matches(self.texts, DOTTED).any())
        return Spelling(last_year=last_year(self.texts, self.name), dotted=dotted)

    @cached_property
    def label_spelling(self) -> Spelling:
        """For a column that is taken as labels."""
        if not self.holds_text or len(self.texts) > MOST_VERSIONS:
            return PLAIN
        texts = self.texts.filter(~matches(self.texts, NO_VALUE)).to_pylist()
        return Spelling(versions=are_versions(texts))

    def read(self, kind: Kind, spelling: Spelling) -> Floats:
        """The column as the kind that it had at fit time. Anything else in it is an error."""
        typed = self._typed()
        if typed is not None and typed.kind == kind:
            return typed.values
        if kind == "number" and self.series.dtype.kind == "b":
            return self.table.selected(self.series.to_numpy(np.float64, na_value=np.nan))
        values, _ = self._settle(kind, *self._both_readings(kind, spelling), spelling)
        known = pc.is_in(self.texts, pa.array(spelling.strays, pa.string()))
        absent = known.to_numpy(zero_copy_only=False) | matches(self.texts, NO_VALUE)
        values[absent] = np.nan
        if (strays := np.isnan(values) & ~absent).any():
            problem = f"is not a {kind}. Correct it, or leave the cell empty."
            raise self.error(self.rows_with(strays), problem)
        return self.per_row(values)

    def vote_margin(self, kind: Kind, spelling: Spelling) -> int:
        """How many more rows make sense with a decimal point, or with the day first."""
        return vote_margin(*self._both_readings(kind, spelling), self.counts)

    def _typed(self) -> Parsed | None:
        kind, selected = self.series.dtype.kind, self.table.selected
        if kind in "iuf":
            return Parsed("number", self.table.numbers([self.name])[0])
        if kind == "m":
            seconds = self.series.dt.total_seconds()
            return Parsed("number", selected(seconds.to_numpy(np.float64, na_value=np.nan)))
        if kind != "M":
            return None
        moments = selected(to_seconds(self.series))
        return Parsed("date", moments, Spelling(last_year=last_year_around(moments), dotted=False))

    def _are_serial_dates(self, strays: Flags) -> bool:
        """Whether these are a spreadsheet's dates, of which only some lost their format."""
        if not strays.any() or not matches(self.texts.filter(strays), r"\d").all():
            return False
        dates = np.fmin(*parse_dates(self.texts.filter(~matches(self.texts, NO_VALUE))))
        return not np.isnan(dates).any()

    def _holds_labels(self) -> bool:
        """Whether the column is a category, although its cells could be read as numbers."""
        return (
            isinstance(self.series.dtype, pd.CategoricalDtype)
            or self._holds_codes()
            or self.label_spelling.versions
            or only_look_like_multiples(self.texts, self.counts)
        )

    def _holds_codes(self) -> bool:
        """Codes are padded to one width, or only zeros tell them apart. Otherwise, among other
        numbers, a leading zero is a slip."""
        if not matches(self.texts, r"^0\d+$").any():
            return False
        numerals = self.texts.filter(matches(self.texts, r"^[\d.,]*\d$"))
        if matches(numerals, CODE).any() and len(pc.utf8_length(numerals).unique()) == 1:
            return True
        padded = np.array([bool(re.fullmatch(r"0\d+", key)) for key in self.keys], dtype=bool)
        return bool(self.counts[padded].sum() > 0.05 * self.counts.sum())

    def _are_strays_few(self, parsed: Flags, strays: Flags) -> bool:
        """Whether the words are accidents among values, and not labels such as "5+"."""
        good, bad = self.counts[parsed].sum(), self.counts[strays].sum()
        if parsed.sum() < 10:
            return bool(good > 2 * bad and bad <= max(2, 0.05 * good))
        return bool(good >= 4 * bad or (strays.sum() <= 3 and parsed.sum() >= 20))

    def _both_readings(self, kind: Kind, spelling: Spelling) -> tuple[Floats, Floats]:
        if kind == "date":
            return parse_dates(self.texts, spelling.last_year, spelling.dotted is None)
        if spelling.quantity and spelling.is_converted:
            return spelling.quantity.parse(self.texts)
        point, comma = parse_numbers(self.texts, spelling.unit)
        # After a column of hours, 1:30 could be hours or minutes.
        if spelling.quantity and (other := np.isnan(point) & np.isnan(comma)).any():
            other &= ~matches(self.texts, ":")
            point[other], comma[other] = spelling.quantity.parse(self.texts.filter(other))
        return point, comma

    def _settle(
        self, kind: Kind, first: Floats, second: Floats, spelling: Spelling
    ) -> tuple[Floats, Spelling]:
        """Choose between two readings of the values that allow both, or refuse to guess."""
        ambiguous = (first < second) | (first > second)
        margin = vote_margin(first, second, self.counts)
        against_file = kind == "number" and margin and voted_mark(-margin) == self.table.decimal
        if self.table.file_margin and (ambiguous.any() or against_file):
            margin = self.table.file_margin(self.name)
        if kind == "date":
            # With dots the day comes first, whatever order the model saw with slashes.
            dotted = ambiguous.any() and matches(self.texts.filter(ambiguous), DOTTED).all()
            seen = spelling.day_first if spelling.dotted or not dotted else None
            shown = margin > 0 if margin else None
            choice = self._day_first(ambiguous, shown, seen, True if dotted else None)
            spelling = replace(spelling, day_first=choice)
        else:
            mark = self._mark(ambiguous, voted_mark(margin), spelling)
            choice = mark != ","
            # Points alone say nothing about what a later comma will mean.
            telling = self.table.usual_mark or not choice or matches(self.texts, ",").any()
            spelling = replace(spelling, decimal=(mark or ".") if telling else None)
        preferred, other = (first, second) if choice else (second, first)
        return np.where(np.isnan(preferred), other, preferred), spelling

    def _day_first(
        self, ambiguous: Flags, shown: bool | None, seen: bool | None, usual: bool | None
    ) -> bool | None:
        told = self.table.reading.day_first
        choice = next((c for c in (told, seen, shown, usual) if c is not None), None)
        if ambiguous.any() and (choice is None or shown not in (None, choice)):
            problem = "could have the day or the month first."
            if choice is not None:
                chosen, other = ("day", "month") if choice else ("month", "day")
                source = "--dates says" if told is not None else "the model was fitted with"
                problem += f" Other rows have the {other} first, but {source} {chosen}-first."
            raise self.error(
                self.rows_with(ambiguous),
                f"{problem} Say which with --dates day-first or --dates month-first, "
                "or write the dates as year-month-day.",
            )
        return choice

    def _mark(self, ambiguous: Flags, shown: str | None, spelling: Spelling) -> str | None:
        told, separator = self.table.reading.mark, self.table.separator
        mark = shown or self.table.decimal or spelling.decimal
        if ambiguous.any() and told not in (None, mark):
            raise self.error(
                self.rows_with(ambiguous),
                f"could be read in two ways. Other rows have {mark!r} as their decimal mark, "
                f"but --decimal says {told!r}. Change the option, or write all numbers one way.",
            )
        # Semicolons separate cells where commas are decimal, so there a point is doubtful too.
        if mark is None and separator != "," and ambiguous.any():
            doubtful = ambiguous & (matches(self.texts, ",") | (separator == ";"))
            if doubtful.any():
                word = "comma" if "," in self.texts[doubtful.argmax()].as_py() else "point"
                raise self.error(
                    self.rows_with(doubtful),
                    f"could have a decimal {word} or a thousands separator. "
                    "Name the decimal mark with --decimal point or --decimal comma.",
                )
        return mark

    def _strays_dropped(self, kind: Kind, strays: Flags) -> tuple[Dropped, ...]:
        if not strays.any():
            return ()
        reason = (
            f"not a {kind} in column {self.name!r}, so read as missing: "
            f"{listing(self.texts.filter(strays).to_pylist(), 3)} "
            f"(first on {self.table.where(int(self.rows_with(strays).argmax()))})"
        )
        return (Dropped(reason),)
