"""A path in, the curves of each run out."""

import os
import re
from collections.abc import Callable
from dataclasses import astuple, replace
from itertools import islice
from pathlib import Path

from fitdoctor.core.errors import InputError
from fitdoctor.logs.choice import Wanted, choose, with_direction
from fitdoctor.logs.curves import LoggedRun, runs_in
from fitdoctor.logs.files import logs_at
from fitdoctor.logs.joining import joined, without_copies
from fitdoctor.tables.files import local_path

MOST_RUNS = 2000
_USUAL_FILES = r"(metrics|results|summary|history)\.csv|(trainer_state|scalars|history)\.json"


def read_runs(
    source: str | os.PathLike[str], wanted: Wanted, skip: Callable[[str], None]
) -> list[LoggedRun]:
    """`skip` hears of each log that was passed over."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give the path of a log or a folder, not {type(source).__name__}.")
    path = local_path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir() or Path.cwd().name == "metrics":  # where the folders' names matter
        path = path.resolve()
    if wanted.metric:
        with_direction(wanted.metric)

    runs: list[LoggedRun] = []
    unread, refusals = list[str](), list[str]()
    named = [re.split("[+:]", name)[0] for name in astuple(wanted) if name]
    for log in logs_at(path, named, unread.append):
        try:
            runs += islice(runs_in(log, choose(log, wanted)), MOST_RUNS + 1)
        except InputError as error:
            refusals.append(str(error))
            if named and log.series:
                unread.append(f"Skipped a log. {error}")
        if len(runs) > MOST_RUNS:
            limit = f"{path} holds over {MOST_RUNS:,} runs, which is the limit. Give a part of it."
            raise InputError(f"{limit} If it is one run whose steps start again, log the epoch.")
    runs = _with_curves(runs) or runs
    if not runs:
        missing = f"Found no training log in {path}. {' '.join(unread[:1])}".strip()
        raise InputError(
            max(refusals, key=len, default=f"{missing} It is empty, or holds no loss.")
        )
    for message in unread:
        skip(message)
    return [_named(found, path) for found in joined(without_copies(runs))]


def _with_curves(runs: list[LoggedRun]) -> list[LoggedRun]:
    """A file or a notebook's cell that holds only final scores is no run."""
    sources = {found: (found.path, re.sub(r" ?\(fit.*", "", found.run.name)) for found in runs}
    kept = {sources[f] for f in runs if max(len(f.curves.train), len(f.main_curve)) > 1}
    return [found for found in runs if sources[found] in kept]


def _named(found: LoggedRun, root: Path) -> LoggedRun:
    place = found.path
    if root.is_dir() and place.is_relative_to(root):
        place = place.relative_to(root)
        if re.fullmatch(_USUAL_FILES, place.name):
            place = place.parent
        place = place if place.name else Path(root.name)
    name = place.as_posix()
    if own := found.run.name:
        name += f" {own}" if own.startswith("(") else f": {own}"
    # A file's name need not be valid text.
    return replace(found, run=replace(found.run, name=name.encode(errors="replace").decode()))
