"""The input columns as a typed dataframe, for pipelines that choose columns by name."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fitdoctor.tables.cells import PLAIN, Cells, Spelling
from fitdoctor.tables.distinct import NO_LABEL
from fitdoctor.tables.infer import Profile
from fitdoctor.tables.labels import NO, YES
from fitdoctor.tables.numerals import matches
from fitdoctor.tables.table import Table

_KINDS = {"i": "number", "u": "number", "f": "number", "M": "date", "b": "flag"}


@dataclass(frozen=True)
class FrameColumn:
    name: str
    label: Hashable  # as the user's dataframe has it: it may be padded, or no text at all
    kind: str  # number, date, flag or text
    spelling: Spelling = PLAIN
    as_given: bool = False


def frame_columns(table: Table, profiles: Mapping[str, Profile]) -> tuple[FrameColumn, ...]:
    if table.given is None:
        return tuple(
            FrameColumn(name, name, p.column.type, p.field.spelling if p.field else PLAIN)
            for name, p in profiles.items()
        )
    labels, dtypes = table.given.columns.tolist(), table.given.dtypes.tolist()
    return tuple(
        FrameColumn(name, labels[place], _KINDS.get(dtypes[place].kind, "text"), as_given=True)
        for name, place in table.positions.items()
        if name in profiles
    )


def typed_frame(table: Table, columns: Sequence[FrameColumn]) -> pd.DataFrame:
    names = [table.column(column.name) for column in columns]
    if table.given is not None and columns[0].as_given:
        frame = table.given.iloc[table.lines, [table.positions[name] for name in names]]
    else:
        frame = pd.DataFrame(
            {n: _typed(Cells(table, n), c) for n, c in zip(names, columns, strict=True)}
        )
    return frame.reset_index(drop=True).set_axis([column.label for column in columns], axis=1)


def _typed(cells: Cells, column: FrameColumn) -> pd.Series:
    if column.kind == "number":
        return pd.Series(cells.read("number", column.spelling))
    if column.kind == "flag":
        return pd.Series(cells.label_codes((NO[0], YES[0])))
    if column.kind == "date":
        micros = np.round(cells.read("date", column.spelling) * 1e6)
        return pd.Series(pd.to_datetime(micros, unit="us")).astype("datetime64[us]")
    codes = np.where(cells.rows_with(~matches(cells.texts, NO_LABEL)), cells.codes, -1)
    return cells.texts.take(np.ma.masked_less(codes, 0)).to_pandas().fillna(np.nan)
