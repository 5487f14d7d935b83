"""Leaks that take a table's own units and blanks to see: marks on one class, and formulas."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fitdoctor.checks import leaks
from fitdoctor.checks.formulas import find_comparison, find_formula
from fitdoctor.checks.giveaways import Giveaway, find_giveaways
from fitdoctor.checks.registry import Answer, failed
from fitdoctor.checks.studies import Rows, TableReading
from fitdoctor.core.arrays import Floats
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.phrases import listing, number, option

if TYPE_CHECKING:
    from fitdoctor.tables.schema import Field

_FORMULA_ROWS, _FORMULA_CELLS = 1000, 2_000_000
_PILE = 0.2  # the share of a numeric target at its lowest value that makes a class of it


def leak_of(
    columns: list[str], sentence: str, is_table: bool = True, /, **evidence: object
) -> Answer:
    names, is_one = listing(columns, 5, repr), len(columns) == 1
    subject = f"column {names} is" if is_one else f"the columns {names} are"
    options = " ".join(option("ignore", name) for name in columns)
    return failed(
        f"{sentence} If {'it is' if is_one else 'they are'} only known once the target is, every "
        "score here is too good.",
        f"Check whether {subject} known before the target is. If not, "
        + (f"fit again with {options}." if is_table else "leave it out and fit again."),
        True,
        column=columns[0],
        columns=columns,
        **evidence,
    )


def _sample(data: Dataset) -> tuple[Floats, Floats]:
    """A group counts once only if it has one target, since a few groups would leave few rows."""
    if data.groups is not None:
        of_group = np.empty(data.groups.max() + 1)
        of_group[data.groups] = data.y
        data = data if (of_group[data.groups] == data.y).all() else replace(data, groups=None)
    return leaks.sample(data)


def marked_classes(
    rows: Rows, table: TableReading, explained: Floats, found: float, strays: float, easy: float
) -> Iterator[Answer]:
    """`explained` says how much each slot tells about the target."""
    data, fields, slots = rows.data, table.schema.fields, table.schema.first_slots
    x, y = _sample(data)
    if not data.classes and not _PILE <= (y == y.min()).mean() < 1:
        return
    labels = (y if data.classes else y > y.min()).astype(np.intp)
    marks = list(find_giveaways(x[slots], labels, data.levels[slots], found, strays))
    marked = {fields[mark.slot].name for mark in marks}
    is_easy = explained[[name not in marked for name in data.columns]].max(initial=0) >= easy
    marks.sort(key=lambda mark: (not np.isnan(mark.value), mark.size))
    for mark in marks:
        field = fields[mark.slot]
        # One of several classes may well have a trait to itself, as birds have feathers.
        is_trait = data.classes > 2 and len(np.unique(x[slots[mark.slot]])) < 12
        is_honest = not np.isnan(mark.value) and (is_easy or is_trait or not data.classes)
        if is_honest or field.name == data.time_column:
            continue
        if data.classes:
            which = f"of class {table.summary.classes[mark.label]!r}"
        else:
            which = f"whose target is {'above ' if mark.label else ''}{number(float(y.min()))}"
        others = f"only {mark.strays:,}" if mark.strays else "none"
        yield leak_of(
            [field.name],
            f"Column {field.name!r} gives the target away: it {_described(mark, field)} in "
            f"{mark.found / mark.size:.0%} of the rows {which}, and in {others} of the others.",
            share=mark.found / mark.size,
        )


def _described(mark: Giveaway, field: "Field") -> str:
    if np.isnan(mark.value):
        return "is blank" if mark.is_equal else "has a value"
    value = repr(field.spelled(mark.value)) if field.labels else field.spelled(mark.value)
    return f"is {value}" if mark.is_equal else f"differs from {value}"


def computed_target(
    rows: Rows, table: TableReading, tolerance: float, share: float, compared: float
) -> Iterator[Answer]:
    data, schema = rows.data, table.schema
    pairs = zip(schema.fields, schema.first_slots, strict=True)
    slots = [slot for f, slot in pairs if not f.labels and f.name != data.time_column]
    if not slots or data.classes > 2:
        return
    most = int(np.clip(_FORMULA_CELLS // len(slots), 100, _FORMULA_ROWS))
    x, y = (each[..., :most] for each in _sample(data))
    with np.errstate(all="ignore"):
        x = schema.restored(x[: len(schema.columns)].T).T[slots]
    x[~(np.abs(x) < 1e150)] = np.nan
    formula = (
        find_comparison(x, y, compared) if data.classes else find_formula(x, y, tolerance, share)
    )
    if formula:
        columns = [data.columns[slots[place]] for place in formula.columns]
        names = " and ".join(filter(None, [listing(columns[:-1], 5, repr), repr(columns[-1])]))
        yield leak_of(
            columns,
            f"The target is {formula.kind} of {names}, in {formula.share:.0%} of the rows that "
            "were compared.",
            share=formula.share,
        )
