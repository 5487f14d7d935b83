"""Numbers with units, multiples and bounds: 2h 50m and 1.2 kg and $490k and 10,000+.

A cell is a shape, such as "0h 0m", and the numbers that fill it. A column has few shapes, so each
is interpreted once, and the numbers are parsed together.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.tables.numerals import matches, parse_numbers
from fitdoctor.tables.units import FAMILIES, SURE_MULTIPLE

# The 2 of "m2" belongs to the unit, and `_with_plain_digits` hides it.
NUMBER = r"\d+(?:[.,]\d+|[ '’]\d{3})*(?:[eE][-+]?\d+)?"  # noqa: RUF001
CURRENCY = r"\$|usd|eur|gbp|inr|jpy|cny|rmb|chf|cad|aud|sek|pln|zł|元|円|руб|(?<![a-z])(?:rs|kr)"  # noqa: RUF001

_BOUND = r"[<>]=?|[≤≥~≈]|about|approx|around|ca|over|under|upto|lessthan|morethan"
_AMOUNT = re.compile(
    rf"(?P<bound>{_BOUND})?\+?(?P<minus>[-−–(])?(?:{CURRENCY}|[a-z]{{1,2}}\$)?(?P<minus2>[-−–])?(?:pt?)?"
    rf"0(?P<units>.*?)(?:{CURRENCY}|%)?(?P<plus>\+|ormore)?\)?"
)
_JOINER = r"^\+(?=[a-z]\D*$)|(,|,?and|(?<=d)t)$"  # as in "2 hours and 5 minutes" and P1DT2H
_TIME_OF_DAY = r"^(([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?|24:00(:00)?)$"
_NO_CLOCK = r":(\d($|\D)|[6-9]|\d{3})"
_CLOCKS = {(":", ""): ("m", "s"), (":", ":", ""): ("h", "m", "s")}
_IMPLIED = {"h": "m", "'": "in", "’": "in", "ft": "in"}  # as in 2h50 and 5'11  # noqa: RUF001
_MOST_SHAPES, _LONGEST, _SAMPLE = 100, 80, 20_000
_FEW_VALUES = 10
_MOST_LABELS, _ROWS_PER_LABEL = 12, 2


@dataclass(frozen=True)
class Quantity:
    """How the cells of a column become numbers in one unit."""

    family: str  # a key of FAMILIES
    unit: str  # of the result, and of a bare number
    word: str = ""  # that ends each cell, as in "490k views"
    forms: tuple[str, ...] = ()  # seen in fitting, for exports

    @property
    def is_known(self) -> bool:
        return self.unit in FAMILIES.get(self.family, ())

    @property
    def has_bare_numbers(self) -> bool:
        return "" in FAMILIES[self.family] or any(map(_is_bare, self.forms))

    def factors(self, form: str) -> tuple[float, ...] | None:
        """What each number of a cell is multiplied by; None if it is no such quantity."""
        if self.word and not _is_bare(form):
            form, has_word = re.subn(rf"{re.escape(self.word)}(e?s)?$", "", form)
            if not has_word:  # beside "8 gal", the L of "28 L" is no lakh
                return None
        if not (found := _AMOUNT.fullmatch(form)):
            return None
        sizes, units = FAMILIES[self.family], self._units(found["units"])
        if not all(unit in sizes for unit in units):
            return None
        sign = -1 if found["minus"] or found["minus2"] else 1
        factors = tuple(sign * sizes[unit] / sizes[self.unit] for unit in units)
        return factors if all(abs(a) > abs(b) for a, b in pairwise(factors)) else None

    def known_factors(self) -> dict[str, tuple[float, ...]]:
        """For the forms seen in fitting, and for a number with any one unit."""
        units = ("", *FAMILIES[self.family])
        forms = [*self.forms, *(number + unit for number in ("0", "-0") for unit in units)]
        return {form: factors for form in forms if (factors := self.factors(form))}

    def _units(self, text: str) -> list[str]:
        sizes = FAMILIES[self.family]
        # The end of "thousand" joins nothing.
        units = [u if u in sizes else re.sub(_JOINER, "", u) for u in text.split("0")]
        if ":" in units:
            days = units[: units.index(":")]
            clock = tuple(units[len(days) :])
            return days + list(("h", "m") if days and len(clock) == 2 else _CLOCKS.get(clock, ":"))
        if not units[-1]:
            units[-1] = _IMPLIED.get(units[-2], "?") if len(units) > 1 else self.unit
        return units

    def parse(self, texts: pa.Array) -> tuple[Floats, Floats]:
        """Each text read with a decimal point, and with a decimal comma; NaN where it cannot be."""
        # Nobody writes "10,000+" for ten.
        plain = _with_plain_digits(
            pc.replace_substring_regex(texts, r"^([1-9]\d*)[.,](\d00\+)", r"\1\2")
        )
        shapes = pc.replace_substring_regex(plain, NUMBER, "0").dictionary_encode()
        each = [self.factors(form_of(shape)) or () for shape in shapes.dictionary.to_pylist()]
        table = np.full((len(each), 1 + max(map(len, each), default=0)), np.nan)
        for row, factors in zip(table, each, strict=True):
            row[: len(factors)] = factors
        codes = shapes.indices.to_numpy()
        readable = np.flatnonzero(~np.isnan(table[codes, 0]) & ~matches(texts, _NO_CLOCK))

        apart = pc.replace_substring_regex(plain.take(readable), NUMBER, "\n\\0\n")
        pieces = pc.split_pattern(apart, "\n")
        is_number = matches(pieces.flatten(), r"^\d")
        cells = pieces.value_parent_indices().to_numpy()[is_number]
        places = np.arange(len(cells)) - np.searchsorted(cells, cells)
        weights = table[codes[readable][cells], places]
        point, comma = np.full((2, len(texts)), np.nan)
        readings = parse_numbers(pieces.flatten().filter(is_number))
        for totals, numbers in zip((point, comma), readings, strict=True):
            totals[readable] = np.bincount(cells, numbers * weights, len(readable))
        return point, comma


def _with_plain_digits(texts: pa.Array) -> pa.Array:
    """With a zero before a leading point, and the powers of units raised out of the digits."""
    texts = pc.replace_substring_regex(texts, r"(^|[\s\p{Sc}<>~+-])\.(\d)", r"\10.\2")
    texts = pc.replace_substring_regex(texts, r"(?i)^([^a-z]*(?:[ck]?m|м|ft|yd))2$", r"\1²")
    return pc.replace_substring_regex(texts, r"(?i)^([^a-z]*c?m)3$", r"\1³")


def form_of(shape: str) -> str:
    """A shape without what does not change its meaning: case, spaces, stops, which currency."""
    letters = unicodedata.normalize("NFKC", re.sub(r"[\s.]", "", shape)).casefold()
    return "".join("$" if unicodedata.category(letter) == "Sc" else letter for letter in letters)


def shapes_of(texts: pa.Array, counts: Ints) -> Counter[str]:
    """The commonest shapes of the cells with digits, and about how many rows have each."""
    step = 1 + len(texts) // _SAMPLE
    texts, counts = texts.take(np.arange(0, len(texts), step)), step * counts[::step]
    short = pc.binary_length(texts).to_numpy() <= _LONGEST
    plain = _with_plain_digits(texts.filter(short))
    shapes = pc.replace_substring_regex(plain, NUMBER, "0").dictionary_encode()
    rows = np.bincount(shapes.indices.to_numpy(), counts[short], len(shapes.dictionary))
    rows = rows * matches(shapes.dictionary, "0")
    top = np.argsort(-rows, kind="stable")[: min(_MOST_SHAPES, np.count_nonzero(rows))]
    found = zip(shapes.dictionary.take(top).to_pylist(), rows[top].tolist(), strict=True)
    return Counter({shape: int(count) for shape, count in found})


def find_quantity(texts: pa.Array, counts: Ints) -> Quantity | None:
    """The way of reading that makes sense of the most rows."""
    shapes = shapes_of(texts, counts)
    forms: Counter[str] = Counter()
    for shape, count in shapes.items():
        # "rs123" is a gene's variant and no rupees, and "P4" is no ISO duration.
        if not re.fullmatch(r"(?i)(p|[a-z]{2})0", shape) and _AMOUNT.fullmatch(form_of(shape)):
            forms[form_of(shape)] += count
    if not forms:
        return None
    clocks = texts.filter(matches(texts, ":") & ~matches(texts, _NO_CLOCK))
    has_units = any(":" not in form and not _is_bare(form) for form in forms)
    if not has_units and matches(clocks, _TIME_OF_DAY).all():
        forms = Counter({form: count for form, count in forms.items() if ":" not in form})
    if 2 * forms.total() <= shapes.total():
        return None

    def read_by(quantity: Quantity) -> Counter[str]:
        return Counter({form: count for form, count in forms.items() if quantity.factors(form)})

    candidates = [Quantity(family, _base_unit(family, forms)) for family in FAMILIES]
    if word := _last_word(shapes):
        short = Counter({form.partition(word)[0]: count for form, count in forms.items()})
        candidates += [Quantity(family, _base_unit(family, short), word) for family in FAMILIES]
    readings = [(each, _without_doubtful(each, read_by(each), shapes)) for each in candidates]
    best, read = max(readings, key=lambda reading: reading[1].total())
    if not read or _blurs_labels(best, texts, counts):
        return None
    return replace(best, forms=tuple(sorted(read)))


def only_look_like_multiples(texts: pa.Array, counts: Ints) -> bool:
    """Whether the cells are labels such as 3G and 4G, 4K and 8K, or 1M, 3M and 6M.

    Those are a few small numbers that repeat, all with the same capital. Amounts would have many
    values, a currency or several magnitudes. If a few are taken for labels, a model loses little.
    """
    numbered = matches(texts, r"\d")
    texts, counts = texts.filter(numbered), counts[numbered]
    if len(texts) > 2 * _MOST_LABELS:
        return False
    for letter in {text[-1] for text in texts.to_pylist()} & set("KMGBT"):
        alike = matches(texts, rf"(?i)^\d\d?(\.\d)?{letter}$")
        if counts[alike].sum() >= 0.9 * counts.sum():
            labels = len(pc.utf8_upper(texts.filter(alike)).unique())
            return bool(labels <= min(_MOST_LABELS, counts.sum() / _ROWS_PER_LABEL))
    return False


def _base_unit(family: str, forms: Counter[str]) -> str:
    """The commonest unit. A mix of hours and minutes is in seconds, as a timedelta is."""
    sizes = FAMILIES[family]
    if "" in sizes:
        return ""
    written = [re.sub(r"[+)]", "", u) for form, _ in forms.most_common() for u in form.split("0")]
    units = [unit for unit in written if unit in sizes]
    if "s" in sizes and (":" in written or len({sizes[unit] for unit in units}) != 1):
        return "s"
    return next(iter([*units, *sizes]))


def _last_word(shapes: Counter[str]) -> str:
    """What follows the numbers of the commonest shape that has a word, such as "bedroom"."""
    for shape, _ in shapes.most_common():
        if found := re.search(r"(?:0\+?(?=[^0 /]{3,}$)| |(?=/))([^0+() ]{2,})$", shape):
            return re.sub(r"(?<=..)s$", "", form_of(found[1]))
    return ""


def _is_bare(form: str) -> bool:
    return bool((found := _AMOUNT.fullmatch(form)) and not found["units"])


def _without_doubtful(quantity: Quantity, read: Counter[str], shapes: Counter[str]) -> Counter[str]:
    sizes = {abs(f) for form in read if not _is_bare(form) for f in quantity.factors(form) or ()}
    is_money = any(re.search(CURRENCY, form) for form in read)
    if quantity.family == "multiples":
        telling = f"0(?:{SURE_MULTIPLE})"
        letters = all(re.fullmatch(r"0 ?[mMbBgtTlL]?", shape) for shape in shapes)
        is_clear = (
            is_money or (len(sizes - {1}) > 1 and not letters) or re.search(telling, str(shapes))
        )
        return read if is_clear else Counter()
    if quantity.family == "plain":
        return read
    if is_money:
        return Counter()
    worded = Counter({form: count for form, count in read.items() if not _is_bare(form)})
    usual = sum(count for form, count in worded.items() if quantity.factors(form) == (1,))
    # A bare number could be in any of several units, and "12b" beside "12" is a code.
    is_code = all(re.fullmatch(r"0\w?", shape) for shape in shapes) and usual < 0.9 * read.total()
    return worded if is_code or usual <= 0.9 * worded.total() else read


def _blurs_labels(quantity: Quantity, texts: pa.Array, counts: Ints) -> bool:
    """Whether a bound is what tells a few labels apart, as in "<=50K" and ">50K" or in "4+"."""
    bounded = matches(texts, rf"(?i)^({_BOUND}|up to|less than|more than)|[^eE]\+|or more$")
    if not bounded.any():
        return False
    values = np.fmax(*quantity.parse(texts))
    known = ~np.isnan(values)
    distinct = len(np.unique(values[known]))
    if distinct >= 2 * _FEW_VALUES:
        return False
    is_exception = distinct < _FEW_VALUES and 2 * counts[bounded].sum() < counts[known].sum()
    return bool(is_exception or distinct < known.sum())
