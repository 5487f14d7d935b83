"""How new rows differ from the training rows. It counts block by block, in bounded memory."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.evidence import Shift
from fitdoctor.core.folds import spaced
from fitdoctor.core.outliers import fences, widened
from fitdoctor.core.phrases import counted
from fitdoctor.tables.cells import Cells
from fitdoctor.tables.schema import Field, Schema
from fitdoctor.tables.table import Table, listing

# The rows of a training profile. It has a column for each field, in the units of its first slot.
PROFILE_ROWS = 7
LEAST, LOW_DECILE, HIGH_DECILE, MOST, IN_TAILS, MISSING, ROWS = range(PROFILE_ROWS)

_SAMPLE_CELLS, _FEWEST_SAMPLED = 2_000_000, 2000
_BYTE, _CACHED_CELLS = 255, 1 << 17
_FAR = 0.5  # beyond the training range, in widths of it
_FEWEST_ROWS = 20  # to say that a whole column has moved
_MOVED_OUTSIDE, _MOVED_IN_TAIL, _MORE_MISSING = 0.15, 0.45, 0.2  # shares of the rows
_NARROWED = 12  # rows expected in the tails, where there is none
_NEW_CODES = 0.1  # a share of the rows, since a model does not know the rarest codes either
_EXAMPLES, _MOST_TOLD = 3, 10


class ShiftWarning(UserWarning):
    """Rows to predict are unlike those that the model was trained on."""


def training_profile(schema: Schema, x: Floats) -> Floats:
    """Outliers have no say in a column's range, as they have none in a network's encoder."""
    rows = spaced(np.arange(len(x)), max(_FEWEST_SAMPLED, _SAMPLE_CELLS // max(1, x.shape[1])))
    slots = np.array(schema.first_slots, np.intp)
    values = np.sort(x[np.ix_(rows, slots)].T, axis=1)
    missing, (low, high) = np.isnan(values).mean(axis=1), fences(values)
    values = np.sort(np.where((values < low) | (values > high), np.nan, values), axis=1)
    present = (~np.isnan(values)).sum(axis=1)
    ranks = np.rint((present[:, None] - 1).clip(0) * [0, 0.1, 0.9, 1]).astype(np.intp)
    marks = np.nan_to_num(np.take_along_axis(values, ranks, axis=1))
    in_tails = ((values < marks[:, 1:2]) | (values > marks[:, 2:3])).sum(axis=1) / present.clip(1)
    if len(rows) < len(x):  # A sample may miss the ends.
        ends = np.fmin.reduce(x)[slots], np.fmax.reduce(x)[slots]
        marks[:, 0] = np.where(ends[0] >= low[:, 0], ends[0], marks[:, 0])
        marks[:, 3] = np.where(ends[1] <= high[:, 0], ends[1], marks[:, 3])
    return np.array([*marks.T, in_tails, missing, present], np.float32)


class ShiftCounter:
    """`add` each block of rows, and then ask for the `shifts`."""

    def __init__(
        self,
        schema: Schema,
        profile: Floats | None,
        used: Collection[str] | None = None,
        codes: Mapping[str, Floats] | None = None,
    ) -> None:
        """Without a profile, only new categories are found.

        `used` names the columns that a model of ours reads. Without it, nothing is clipped.
        `codes` has the known values of numbers that stand for categories, as they are stored.
        """
        self._schema, self._profile, self._used = schema, profile, used
        slots = schema.first_slots
        self._slots = np.array(slots, np.intp)
        self._rows, self._unseen = 0, Counter[int]()
        self._examples: dict[int, dict[str, None]] = {}
        self._codes, self._new_codes = codes or {}, Counter[str]()
        # Missing; then beyond the deciles, the range, far beyond it and clipped, on each side.
        self._missing = np.zeros(len(slots), np.int64)
        self._below, self._above = np.zeros((2, 4, len(slots)), np.int64)
        self._marks = []
        if profile is not None:
            least, most = profile[LEAST], profile[MOST]
            far = least - _FAR * (most - least), most + _FAR * (most - least)
            deciles = profile[LOW_DECILE], profile[HIGH_DECILE]
            self._marks = [deciles, (least, most), far, widened(least, most)]

    def add(self, table: Table, x: Floats) -> None:
        if not x.size:
            return
        self._rows += len(x)
        for name, known in self._codes.items():
            values = x[:, self._schema.columns.index(name)]
            self._new_codes[name] += int((~np.isin(values, known) & ~np.isnan(values)).sum())
        before = self._missing.copy()
        step = _BYTE * (1 + _CACHED_CELLS // _BYTE // x.shape[1])
        for start in range(0, len(x), step):
            rows = x[start : start + step]
            self._count(rows if len(self._slots) == x.shape[1] else rows.take(self._slots, axis=1))
        fields, gaps = self._schema.fields, np.flatnonzero(self._missing > before).tolist()
        if not (places := [place for place in gaps if fields[place].labels]):
            return
        names = self._schema.names_in(table)
        for place in places:
            cells = Cells(table.select(np.isnan(x[:, self._slots[place]])), names[place])
            is_label = np.array([key != "" for key in cells.keys], bool)
            self._unseen[place] += int(cells.counts[is_label].sum())
            if len(examples := self._examples.setdefault(place, {})) < _EXAMPLES:
                examples |= dict.fromkeys(cells.texts.filter(is_label)[:_EXAMPLES].to_pylist())

    def _count(self, x: Floats) -> None:
        self._missing += _per_column(np.not_equal, x)
        for step, (low, high) in enumerate(self._marks):
            below, above = _per_column(np.less, x, low), _per_column(np.greater, x, high)
            if not (below.any() or above.any()):
                break
            self._below[step] += below
            self._above[step] += above

    def shifts(self) -> list[Shift]:
        """The largest first."""
        found = []
        for place, field in enumerate(self._schema.fields):
            if self._used is None or field.name in self._used:
                found += [self._new_labels(place, field), self._more_missing(place, field)]
                if not field.labels:
                    found += [self._new_values(place, field) or self._unknown_codes(field)]
        return sorted(filter(None, found), key=lambda shift: -shift.rows)

    def _of_all_rows(self, count: int) -> str:
        return f"{count:,} of {counted(self._rows, 'row')}"

    def _new_labels(self, place: int, field: Field) -> Shift | None:
        if not (count := self._unseen[place]):
            return None
        examples = listing([text[:40] for text in self._examples[place]][:_EXAMPLES])
        message = (
            f"Column {field.name!r} has a category that was not seen in training in "
            f"{self._of_all_rows(count)}, such as {examples}."
        )
        return Shift(field.name, "unseen", count, 0, message)

    def _unknown_codes(self, field: Field) -> Shift | None:
        if (count := self._new_codes[field.name]) <= _NEW_CODES * self._rows:
            return None
        message = (
            f"Column {field.name!r} has a value that was rare or not seen in training in "
            f"{self._of_all_rows(count)}. Its numbers seem to be codes."
        )
        return Shift(field.name, "unseen", count, 0, message)

    def _more_missing(self, place: int, field: Field) -> Shift | None:
        if self._profile is None or self._rows < _FEWEST_ROWS:
            return None
        count, before = int(self._missing[place]) - self._unseen[place], self._profile[:, place]
        if count / self._rows < before[MISSING] + _MORE_MISSING + _sampling_margin(
            self._rows, before
        ):
            return None
        message = (
            f"Column {field.name!r} is missing in {self._of_all_rows(count)}, against "
            f"{before[MISSING]:.0%} in training."
        )
        return Shift(field.name, "missing", count, 0, message)

    def _new_values(self, place: int, field: Field) -> Shift | None:
        present = self._rows - int(self._missing[place])
        if self._profile is None or not present:
            return None
        before, below, above = self._profile[:, place], self._below[:, place], self._above[:, place]
        in_tails, outside, far, clipped = (below + above).tolist()
        if not far and present < _FEWEST_ROWS:
            return None
        if self._used is None:
            clipped = 0
        span, middle = (
            " to ".join(field.spelled(before[mark]) for mark in marks)
            for marks in ((LEAST, MOST), (LOW_DECILE, HIGH_DECILE))
        )
        # Later dates are to be expected, until they are far out.
        can_move = present >= _FEWEST_ROWS and field.type != "date"
        margin, lopsided = _sampling_margin(present, before), int(max(below[0], above[0]))
        has_left = can_move and outside / present >= _MOVED_OUTSIDE + margin
        name = f"Column {field.name!r}"
        if has_left or far:
            message = (
                f"{name} is outside its training range, {span}, in {self._of_all_rows(outside)}."
            )
            if clipped:
                message += f" In {clipped:,} it is so far out that it was clipped."
            if field.type == "date":
                return Shift(field.name, "other-dates", outside, clipped, message)
            return Shift(field.name, "moved" if has_left else "outside", outside, clipped, message)
        if not can_move:
            return None
        usual = f"{middle}, which held for four in five training rows"
        if lopsided / present >= _MOVED_IN_TAIL + margin:
            side = "below" if below[0] > above[0] else "above"
            message = f"{name} has moved: in {self._of_all_rows(lopsided)} it is {side} {usual}."
            return Shift(field.name, "moved", lopsided, 0, message)
        if not in_tails and before[IN_TAILS] * min(present, before[ROWS]) >= _NARROWED:
            message = f"{name} varies less than in training: it never leaves {usual}."
            return Shift(field.name, "moved", present, 0, message)
        return None


def _per_column(compare: np.ufunc, x: Floats, marks: Floats | None = None) -> Ints:
    """How often each column compares so with its mark, or else with itself.

    Long stretches of rows, summed in bytes, are many times faster than `sum(axis=0)`.
    """
    whole, columns = len(x) - len(x) % _BYTE, x.shape[1]
    rest = x[whole:]
    counts = compare(rest, rest if marks is None else marks).sum(axis=0)
    if whole:
        stretches = x[:whole].reshape(_BYTE, -1)
        flags = compare(stretches, stretches if marks is None else np.tile(marks, whole // _BYTE))
        counts += flags.view(np.uint8).sum(0, np.uint8).reshape(-1, columns).sum(0, np.int64)
    return counts


def _sampling_margin(rows: int, before: Floats) -> float:
    """How far a share of so many rows may stray, since the training rows are a sample too."""
    return float(1.2 * (1 / rows + 1 / max(before[ROWS], 1)) ** 0.5)


def told(shifts: Sequence[Shift]) -> list[str]:
    """The sentences for a user."""
    rest = list(dict.fromkeys(shift.column for shift in shifts[_MOST_TOLD:]))
    more = [f"There are such differences in {listing(rest)} too."] if rest else []
    return [shift.message for shift in shifts[:_MOST_TOLD]] + more
