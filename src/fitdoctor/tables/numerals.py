"""Numbers as people spell them: 1,234.5 and 1.234,5 and (12) and $3 and 5 kg."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitdoctor.core.arrays import Flags, Floats, Ints

CODE = r"^\s*0\d{2,}\s*$"  # such as the zip code 01234; a padded month such as 01 is a number

_WITH_POINT = r"^[-+]?((\d+|[1-9]\d{0,2}((,\d\d)*[, '’]\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"  # noqa: RUF001
_WITH_COMMA = r"^[-+]?((\d+|[1-9]\d{0,2}([. '’]\d{3})+)(,\d+)?|,\d+)([eE][-+]?\d+)?$"  # noqa: RUF001
_UNIT = r"^[-−–+(]?[\d.,' ]*\d\)? ?(?P<unit>[\pL°][\pL°/]*[23]?)$"
_PLAINER = (
    (r"[−–]", "-"),
    (r"^([-+(]?)\p{Sc} ?| ?[\p{Sc}%](\)?)$", r"\1\2"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
)


def matches(texts: pa.Array, pattern: str) -> Flags:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def common_unit(texts: pa.Array) -> str:
    """The unit that nearly all the numbers carry, or "". Mixed units are not numbers."""
    if not matches(texts, r"^[-−–+(]?[\d.,' ]*\d\)? ?[^-\d.,:/]").any():
        return ""  # The pattern of all letters takes milliseconds to compile.
    found = pc.extract_regex(texts, _UNIT).drop_null()
    if not len(found):
        return ""
    counts = found.field("unit").value_counts().to_pylist()
    commonest = max(counts, key=lambda count: count["counts"])
    return commonest["values"] if commonest["counts"] >= 0.9 * matches(texts, r"\d").sum() else ""


def parse_numbers(texts: pa.Array, unit: str = "") -> tuple[Floats, Floats]:
    """Each text read with a decimal point, and with a decimal comma; NaN where it cannot be."""
    if unit:
        texts = pc.replace_substring_regex(texts, f" ?{unit}$", "")
    if matches(texts, r"[−–\p{Sc}%(]|-$").any():
        for pattern, replacement in _PLAINER:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return _parse(texts, _WITH_POINT, ".", ","), _parse(texts, _WITH_COMMA, ",", ".")


def _parse(texts: pa.Array, pattern: str, decimal: str, thousands: str) -> Floats:
    values = np.full(len(texts), np.nan)
    valid = matches(texts, pattern)
    if valid.any():
        digits = pc.replace_substring_regex(texts.filter(valid), f"[{thousands} '’]", "")  # noqa: RUF001
        values[valid] = pc.replace_substring(digits, decimal, ".").cast(pa.float64()).to_numpy()
    return values


def vote_margin(first: Floats, second: Floats, counts: Ints | int = 1) -> int:
    """How many more of the values the first of two readings makes sense of."""
    return int((counts * (np.isnan(second).astype(np.int64) - np.isnan(first))).sum())


def voted_mark(margin: int) -> str | None:
    """The decimal mark, from the `vote_margin` of the two readings of `parse_numbers`."""
    if not margin:
        return None
    return "." if margin > 0 else ","


def decimal_mark(cells: Sequence[str]) -> str | None:
    texts = pa.array([cell.strip() for cell in cells], pa.string())
    return voted_mark(vote_margin(*parse_numbers(texts)))
