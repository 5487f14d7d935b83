"""Category text to codes, inside an ONNX graph.

ONNX cannot bring text to the form of `label_key`: its one change of case depends on the machine's
locales. So each key becomes a pattern of all its spellings, and one match of many patterns at once
gives one bit of the label's number.
"""

import re
import unicodedata
from functools import cache, reduce
from operator import add

import numpy as np

from fitdoctor.export.graph import Value
from fitdoctor.tables.table import fold

_GROUP_LETTERS = 2000  # keeps each pattern far below RE2's limit on memory
_LONGEST_RUN = 8  # of letters whose ligatures overlap, since the ways to write them multiply


def label_codes(text: Value, codes: dict[str, int], used: set[int]) -> Value:
    """Each row's code, or NaN. Codes that no network uses are told apart only from missing ones."""
    unused = max(codes.values()) + 1
    ordered = sorted((code if code in used else unused, key) for key, code in codes.items())
    groups: dict[int, dict[int, list[str]]] = {}
    letters = 0
    for code, key in ordered:
        groups.setdefault(letters // _GROUP_LETTERS, {}).setdefault(code, []).append(_pattern(key))
        letters += len(key) + 4
    found = reduce(add, (_code_plus_one(text, group) for group in groups.values()))
    return (found < 1.0).where(np.nan, found - 1.0)


def _code_plus_one(text: Value, patterns: dict[int, list[str]]) -> Value:
    """Zero for text that matches none of the patterns."""
    numbered, bits = list(enumerate(patterns.values(), 1)), []
    for bit in range(len(patterns).bit_length()):
        either = "|".join("|".join(these) for number, these in numbered if number >> bit & 1)
        bits.append(text.matches(padded(either)).to(float) * 2.0**bit)
    return reduce(add, bits).look_up([0.0, *(code + 1.0 for code in patterns)])


def padded(pattern: str) -> str:
    return f"{_letter('')}*(?:{pattern}){_letter('')}*"


def _pattern(key: str) -> str:
    """Matches the texts whose `label_key` is `key`, less their padding."""
    stop, zero = _letter("."), _letter("0")
    if number := re.fullmatch(r"(-?)(\d+)", key):
        sign, digits = ("".join(map(_letter, part)) for part in number.groups())
        body = f"{_letter('+')}?{sign}{zero}*{digits}(?:(?:{stop}|{_letter(',')}){zero}*)?"
        # Circled numbers and the like stand for several digits.
        body = f"(?:{body}|{_letter(key)})" if len(key) > 1 and key in _forms() else body
    else:
        body = f"{_letter('')}+".join(map(_word, key.split(" ")))
    return body if key.endswith(".") else f"{body}(?:{stop}|{_letter('..')}|{_letter('...')})*"


def _word(word: str) -> str:
    """In runs that no ligature crosses, such as the ß that is folded to ss."""
    runs, start, reach = [], 0, 0
    for place in range(len(word)):
        reach = max(reach, place + max(_lengths(word[place : place + _LONGEST_RUN])))
        if reach == place + 1 or place + 1 - start == _LONGEST_RUN:
            runs.append(_run(word[start : place + 1]))
            start = place + 1
    return "".join(runs)


def _run(run: str) -> str:
    ways = [_letter(run[:n]) + (_run(run[n:]) if run[n:] else "") for n in _lengths(run)]
    return ways[0] if len(ways) == 1 else f"(?:{'|'.join(ways)})"


def _lengths(text: str) -> list[int]:
    """Of the beginnings of `text` that one character can stand for."""
    return [n for n in range(1, len(text) + 1) if n == 1 or text[:n] in _forms()]


@cache
def _letter(folded: str) -> str:
    """Any character that is folded to this: a letter, several, or nothing for white space."""
    forms = _forms().get(folded, "") + (folded if len(folded) == 1 else "")
    single = f"[{re.escape(forms)}]"
    # macOS writes an accent as a character of its own.
    parts = unicodedata.normalize("NFD", folded)
    return single if parts == folded else f"(?:{single}|{''.join(map(_letter, parts))})"


@cache
def _forms() -> dict[str, str]:
    forms: dict[str, str] = {}
    for character in map(chr, range(0x10000)):
        if (folded := fold(character)) != character:
            forms[folded] = forms.get(folded, "") + character
    return forms
