"""`fitdoctor diagnose`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer
from typer import Argument, Option

import fitdoctor
from fitdoctor.cli.shared import note
from fitdoctor.core.errors import InputError

if TYPE_CHECKING:
    from fitdoctor import Report

MOST_IN_FULL = 4  # with more runs than this, only the best is shown in full


def _series(help: str) -> typer.models.OptionInfo:
    return Option(metavar="SERIES", help=help)


def diagnose(
    path: Annotated[
        str, Argument(metavar="PATH", help="A log, or a folder with any number of runs in it.")
    ],
    train_loss: Annotated[str | None, _series("The training loss, or a sum: a+b.")] = None,
    val_loss: Annotated[str | None, _series("The validation loss, or a sum: a+b.")] = None,
    metric: Annotated[
        str | None, _series("A validation score. After an unusual name, put :max or :min.")
    ] = None,
    chance: Annotated[
        float | None, Option(metavar="SCORE", help="What guessing scores on the metric.")
    ] = None,
    target_loss: Annotated[
        float | None,
        Option(metavar="LOSS", help="A validation loss that is known to be within reach."),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        Option(metavar="VERDICTS", help="Exit with 1 if a run gets one, as overfit,unstable."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save the report, or one folder for each run.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print one line of JSON for each run.")] = False,
) -> None:
    """Diagnose training runs from their logs."""
    failing = _verdicts(fail_on or [])
    reports = fitdoctor.diagnose_logs(
        path,
        train_loss=train_loss,
        val_loss=val_loss,
        metric=metric,
        chance=chance,
        target_loss=target_loss,
        on_skip=note,
    )
    if json:
        _print_lines(reports)
    else:
        _print_summaries(reports)
    sys.stdout.flush()
    if out:
        _save(reports, out)
    if failed := [report for report in reports if report.verdict in failing]:
        for report in failed:
            note(f"Failed: {_name(report)} is {report.verdict}.")
        raise typer.Exit(1)


def _verdicts(typed: list[str]) -> set[str]:
    from fitdoctor.core.evidence import Verdict

    verdicts = set(re.findall(r"[^\s,;]+", ",".join(typed).lower()))
    for word in sorted(verdicts - {*get_args(Verdict)}):
        raise InputError(f"--fail-on takes {', '.join(get_args(Verdict))}; got {word!r}.")
    return verdicts


def _name(report: "Report") -> str:
    assert report.evidence.run
    return report.evidence.run.name


def _print_lines(reports: list["Report"]) -> None:
    import msgspec

    for report in reports:
        sys.stdout.buffer.write(msgspec.json.format(report.to_json().encode(), indent=0) + b"\n")


def _print_summaries(reports: list["Report"]) -> None:
    from rich.console import Console

    from fitdoctor.report.ranking import comparison, ranked

    console = Console()
    runs = [report.evidence for report in reports]
    if len(reports) > MOST_IN_FULL:
        best = next(iter(ranked(runs).values()))[0]
        reports = [report for report in reports if report.evidence is best]
    for report in reports:
        console.print(report)
        if len(runs) > 1:
            console.rule(style="dim")
    if len(runs) > 1:
        console.print(comparison(runs))
    if len(runs) > len(reports):
        note("One run is shown in full. For all of them, add --out DIR or --json.")


def _save(reports: list["Report"], out: Path) -> None:
    for number, report in enumerate(reports, 1):
        name = re.sub(r"[^\w-]+", "-", _name(report))[-50:].strip("-")
        folder = out / f"{number}-{name}" if len(reports) > 1 else out
        if earlier := report.save(folder):
            note(f"The earlier result is now in {earlier}")
        note(f"Saved {folder / 'report.html'}")
