"""What a user should know about the way in which a column's cells were read."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitdoctor.core.evidence import CellNote
from fitdoctor.tables.cells import Cells, Parsed
from fitdoctor.tables.distinct import NO_VALUE
from fitdoctor.tables.labels import label_key
from fitdoctor.tables.numerals import matches
from fitdoctor.tables.quantities import shapes_of
from fitdoctor.tables.table import listing

_FEWEST_VALUES = 8  # fewer serve as well as categories
_WORD = r"(?:[^\W\d]|[°'\"’”′%$€£¥₹/+()*†])[^\d\s,;]{0,11}(?: [^\W\dA-Z][^\d\s]{0,9}){0,2}"  # noqa: RUF001
_AMOUNT = re.compile(
    r"(?:[^\w\s#]{1,2}|[A-Z]{3} |(?i:about|approx\.?|around|ca\.|over|under|up to|from|rs\.?) )? ?"
    rf"(?:0(?: ?{_WORD})? ?(?:[-–—/x×±]|to) ?\W?0(?: ?[x×] ?0)?|0 0/0|(?:0 ?{_WORD},? ?)*0)"
    rf"(?: ?{_WORD})?"
)
# Seats, quarters, telephone numbers, versions, and dates in another language.
_CODE = r"^\d+[A-Z]\d*$|^0\d\d|^\d{3,5}-\d{4}$|\d\.\d+\.\d|\pL\.? \d{4}$"


def cell_notes(cells: Cells, parsed: Parsed | None) -> list[CellNote]:
    """`parsed` is None for a column that was taken as labels."""
    if cells.series.dtype.kind != "O" or (parsed and parsed.kind == "date"):
        return []
    if parsed is None:
        found = {"spellings": _spellings(cells), "unread": _unread(cells)}
    else:
        found = {"converted": _converted(cells, parsed), "unread": _in_doubt(cells, parsed)}
    return [CellNote(kind, cells.name, text) for kind, text in found.items() if text]


def _spellings(cells: Cells) -> str:
    shared = {key for key, n in Counter(cells.keys).items() if key and n > 1}
    merged: dict[str, set[str]] = {}
    for place, key in enumerate(cells.keys):
        if key in shared:  # a space before a cell is only the file's layout
            merged.setdefault(key, set()).add(str(cells.distinct[place]).lstrip())
    groups = [sorted(group) for group in merged.values() if len(group) > 1]
    clauses = [f"{listing(groups[0], 4)} were read as one label"] if groups else []
    if len(groups) > 1:
        clauses.append(f"so were the spellings of {len(groups) - 1:,} more")
    if apart := cells.keys_apart:
        alike = sorted({key for key in cells.keys if label_key(key) == min(apart)})
        clauses.append(f"{listing(alike, 4)} were kept as different labels")
    return ", and ".join(clauses)


def _unread(cells: Cells) -> str:
    """For labels that are mostly amounts of a few shapes, such as ranges or unknown units."""
    step = 1 + len(cells.texts) // 2000
    texts, counts = cells.texts.take(np.arange(0, len(cells.texts), step)), cells.counts[::step]
    numbered, present = matches(texts, r"\d"), ~matches(texts, NO_VALUE)
    if numbered.sum() < _FEWEST_VALUES or counts[numbered].sum() < 0.3 * counts[present].sum():
        return ""
    amounts = numbered & ~matches(texts, _CODE)
    shapes = shapes_of(texts.filter(amounts), counts[amounts]).most_common(20)
    rows = sum(count for shape, count in shapes if _AMOUNT.fullmatch(shape))
    worded = present & ~matches(texts, r"^[-+]?[\d.,]+$")
    if rows < 0.8 * counts[numbered].sum() or not worded.any():
        return ""
    shaped = pc.replace_substring_regex(texts.filter(worded), r"[\d.,]+", "0").dictionary_encode()
    _, firsts = np.unique(shaped.indices.to_numpy(), return_index=True)
    examples = listing(texts.filter(worded).take(firsts[:3]).to_pylist())
    return f"cells such as {examples} could not be read as numbers in one unit"


def _converted(cells: Cells, parsed: Parsed) -> str:
    if not (quantity := parsed.spelling.quantity) or not parsed.spelling.is_converted:
        return ""
    known = ~np.isnan(parsed.values)
    worded = known & cells.rows_with(matches(cells.texts, r"[^\d.,-]"))
    # The best example is one whose number was changed.
    units = rf"(?i)^[-\d., ]+{re.escape(quantity.unit)}$"
    changed = worded & ~cells.rows_with(matches(cells.texts, units))
    row = int((changed if changed.any() else worded).argmax())
    unit = (
        "" if quantity.family == "ordinal" else {"s": "seconds"}.get(quantity.unit, quantity.unit)
    )
    text = cells.texts[cells.codes[row]].as_py()
    return f"{text!r} was read as {parsed.values[row]:,.10g} {unit}".rstrip()


def _in_doubt(cells: Cells, parsed: Parsed) -> str:
    """For numbers that were read, but not all, or not all on one scale."""
    texts = cells.texts
    strays = pc.is_in(texts, pa.array(parsed.spelling.strays, texts.type))
    lost = strays.to_numpy(zero_copy_only=False) & matches(texts, r"\d")
    if (rows := int(cells.counts[lost].sum())) > max(2, 0.01 * len(cells.table)):
        examples = listing(texts.filter(lost)[:3].to_pylist())
        return f"{rows:,} cells such as {examples} could not be read, and count as missing"
    if not matches(texts, r"[\p{Sc}%A-Z]").any():
        return ""
    for money in (r"(?P<mark>\p{Sc})", r"\b(?P<mark>USD|EUR|GBP|INR|JPY|CNY|CHF|CAD|AUD|SEK|PLN)"):
        if len(marks := pc.extract_regex(texts, money).drop_null().field("mark").unique()) > 1:
            return f"amounts in {listing(marks.to_pylist())} were read as if in one currency"
    percents = matches(texts, "%$")
    bare = matches(texts, r"\d$")
    if percents.any() and bare.any() and matches(texts.filter(bare), r"^-?0?[.,]\d+$").all():
        percent, share = (texts[int(flags.argmax())].as_py() for flags in (percents, bare))
        return f"{percent!r} was read without its percent sign, beside shares such as {share!r}"
    return ""
