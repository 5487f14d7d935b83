"""Numbers and lists, spelled alike in messages, in the terminal and on the page."""

import shlex
from collections.abc import Callable, Sequence

MISSING = "n/a"


def number(value: float | None, sign: str = "") -> str:
    """Four significant digits; whole numbers in full, up to where they stop being readable."""
    if value is None:
        return MISSING
    if isinstance(value, int) or 1e3 <= abs(value) < 1e7:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.4g}" if value else "0"


def listing(items: Sequence[object], most: int, spell: Callable[[object], str] = str) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(spell, items[:most])) + rest


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {plural(noun, count)}"


def option(name: str, column: str) -> str:
    """As it would be typed in a shell."""
    return f"--{name}{'=' if column.startswith('-') else ' '}{shlex.quote(column)}"


def percent(share: float, sign: str = "") -> str:
    if abs(share) >= 10:
        return ">+999%" if share > 0 else "<-999%"
    if 0.995 <= share < 1 and not sign:
        return "over 99%"
    return f"{share:{sign}z.{1 if abs(share) < 0.0995 else 0}%}"


def times(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,.0f} times" if ratio < 1e9 else "over a billion times"
