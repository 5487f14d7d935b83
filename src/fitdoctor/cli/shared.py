"""The arguments and the output that several commands have in common."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import fitdoctor
from fitdoctor.core.errors import InputError

if TYPE_CHECKING:
    from fitdoctor import Model, Report

# Text, not Path, so that messages quote the name as it was typed.
Table = Annotated[str, Argument(metavar="TABLE", help="A CSV, TSV, Parquet or Excel file.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="The folder that `fit` wrote.")]
Out = Annotated[Path, Option(metavar="DIR", help="Where to save. An earlier result there is kept.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of the summary.")]
Single = Annotated[bool, Option("--single", help="Use the best single network, not the blend.")]
Threshold = Annotated[
    float | None,
    Option(metavar="P", help="Predict the rarer of two classes above this probability."),
]

# What a table file may leave open. Each is a field of `Reading`.
Dates = Annotated[
    str | None, Option(metavar="ORDER", help="day-first or month-first, for 01/02/2024.")
]
Decimal = Annotated[str | None, Option(metavar="MARK", help="point or comma, for 1.234 and 1,234.")]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="Of an Excel file. By default the largest.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Such as cp1251. By default it is detected.")
]


def column(help: str) -> typer.models.OptionInfo:
    return Option(metavar="COL", help=help)


def saved_model(folder: Path, single: bool, threshold: float | None) -> "Model":
    report = fitdoctor.load(folder)
    if (model := report.model) is None:
        raise InputError(
            f"{folder} holds a report but no model of a table. Give a folder that the command "
            "`fitdoctor fit` wrote."
        )
    if report.evidence.partial:
        note(f"The model in {folder} comes from a study that was cut short.")
    if threshold is not None:
        model = model.with_threshold(threshold)
    return model.single if single else model


def deliver(report: "Report", out: Path, json: bool) -> None:
    """Show a report that was saved in `out`."""
    from rich.console import Console

    if json:
        sys.stdout.buffer.write(report.to_json().encode())
    else:
        Console().print(report)
    sys.stdout.flush()
    note(f"Saved in {out}. The full report is {out / 'report.html'}", "\n")
    if report.earlier:
        note(f"The earlier result is now in {report.earlier}")
    if report.evidence.failure:
        note(f"{report.evidence.failure}. This is the best result so far.")
    if report.evidence.interrupted:
        note("Interrupted. The same command goes on from here.")
        raise typer.Exit(130)


def note(text: str, before: str = "") -> None:
    from fitdoctor.report.wording import printable

    print(before + printable(text), file=sys.stderr)
