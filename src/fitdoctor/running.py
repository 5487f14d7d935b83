"""Runs an unchanged script, and reports on the training that it does."""

import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fitdoctor.core.errors import InputError
from fitdoctor.execution.options import Options
from fitdoctor.execution.script import Printed, after_import, check_script, run_script

# Nothing numeric is imported before the script has set up its threads and devices.
if TYPE_CHECKING:
    from fitdoctor.core.evidence import Evidence, Finding
    from fitdoctor.core.runs import RunCurves
    from fitdoctor.report.report import Report
    from fitdoctor.torch.observing.session import Session

_LOG = "output.log"


class Ran(NamedTuple):
    status: int  # that the script exited with
    reports: list["Report"] | None  # one for each fit; None on all ranks but the first


def run(
    name: str,
    arguments: Sequence[str],
    is_module: bool,
    tell: Callable[[str], None],
    treatment: Options | None = None,
) -> Ran:
    """`tell` gets the faults that show while the script runs, and failures of ours."""
    check_script(name, is_module)
    sessions: list[Session] = []
    printed, process = Printed(), os.getpid()
    is_reporting = os.environ.get("RANK", "0") == "0"

    def warn(step: int, finding: "Finding") -> None:
        tell(f"fitdoctor, at step {step:,}: {finding.code}. {finding.message} {finding.advice}")

    def observe() -> None:
        try:
            from fitdoctor.torch.observing.session import Session

            sessions.append(Session(warn, transcribes=treatment is not None))
            sessions[0].start()
        except Exception as error:
            tell(f"fitdoctor cannot observe this version of PyTorch: {error}")

    try:
        with printed.kept(), after_import("torch", observe if is_reporting else lambda: None):
            status = run_script(name, arguments, is_module)
    finally:
        for session in sessions:
            session.stop()
    if not is_reporting or os.getpid() != process:
        return Ran(status, None)
    from fitdoctor.report.report import Report

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, _LOG)
        log.write_text(str(printed), "utf-8", "replace")
        fits = sessions[0].evidence(_curves_in(log)) if sessions else []
        fits = fits or _diagnosed(log)
    if sessions and sessions[0].failure:
        tell(sessions[0].failure)
    reports = [Report(_named(fit, Path(name).name, status)) for fit in fits]
    if treatment and reports and reports[-1].evidence.subject != "live":
        tell("--treat needs a script that trains with PyTorch, so this one is only diagnosed.")
    elif treatment and reports:
        from fitdoctor.torch.rebuilding.treatment import treat_script

        reports[-1] = treat_script(sessions[0], reports[-1].evidence, treatment, status)
    return Ran(status, reports)


def _curves_in(log: Path) -> list["RunCurves"]:
    from fitdoctor.logs.choice import Wanted
    from fitdoctor.logs.printed import NAMED_NUMBER
    from fitdoctor.logs.read import read_runs

    if len(NAMED_NUMBER.findall(log.read_text("utf-8"))) < 2:  # which spares loading the readers
        return []
    with suppress(InputError):
        runs = [found.curves for found in read_runs(log, Wanted(), lambda message: None)]
        return [curves for curves in runs if len(curves.train) or len(curves.validation)]
    return []


def _diagnosed(log: Path) -> list["Evidence"]:
    from fitdoctor.diagnosing import diagnose_logs

    note, fits = "No PyTorch training was seen, so this reads what the script printed.", []
    with suppress(InputError):
        for report in diagnose_logs(log, on_skip=lambda message: None):
            read = report.evidence.run
            assert read
            name = read.name.rpartition(_LOG)[2].strip(": ")
            read = replace(read, name=name, notes=[note, *read.notes])
            fits.append(replace(report.evidence, run=read))
    return fits


def _named(evidence: "Evidence", script: str, status: int) -> "Evidence":
    assert evidence.run
    name = f"{script}: {evidence.run.name}".strip(": ")
    notes = list(evidence.run.notes)
    if status:
        notes.append(
            f"The script ended with exit status {status}, perhaps before its training did."
        )
    return replace(evidence, run=replace(evidence.run, name=name, notes=notes))
