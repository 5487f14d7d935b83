"""One column read as numbers, dates or labels. Text is parsed once per distinct value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fitdoctor.core.arrays import Flags, Floats, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import Dropped
from fitdoctor.tables.dates import parse_dates, to_seconds
from fitdoctor.tables.labels import codes_by_key, label_key, shortest
from fitdoctor.tables.numerals import CODE, common_unit, lead, matches, parse_numbers
from fitdoctor.tables.table import Table, is_compact, listing

Kind = Literal["number", "date"]

NO_LABEL = r"(?i)^(|\?|n/a|nan|null|<na>|#n/a|#(div/0|value|ref|num|null)!|#name\?)$"
# Among labels these can be meant: Namibia, no garage, the negative class.
NO_VALUE = NO_LABEL + r"|^(na|n\.a\.?|nat|none|nil|missing|\\n|[-–—.]+|[-+]?(inf|infinity|∞))$"
_SIMPLE = ("string", "boolean", "categorical")


@dataclass(frozen=True)
class Spelling:
    """How a column was written at fit time, for later rows that could be read in two ways."""

    decimal: str | None = None
    day_first: bool | None = None
    unit: str = ""
    strays: tuple[str, ...] = ()  # words among the numbers or dates, which count as missing


PLAIN = Spelling()


@dataclass(frozen=True, eq=False)
class Parsed:
    kind: Kind
    values: Floats  # (rows,) numbers, or seconds since 1970; NaN where missing
    spelling: Spelling = PLAIN
    dropped: tuple[Dropped, ...] = ()


class Cells:
    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name = table, name
        self.series = table.frame[name]  # with the rows that are not selected

    def infer(self, force: bool = False) -> Parsed | None:
        """The column as numbers or dates, or None if it holds labels.

        `force` also reads zero-padded codes and pandas categories as numbers.
        """
        if (typed := self._typed()) is not None:
            return typed
        if self.series.dtype.kind == "b" or not matches(self.texts, r"\d").any():
            return None
        declared = isinstance(self.series.dtype, pd.CategoricalDtype)
        if not force and (declared or self._holds_codes()):
            return None
        spelling = Spelling(unit=common_unit(self.texts))
        kinds: tuple[Kind, ...] = ("number", "date")
        for kind in kinds:
            first, second = self._both_readings(kind, spelling)
            parsed = ~(np.isnan(first) & np.isnan(second))
            strays = ~parsed & ~matches(self.texts, NO_VALUE)
            if self._mostly(parsed, strays) and not (kind == "number" and self._serials(strays)):
                values, spelling = self._settle(kind, first, second, spelling)
                spelling = replace(spelling, strays=tuple(self.texts.filter(strays).to_pylist()))
                return Parsed(kind, self.per_row(values), spelling, self._report(kind, strays))
        return None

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
        if (strays := np.isnan(values) & ~absent).any():
            problem = f"is not a {kind}. Correct it, or leave the cell empty."
            raise self.error(self.rows_with(strays), problem)
        return self.per_row(values)

    def lead(self, kind: Kind, spelling: Spelling) -> int:
        """How many more rows make sense with a decimal point, or with the day first."""
        return lead(*self._both_readings(kind, spelling), self.counts)

    def label_codes(self, keys: Sequence[str]) -> Floats:
        """For each row, the index of its label among `keys`; NaN if it is none of them."""
        index = codes_by_key(keys)
        codes = [index[k] if k in index else index.get(shortest(k), np.nan) for k in self.keys]
        return self.per_row(np.array(codes, dtype=np.float64))

    def per_row(self, values: Floats) -> Floats:
        """From one number per distinct value to one per row."""
        return np.append(np.where(np.isinf(values), np.nan, values), np.nan)[self.codes]

    def rows_with(self, chosen: Flags) -> Flags:
        """From one flag per distinct value to one per row."""
        return np.append(chosen, False)[self.codes]

    def error(self, faulty: Flags, problem: str) -> InputError:
        """An error about the first of the `faulty` rows."""
        row = int(faulty.argmax())
        value = self.texts[self.codes[row]].as_py()[:60]
        return InputError(f"Column {self.name!r}, {self.table.where(row)}: {value!r} {problem}")

    @cached_property
    def _factorized(self) -> tuple[Ints, pd.Index]:
        series = self.series
        if is_compact(series):
            stored = pa.chunked_array(pa.array(series)).combine_chunks()
            codes = stored.indices.fill_null(-1).to_numpy()
            distinct = pd.Index(stored.dictionary, dtype="str")
        else:
            if series.dtype.kind == "O" and pd.api.types.infer_dtype(series) not in _SIMPLE:
                series = series.astype(object).map(str, na_action="ignore")  # lists, or True and 1
            codes, values = series.factorize()
            distinct = pd.Index(values)
        codes = self.table.selected(codes)
        used = pd.unique(codes)
        used = used[used >= 0]
        renumbered = np.full(len(distinct) + 1, -1)
        renumbered[used] = np.arange(len(used))
        return renumbered[codes], distinct[used]

    @property
    def codes(self) -> Ints:
        """For each row, the index of its distinct value; -1 for a null."""
        return self._factorized[0]

    @property
    def distinct(self) -> pd.Index:
        return self._factorized[1]

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=len(self.distinct) + 1)[1:]

    @cached_property
    def texts(self) -> pa.Array:
        """The distinct values as trimmed text."""
        texts = pa.chunked_array(pa.array(self.distinct.astype("str"), pa.large_string()))
        return pc.utf8_trim_whitespace(pc.utf8_normalize(texts.combine_chunks(), "NFKC"))

    @cached_property
    def keys(self) -> list[str]:
        """The distinct values as labels to match; "" where missing."""
        pairs = zip(self.texts.to_pylist(), matches(self.texts, NO_LABEL), strict=True)
        return ["" if missing else label_key(text) for text, missing in pairs]

    def _typed(self) -> Parsed | None:
        kind, selected = self.series.dtype.kind, self.table.selected
        if kind in "iuf":
            return Parsed("number", self.table.numbers([self.name])[0])
        if kind == "m":
            seconds = self.series.dt.total_seconds()
            return Parsed("number", selected(seconds.to_numpy(np.float64, na_value=np.nan)))
        return Parsed("date", selected(to_seconds(self.series))) if kind == "M" else None

    def _serials(self, strays: Flags) -> bool:
        """Whether these are a spreadsheet's dates, of which only some lost their format."""
        if not strays.any() or not matches(self.texts.filter(strays), r"\d").all():
            return False
        dates = np.fmin(*parse_dates(self.texts.filter(~matches(self.texts, NO_VALUE))))
        return not np.isnan(dates).any()

    def _holds_codes(self) -> bool:
        """Codes are padded to one width. Among other numbers, a leading zero is a slip."""
        if not matches(self.texts, CODE).any():
            return False
        numerals = self.texts.filter(matches(self.texts, r"^[\d.,]*\d$"))
        return len(pc.utf8_length(numerals).unique()) == 1

    def _mostly(self, parsed: Flags, strays: Flags) -> bool:
        """Whether the words are accidents among values, and not labels such as "5+"."""
        good, bad = self.counts[parsed].sum(), self.counts[strays].sum()
        if parsed.sum() < 10:
            return bool(good > 2 * bad and bad <= max(2, 0.05 * good))
        return bool(good >= 4 * bad or (strays.sum() <= 3 and parsed.sum() >= 20))

    def _both_readings(self, kind: Kind, spelling: Spelling) -> tuple[Floats, Floats]:
        return (
            parse_dates(self.texts) if kind == "date" else parse_numbers(self.texts, spelling.unit)
        )

    def _settle(
        self, kind: Kind, first: Floats, second: Floats, spelling: Spelling
    ) -> tuple[Floats, Spelling]:
        """Choose between two readings of the values that allow both, or refuse to guess."""
        ambiguous = (first < second) | (first > second)
        ahead = lead(first, second, self.counts)
        against_file = kind == "number" and ahead and ".,"[ahead > 0] == self.table.decimal
        if self.table.whole_lead and (ambiguous.any() or against_file):
            ahead = self.table.whole_lead(self.name)
        shown = ahead > 0 if ahead else None
        if kind == "date":
            choice = self._day_first(ambiguous, shown, spelling)
            spelling = replace(spelling, day_first=choice)
        else:
            mark = self._mark(ambiguous, shown, spelling)
            choice = mark != ","
            # Points alone say nothing about what a later comma will mean.
            telling = self.table.usual_mark or not choice or matches(self.texts, ",").any()
            spelling = replace(spelling, decimal=(mark or ".") if telling else None)
        preferred, other = (first, second) if choice else (second, first)
        return np.where(np.isnan(preferred), other, preferred), spelling

    def _day_first(self, ambiguous: Flags, shown: bool | None, spelling: Spelling) -> bool | None:
        told = self.table.reading.day_first
        choice = next((c for c in (told, spelling.day_first, shown) if c is not None), None)
        if ambiguous.any() and (choice is None or shown not in (None, choice)):
            problem = "could have the day or the month first."
            if choice is not None:
                order = ("month", "day")
                source = "--dates says" if told is not None else "the model was fitted with"
                problem += (
                    f" Other rows have the {order[not choice]} first, "
                    f"but {source} {order[choice]}-first."
                )
            raise self.error(
                self.rows_with(ambiguous),
                f"{problem} Say which with --dates day-first or --dates month-first, "
                "or write the dates as year-month-day.",
            )
        return choice

    def _mark(self, ambiguous: Flags, shown: bool | None, spelling: Spelling) -> str | None:
        told, separator = self.table.reading.mark, self.table.separator
        mark = ",."[shown] if shown is not None else self.table.decimal or spelling.decimal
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

    def _report(self, kind: Kind, strays: Flags) -> tuple[Dropped, ...]:
        if not strays.any():
            return ()
        reason = (
            f"not a {kind} in column {self.name!r}, so read as missing: "
            f"{listing(self.texts.filter(strays).to_pylist(), 3)} "
            f"(first on {self.table.where(int(self.rows_with(strays).argmax()))})"
        )
        return (Dropped(reason),)
