"""Dates as people spell them, and as the numbers that a model can use."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fitdoctor.core.arrays import Floats
from fitdoctor.core.quiet import guarded_warnings
from fitdoctor.tables.numerals import matches

DAY = 86_400
PARTS = ("time", "hour sin", "hour cos", "weekday sin", "weekday cos", "season sin", "season cos")

DOTTED = r"^\d\d?\. ?\d\d?\."
_YEAR_FIRST = r"^[12]\d{3}([-/.]\d\d?[-/.]\d\d?([ T,].*)?|-[01]\d)$"
_YEAR_LAST = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)([ T,].*)?$"
_SERIAL = r"^[1-7]\d{4}([.,]\d+)?$"  # a spreadsheet's count of days, from 1927 to 2119
_SERIAL_1970 = 25_569
_PERIOD = (
    r"(?i)^((19|20)\d\d[-/ ]?(q[1-4]|h[12]|w(0[1-9]|[1-4]\d|5[0-3]))"
    r"|((q[1-4]|h[12])[-/ ]?|(0[1-9]|1[0-2])/)(19|20)\d\d)$"
)
_VERSION = r"^(\d\.\d+|\d+\.\d)\.\d\d$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# A year is required: the parser would otherwise fill in one of its own.
_NAMED_MONTH = (
    rf"(?i)^([a-z]+,? )?(\d\d?[a-z.]*[- /]?{_MONTH}[-., /]*\d\d"
    rf"|{_MONTH}[-. /]+(\d\d?[a-z]*[-, /]+\d\d|\d{{4}}))"
)
_NUMERIC_SHORT = r"^(\d\d?[-/.] ?\d\d?[-/.] ?)(%s)($|[ T,])"
_NAMED_SHORT = (
    rf"(?i)^((?:[a-z]+,? )?(?:\d\d?[a-z.]*[- /]?{_MONTH}[-., /]*"
    rf"|{_MONTH}[-. /]+\d\d?[a-z]*[-, /]+))(%s)($|[\sT,;]|\.$)"
)
_USUAL_LAST_YEAR = 2069  # where nothing says otherwise. The parser's own depends on today's date.
_BIRTH = re.compile(r"(?i)birth|born|(^|[\W_])dob|geburt|naiss|nacim|nasc|рожд|出生|生日")
_TO_COME = re.compile(r"(?i)expir|matur|retire|until|(^|[\W_])(due|end)")
# The last takes anything, but is twenty times as slow.
_FORMATS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")


def parse_dates(
    texts: pa.Array, last_year: int | None = None, day_before_dots: bool = True
) -> tuple[Floats, Floats]:
    """Seconds since 1970 with the day read first, and with the month first; NaN if no date."""
    texts = pc.replace_substring_regex(texts, r"^(\d{4})年(\d\d?)月(\d\d?)日", r"\1-\2-\3")
    if (is_period := matches(texts, _PERIOD)).any():
        starts = pa.array(map(_first_day, texts.filter(is_period).to_pylist()), texts.type)
        texts = pc.replace_with_mask(texts, pa.array(is_period), starts)
    clock = r"(?i)^(\d\d?:\d\d(:\d\d)?( ?[ap]m)?)$"
    texts = pc.replace_substring_regex(texts, clock, r"1970-01-01 \1")
    last_year = last_year or _USUAL_LAST_YEAR
    if matches(texts, r"(?i)[a-z]{3}").any():
        texts = _with_centuries(texts, _NAMED_SHORT, last_year)
    day_first = np.full(len(texts), np.nan)
    certain = matches(texts, _YEAR_FIRST) | matches(texts, _NAMED_MONTH)
    if certain.any():
        day_first[certain] = _parse(texts.filter(certain))
    if (serial := matches(texts, _SERIAL)).any():
        days = pc.replace_substring(texts.filter(serial), ",", ".").cast(pa.float64())
        day_first[serial] = from_serials(days.to_numpy())
    month_first = day_first.copy()

    year_last = matches(texts, _YEAR_LAST) & ~matches(texts, _VERSION)
    if year_last.any():
        texts = _with_centuries(texts.filter(year_last), _NUMERIC_SHORT, last_year)
        for seconds, order in ((day_first, r"\3-\2-\1\4"), (month_first, r"\3-\1-\2\4")):
            seconds[year_last] = _parse(pc.replace_substring_regex(texts, _YEAR_LAST, order))
        dotted = np.flatnonzero(year_last)[matches(texts, r"^\d+\.") & day_before_dots]
        month_first[dotted] = np.where(np.isnan(day_first), month_first, day_first)[dotted]
    return day_first, month_first


def _first_day(period: str) -> str:
    """Of a period such as 2024Q1, Q1 2024, 2024H2, 2024-W07 or 02/2024."""
    year = int(period[:4] if period[:4].isdigit() else period[-4:])
    if "w" in period.lower():
        return str(date.fromisocalendar(year, 1, 1) + timedelta(weeks=int(period[-2:]) - 1))
    if part := re.search(r"([qh])(\d)", period.lower()):
        return str(date(year, 1 + {"q": 3, "h": 6}[part[1]] * (int(part[2]) - 1), 1))
    return str(date(year, int(period[:2]), 1))


def are_moments(numbers: Floats) -> bool:
    """Whether distinct numbers are all dates such as 20240213 or 202402, or all Unix times."""
    if len(numbers) <= 12:  # Few codes may look so by chance.
        return False
    low, high, this_year = numbers.min(), numbers.max(), date.today().year
    latest = (this_year + 1 - 1970) * 365.25 * DAY
    if any(low / unit >= 1e9 and high / unit < latest for unit in (1, 1e3, 1e6, 1e9)):
        return True
    rest, days = np.divmod(numbers, 100) if low > 1e7 else (numbers, np.ones(1))
    years, months = np.divmod(rest, 100)
    limits = (years, 1900, this_year + 10), (months, 1, 12), (days, 1, 31)
    return all(np.isin(part, np.arange(first, last + 1)).all() for part, first, last in limits)


def _with_centuries(texts: pa.Array, pattern: str, last_year: int) -> pa.Array:
    century, latest = divmod(last_year, 100)
    recent = "|".join(f"{year:02}" for year in range(latest + 1))
    texts = pc.replace_substring_regex(texts, pattern % recent, rf"\1{century}\2\3")
    return pc.replace_substring_regex(texts, pattern % r"\d\d", rf"\1{century - 1}\2\3")


def last_year(texts: pa.Array, name: str) -> int | None:
    """The end of the hundred years in which a column's two-digit years lie; None if it has none.

    They lie close together, and mostly not far in the future. No birth is in the future.
    """
    found: set[int] = set()
    for pattern in (_NUMERIC_SHORT % r"\d\d", _NAMED_SHORT % r"\d\d"):
        short = texts.filter(matches(texts, pattern))
        digits = pc.replace_substring_regex(short, f"(?s){pattern}.*", r"\2")
        found.update(map(int, digits.unique().to_pylist()))
    if not found:
        return None
    years, now = np.array(sorted(found)), date.today().year
    if _BIRTH.search(name):
        years = now - (now - years) % 100
    elif _TO_COME.search(name):
        years = now + 50 - (now + 50 - years) % 100
    else:
        first = years[np.diff(years, prepend=years[-1] - 100).argmax()]  # after the widest gap
        years = first + (years - first) % 100
        years += (now + 10 - int(np.median(years))) // 100 * 100
    return _window_end(int(years.min()), int(years.max()))


def last_year_around(seconds: Floats) -> int | None:
    """For later rows, where the years of these dates were written in full."""
    known = seconds[np.isfinite(seconds)]
    if not len(known):
        return None
    first, last = (1970 + int(end // (365.2425 * DAY)) for end in (known.min(), known.max()))
    return _window_end(first, last) if 1100 < first <= last < first + 100 else None


def _window_end(first: int, last: int) -> int:
    return min(max((first + last) // 2 + 50, date.today().year, last), first + 99)


def _parse(texts: pa.Array) -> Floats:
    # The lenient parser would quietly swap an impossible month with the day.
    possible = ~matches(texts, r"^\d{4}[-/.](1[3-9]|[2-9]\d)")
    series = texts.to_pandas()
    seconds = np.full(len(series), np.nan)
    # pandas 2.2 gives a time without a zone the offset of the one before it.
    zoned = matches(texts, r"\d[ T]+\d.*[-+]\d[\d:]*$")
    for spelling, alike in product(_FORMATS, (zoned, ~zoned)):
        if (left := np.isnan(seconds) & possible & alike).any():
            with guarded_warnings(silenced=True):  # an unknown zone name becomes a stray
                dates = pd.to_datetime(series[left], format=spelling, utc=True, errors="coerce")
            seconds[left] = to_seconds(dates)
    return seconds


def from_serials(days: Floats) -> Floats:
    """Seconds since 1970, from the numbers behind a spreadsheet's dates."""
    return np.round((days - _SERIAL_1970) * DAY)


def to_seconds(dates: pd.Series) -> Floats:
    """Seconds since 1970. A time without a zone counts as UTC."""
    moments = pd.DatetimeIndex(pd.to_datetime(dates, utc=True)).tz_localize(None).to_numpy()
    return (moments.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def date_slots(seconds: Floats, parts: Sequence[str] = PARTS) -> Floats:
    """(parts, rows): the time itself, and each cycle as a point on a circle."""
    days = np.floor(seconds / DAY)
    dates = np.nan_to_num(days).astype(np.int64).astype("datetime64[D]")
    new_year = dates.astype("datetime64[Y]").astype("datetime64[D]").astype(np.int64)
    turns = {
        "hour": lambda: seconds % DAY / DAY,
        "weekday": lambda: days % 7 / 7,
        "season": lambda: (days - new_year) / 366,
    }
    slots = np.empty((len(parts), len(seconds)))
    for slot, part in zip(slots, parts, strict=True):
        if part == "time":
            slot[:] = seconds
        else:
            cycle, wave = part.split()
            # Rounded, so that the sines of midnight and noon are the same zero.
            slot[:] = {"sin": np.sin, "cos": np.cos}[wave](2 * np.pi * turns[cycle]()).round(12)
    return slots
