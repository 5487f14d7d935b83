"""Decides what each input column is, and which are of no use."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import (
    CONSTANT,
    COUNTER,
    EMPTY,
    FREE_TEXT,
    LIKE_AN_ID,
    CellNote,
    Column,
    Dropped,
)
from fitdoctor.tables.cells import Cells, Parsed, Spelling
from fitdoctor.tables.dates import PARTS, date_slots, from_serials, last_year_around
from fitdoctor.tables.labels import is_boolean
from fitdoctor.tables.limits import MAX_LEVELS
from fitdoctor.tables.notes import cell_notes
from fitdoctor.tables.parallel import in_order
from fitdoctor.tables.schema import Field
from fitdoctor.tables.table import BLOCK_CELLS, Table

DISTINCT = f"{LIKE_AN_ID}: nearly every row has its own value"
UNREAD = "looks like a quantity, but cannot be read as one"

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|no|nr)\.?$|^id[\W_]|^unnamed: \d+$|编号$|序号$"
    r"|^(index|idx|row|row_?(id|num|number)|number|serial|#|(user|customer|order|item)id)$)"
    r"|[a-z]I[dD]$"
)
# A column with such a name is a real input even when it happens to run 0, 1, 2, ...
_AXIS_NAME = re.compile(
    r"(?i)x?\d*|t|(time|step|epoch|second|minute|hour|day|week|month|year|period|age|dose|size)s?"
)
_DATE_NAME = re.compile(r"(?i:(?<!to)(^|[\W_])(date|datum|fecha)($|[\W_])|日期)|[a-z](?<!To)Date$")
_RECENT_SERIALS = 20_000, 60_000  # 1954 to 2064
_LIKELY_SERIALS = 36_526, 49_310  # 2000 to 2034


@dataclass(eq=False)
class Profile:
    """What one column turned out to be."""

    column: Column
    field: Field | None = None
    reason: str = ""  # why the column should be dropped
    values: Floats | None = None  # from `Field.read`, kept where parsing again would be slow
    notes: tuple[Dropped, ...] = ()
    cell_notes: Sequence[CellNote] = ()


def profile_columns(table: Table, names: Sequence[str], positions: Ints) -> dict[str, Profile]:
    """`positions` numbers the rows as they were before any were dropped, to spot a counter."""
    spelling = Spelling(decimal=table.usual_mark)
    dated = {name for name in names if table.is_text and _DATE_NAME.search(name)}
    plain = [name for name in names if name in table.numeric and name not in dated]

    def many(block: Sequence[str]) -> list[Profile]:
        return _numbers(block, np.ascontiguousarray(table.numbers(block)), positions, spelling)

    def one(name: str) -> Profile:
        cells = Cells(table, name)
        if (parsed := cells.infer()) is None:
            profile = _labels(cells)
        else:
            profile = _parsed(name, _as_dates(parsed) if name in dated else parsed, positions)
        profile.cell_notes = cell_notes(cells, parsed)
        if profile.column.type == "text" and any(n.kind == "unread" for n in profile.cell_notes):
            profile.reason = UNREAD
        return profile

    step = max(1, BLOCK_CELLS // max(1, len(table.frame)))
    blocks = (plain[start : start + step] for start in range(0, len(plain), step))
    profiles = {p.column.name: p for block in in_order(many, blocks, 2) for p in block}
    if table.is_text:
        for profile in profiles.values():
            profile.cell_notes = _serial_notes(table, profile)
    return {name: profiles.get(name) or one(name) for name in names}


def table_notes(
    target: Cells, parsed: Parsed | None, inputs: Iterable[Profile], is_framed: bool
) -> list[CellNote]:
    """A user's estimator gets labels as they were written, and a dataframe as it was given."""
    notes = [note for profile in inputs for note in profile.cell_notes]
    if is_framed:
        notes = [n for n in notes if n.kind != "spellings" and target.table.given is None]
    return cell_notes(target, parsed) + notes


def is_identifier(name: str, values: Floats) -> bool:
    """Whether a numeric column is named like an id and holds distinct whole numbers."""
    if not _ID_NAME.search(name):
        return False
    present = values[~np.isnan(values)]
    return bool((present == present.round()).all()) and nearly_distinct(
        len(np.unique(present)), len(present)
    )


def nearly_distinct(distinct: int, present: int) -> bool:
    """An id may still repeat a little, where rows were entered twice."""
    return present >= 10 and distinct >= 0.95 * present


def _as_dates(parsed: Parsed) -> Parsed:
    """A spreadsheet saves a date that has lost its format as a count of days."""
    low, high = _RECENT_SERIALS
    if parsed.kind == "date" or ((parsed.values < low) | (parsed.values > high)).any():
        return parsed
    seconds = from_serials(parsed.values)
    spelling = replace(parsed.spelling, last_year=last_year_around(seconds), dotted=False)
    return replace(parsed, kind="date", values=seconds, spelling=spelling)


def _serial_notes(table: Table, profile: Profile) -> list[CellNote]:
    """Without a name that says so, such a column may as well hold salaries."""
    name, (low, high) = profile.column.name, _LIKELY_SERIALS
    if not profile.field or profile.reason or not low < profile.field.origins[0] < high:
        return []
    values = table.numbers([name])[0]
    if ((values < low) | (values > high)).any() or re.search(r"(?i)zip|post|plz|code", name):
        return []
    serial = profile.field.origins[0]
    day = np.datetime64(int(from_serials(np.array(serial))), "s").astype("datetime64[D]")
    text = f"all values could be a spreadsheet's dates, such as {serial:.0f} for {day}"
    return [CellNote("serials", name, text)]


def _parsed(name: str, parsed: Parsed, positions: Ints) -> Profile:
    if parsed.kind == "number":
        (profile,) = _numbers([name], parsed.values[None], positions, parsed.spelling)
        profile.values = parsed.values
    else:
        profile = _dates(name, parsed)
    profile.notes = parsed.dropped
    return profile


def _measure(values: Floats) -> tuple[list[int], list[bool], list[float], list[float]]:
    """For each row of `values`: how many are missing, whether it varies, its origin and unit."""
    missing = np.isnan(values).sum(axis=1)
    last = np.maximum(values.shape[1] - 1 - missing, 0)
    ranks = last[:, None] * np.arange(5) // 4
    low, lower, median, upper, high = np.take_along_axis(np.sort(values), ranks, axis=1).T
    # The quartiles keep one outlier from costing the others their precision.
    half_range = np.where(upper > lower, upper / 2 - lower / 2, high / 2 - low / 2)
    units = np.ldexp(1.0, np.clip(np.frexp(np.nan_to_num(half_range))[1], -1022, 1023))
    return missing.tolist(), (high > low).tolist(), median.tolist(), units.tolist()


def _numbers(
    names: Sequence[str], values: Floats, positions: Ints, spelling: Spelling
) -> list[Profile]:
    profiles = []
    starts = (values[:, 0] - positions[0]).tolist()
    for name, row, start, missing, varies, origin, unit in zip(
        names, values, starts, *_measure(values), strict=True
    ):
        if missing == len(row):
            profiles.append(Profile(Column(name, "empty", "input", missing), reason=EMPTY))
            continue
        if not varies:
            reason = CONSTANT
        elif is_identifier(name, row):
            reason = DISTINCT
        elif (
            start in (0, 1) and (row == positions + start).all() and not _AXIS_NAME.fullmatch(name)
        ):
            reason = COUNTER
        else:
            reason = ""
        field = Field(name, "number", (origin,), (unit,), spelling=spelling)
        profiles.append(Profile(Column(name, "number", "input", missing), field, reason))
    return profiles


def _dates(name: str, parsed: Parsed) -> Profile:
    measures = [_measure(slot[None]) for slot in date_slots(parsed.values)]  # each sorts a copy
    missing, varies, origins, units = ([m[0] for m in part] for part in zip(*measures, strict=True))
    column = Column(name, "date", "input", missing[0])
    if not varies[0]:
        return Profile(column, reason=EMPTY if missing[0] == len(parsed.values) else CONSTANT)
    kept = np.flatnonzero(varies)
    field = Field(
        name,
        "date",
        origins=tuple(origins[slot] for slot in kept),
        units=tuple(units[slot] for slot in kept),
        parts=tuple(PARTS[slot] for slot in kept),
        spelling=parsed.spelling,
    )
    return Profile(column, field, values=parsed.values)


def _labels(cells: Cells) -> Profile:
    name, rows = cells.name, len(cells.table)
    labels = set(cells.keys)
    labels.discard("")
    missing = rows - int(cells.counts[np.fromiter(map(bool, cells.keys), bool)].sum())
    if not labels:
        return Profile(Column(name, "empty", "input", missing), reason=EMPTY)
    text = Column(name, "text", "input", missing)
    wordy = sum(label.count(" ") >= 3 or len(label) > 40 for label in labels) > len(labels) / 2
    if wordy and len(labels) > max(9, (rows - missing) / 2):
        return Profile(text, reason=FREE_TEXT)
    if nearly_distinct(len(labels), rows - missing):
        return Profile(text, reason=DISTINCT)
    if len(labels) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(labels):,} categories and the limit is {MAX_LEVELS:,}. "
            "Merge rare ones, or fit without the column (--ignore)."
        )
    ordered = tuple(sorted(labels))
    kind: Literal["boolean", "category"] = "boolean" if is_boolean(ordered) else "category"
    field = Field(name, kind, labels=ordered, spelling=cells.label_spelling)
    smallest = np.dtype("f2" if len(labels) <= 2**11 else "f4")  # that holds each code exactly
    codes: Floats = field.read(cells).astype(smallest)
    # One label among blanks is a tick box, which does tell rows apart.
    reason = CONSTANT if len(labels) == 1 and not missing else ""
    return Profile(Column(name, field.type, "input", missing), field, reason, codes)
