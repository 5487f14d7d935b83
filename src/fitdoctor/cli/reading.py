"""The options that settle what a table file leaves open. Each is a field of `Reading`."""

from typing import Annotated

from typer import Option

_PANEL = "Reading the file"


def _option(metavar: str, help: str) -> object:
    return Option(metavar=metavar, help=help, rich_help_panel=_PANEL)


Dates = Annotated[str | None, _option("ORDER", "day-first or month-first, for 01/02/2024.")]
Decimal = Annotated[str | None, _option("MARK", "point or comma, for 1.234 and 1,234.")]
Sheet = Annotated[str | None, _option("NAME", "Of an Excel file. By default the largest.")]
Encoding = Annotated[str | None, _option("NAME", "Such as cp1251. By default it is detected.")]
