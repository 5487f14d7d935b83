"""CSV in which users' text stays text when a spreadsheet opens it."""

import pandas as pd

_FORMULA = r"\s*[=+\-@]"
_NUMBER = r"\s*[+-]?[\d.,]*(?:[eE][+-]?\d+)?\s*"


def to_csv(frame: pd.DataFrame) -> str:
    """Text that would run as a formula gets a leading apostrophe. Signed numbers do not."""
    columns = [
        column if column.dtype.kind in "biuf" else _defused(column)
        for _, column in frame.reset_index(drop=True).items()
    ]
    header = _defused(frame.columns.to_series()).tolist()
    return pd.concat(columns, axis=1).to_csv(index=False, header=header, lineterminator="\n")


def _defused(column: "pd.Series[str]") -> "pd.Series[str]":
    text = column.astype("str")
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)
