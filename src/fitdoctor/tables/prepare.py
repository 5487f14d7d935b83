"""From a table and the roles of its columns to the `Dataset` that a study runs on."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fitdoctor.core.arrays import Flags, Floats, Ints
from fitdoctor.core.dataset import Dataset
from fitdoctor.core.errors import InputError
from fitdoctor.core.evidence import COUNTER, IGNORED, Column, DataSummary, Dropped
from fitdoctor.core.folds import spaced
from fitdoctor.core.phrases import counted
from fitdoctor.tables.frames import FrameColumn, frame_columns, typed_frame
from fitdoctor.tables.infer import DISTINCT, Profile, profile_columns, table_notes
from fitdoctor.tables.labelled import Seen, labelled_rows, scorable
from fitdoctor.tables.limits import check_size
from fitdoctor.tables.read import Table, read_table
from fitdoctor.tables.reading import UNTOLD, Reading
from fitdoctor.tables.roles import assign_roles, read_groups, read_times, read_weights
from fitdoctor.tables.schema import Field, Schema
from fitdoctor.tables.target import Target, TargetColumn

MIN_ROWS = 10
_PROBE_ROWS, _MOST_IGNORED = 200, 20


@dataclass(frozen=True, eq=False)
class Prepared:
    dataset: Dataset
    schema: Schema
    target: Target
    summary: DataSummary
    lines: Ints  # of the rows used, in file order
    weight: str | None = None
    task_guessed: bool = False
    frame: pd.DataFrame | None = None  # with `keep_frame`: the used rows of every input column
    frame_columns: tuple[FrameColumn, ...] = ()
    reading: Reading = UNTOLD
    # An ignored column may still name a patient or a day. Each has the values of its first slot.
    ignored: tuple[tuple[Field, Floats], ...] = ()

    def labelled(self, source: object, seen: Seen | None = None) -> Dataset:
        """A held-out table, read in the same way."""
        return labelled_rows(source, self.schema, self.target, self.weight, self.reading, seen)

    def labelled_frame(self, source: object) -> pd.DataFrame:
        """The rows of `labelled(source)`, with the columns of `frame`."""
        text = [c.name for c in self.frame_columns if c.kind not in ("number", "date")]
        table = read_table(source, self.reading, [*text, *self.target.text_columns])
        rows, _, _ = scorable(table, self.target, self.weight)
        return typed_frame(table.select(rows), self.frame_columns)


def prepare(
    source: object,
    target: str,
    *,
    group: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    ignore: Iterable[str] = (),
    task: str | None = None,
    reading: Reading = UNTOLD,
    keep_frame: bool = False,
) -> Prepared:
    table = read_table(source, reading)
    _release_arrow_memory()
    prepared = _prepare(table, target, group, time, weight, ignore, task, keep_frame)
    del table
    _release_arrow_memory()
    return prepared


def _prepare(
    table: Table,
    target: str,
    group: str | None,
    time: str | None,
    weight: str | None,
    ignore: Iterable[str],
    task: str | None,
    keep_frame: bool,
) -> Prepared:
    check_size(*table.frame.shape)
    if table.blank is not None:
        table = table.select(~table.blank)
    target = table.column(target)
    group, time, weight = (None if n is None else table.column(n) for n in (group, time, weight))
    ignored = {table.column(name) for name in ([ignore] if isinstance(ignore, str) else ignore)}
    roles = assign_roles(target, group, time, weight, ignored)

    labels = TargetColumn(table, target, task)
    dropped = [*table.skipped, *(labels.parsed.dropped if labels.parsed else ())]
    unusable = {"no target": ~labels.present}
    weights = times = None
    if weight is not None:
        weights = read_weights(table, weight, labels.present)
        unusable["weight of zero"] = weights == 0
    if time is not None:
        times = read_times(table, time)
        unusable["no time"] = np.isnan(times)
    rows = _usable_rows(unusable, dropped)
    fitted = labels.settle(rows)

    used = table.select(rows)
    inputs = [name for name in table.positions if name not in roles or name == time]
    inputs = [name for name in inputs if name not in ignored]
    profiles = profile_columns(used, inputs, np.flatnonzero(rows))
    schema = _choose_inputs(profiles, time, keep_frame)
    parsed = {name: p.values for name, p in profiles.items() if p.values is not None}
    for name in parsed:
        profiles[name].values = None  # so that each is let go as the matrix takes it
    _release_arrow_memory()
    x = schema.matrix(used, parsed)
    dataset = Dataset(
        x=x,
        levels=schema.levels,
        columns=schema.columns,
        y=fitted.encode(used),
        classes=len(fitted.classes),
        weights=None if weights is None else weights[rows],
        groups=None if group is None else read_groups(used, group),
        times=None if times is None else times[rows],
        time_column=time,
        whole_slots=schema.whole_slots(x[spaced(np.arange(len(x)), _PROBE_ROWS)]),
    )

    types = []
    for name in table.positions:
        if profile := profiles.get(name):
            dropped.extend(profile.notes)
            if profile.reason:
                dropped.append(Dropped(profile.reason, column=name))
                roles.setdefault(name, "dropped")
        elif name in ignored:
            dropped.append(Dropped(IGNORED, column=name))
        column = profile.column if profile else _describe(table, name)
        types.append(replace(column, role=roles[name]) if name in roles else column)
    summary = DataSummary(
        rows=len(table),
        columns=len(types),
        rows_used=len(used),
        target=target,
        task=fitted.task,
        classes=[str(label) for label in fitted.classes],
        types=types,
        dropped=dropped,
        notes=table_notes(labels.cells, labels.parsed, profiles.values(), keep_frame),
    )
    columns = frame_columns(used, profiles) if keep_frame else ()
    frame = typed_frame(used, columns) if keep_frame else None
    return Prepared(
        dataset,
        schema,
        fitted,
        summary,
        used.lines,
        weight,
        task is None,
        frame,
        columns,
        table.reading,
        tuple(_values_of(used, [c for c in types if c.name in ignored and c.role == "dropped"])),
    )


def _values_of(table: Table, columns: list[Column]) -> Iterator[tuple[Field, Floats]]:
    names = [column.name for column in columns if column.type in ("number", "category", "date")]
    for name in names[:_MOST_IGNORED]:
        with suppress(InputError):
            profile = profile_columns(table, [name], np.arange(len(table)))[name]
            if (field := profile.field) and not profile.reason:
                yield field, Schema((field,)).matrix(table)[:, 0].copy()


def _release_arrow_memory() -> None:
    """Arrow keeps what it has freed, and nothing else can use that."""
    pa.default_memory_pool().release_unused()


def _usable_rows(unusable: dict[str, Flags], dropped: list[Dropped]) -> Flags:
    rows = np.ones_like(unusable["no target"])
    left_out = ""
    for reason, flags in unusable.items():
        if count := int((rows & flags).sum()):
            dropped.append(Dropped(reason, rows=count))
            left_out += f" Left out for {reason}: {count:,}."
            rows &= ~flags
    if (count := int(rows.sum())) < MIN_ROWS:
        raise InputError(
            f"Too few rows: the table has {counted(count, 'sample')} to learn from, "
            f"and at least {MIN_ROWS} are needed.{left_out}"
        )
    return rows


def _choose_inputs(profiles: dict[str, Profile], time: str | None, is_framed: bool) -> Schema:
    """A user's pipeline gets the frame, and may know what to do with free text."""
    if time in profiles and profiles[time].reason in (COUNTER, DISTINCT):
        profiles[time].reason = ""
    if all(profile.reason for profile in profiles.values()):
        for profile in profiles.values():
            if profile.reason == COUNTER:  # with nothing else to go on, it is the real input
                profile.reason = ""
    fields = tuple(p.field for p in profiles.values() if p.field and not p.reason)
    if not fields and not (is_framed and profiles):
        reasons = "".join(f" {n!r}: {p.reason}." for n, p in list(profiles.items())[:5])
        raise InputError(
            f"The table has no usable input column.{reasons} Add a column that varies between rows."
        )
    return Schema(fields)


def _describe(table: Table, name: str) -> Column:
    """The type of a column that is no input. It may be one that the user ignores as unreadable."""
    try:
        return profile_columns(table, [name], np.arange(len(table)))[name].column
    except InputError:
        return Column(name, "text", "input", 0)
