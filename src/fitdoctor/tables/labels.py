"""Which spellings count as the same label."""

import re
from collections.abc import Sequence

from fitdoctor.tables.table import fold

YES, NO = ("true", "yes", "t", "y", "1"), ("false", "no", "f", "n", "0")


def label_key(text: str) -> str:
    """The same key for all spellings of a label: " Red" and "red"; "01", 1 and 1.0."""
    key = fold(text)
    key = key.rstrip(".") or key
    if number := re.fullmatch(r"\+?(-?)0*(\d+)(?:[.,]0*)?", key):
        return number[1] + number[2]
    return key


def shortest(key: str) -> str:
    """A category that a dataframe held as 1.5 may be 1.50 in a file."""
    return re.sub(r"^(-?\d+)[.,](\d*?)0*$", r"\1.\2", key)


def is_boolean(keys: Sequence[str]) -> bool:
    return len(keys) == 2 and any(k in YES for k in keys) and any(k in NO for k in keys)


def codes_by_key(keys: Sequence[str]) -> dict[str, int]:
    """The place of each key. A boolean also takes the other words for yes and no."""
    codes = {key: code for code, key in enumerate(keys)}
    if is_boolean(keys):
        return {word: codes[key] for key in keys for word in (YES if key in YES else NO)}
    return codes
