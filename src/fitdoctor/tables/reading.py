"""What a user may say about a file, where the file itself could be read in two ways."""

from dataclasses import dataclass

from fitdoctor.core.errors import InputError

_DAY_FIRST = {None: None, "day-first": True, "month-first": False}
_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass(frozen=True)
class Reading:
    dates: str | None = None  # day-first or month-first
    decimal: str | None = None  # point or comma
    sheet: str | None = None  # of a workbook; by default the largest
    encoding: str | None = None  # of a text file; by default detected

    def __post_init__(self) -> None:
        if self.dates not in _DAY_FIRST:
            raise InputError(f"--dates must be day-first or month-first, not {self.dates!r}.")
        if self.decimal not in _MARKS:
            raise InputError(f"--decimal must be point or comma, not {self.decimal!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"Unknown --encoding {self.encoding!r}. Give a name such as cp1251 or shift_jis."
            ) from None

    @property
    def day_first(self) -> bool | None:
        return _DAY_FIRST[self.dates]

    @property
    def mark(self) -> str | None:
        return _MARKS[self.decimal]


UNTOLD = Reading()
