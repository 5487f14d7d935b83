"""Finds the logs at a path, and gives each to its reader."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from fitdoctor.core.errors import InputError
from fitdoctor.logs import console, events, mlflow, names, records, sheets
from fitdoctor.logs.log import Log, Sheet, side_by_side

_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".log", ".txt", ".out", ".db"}
_NOT_RUNS = {"site-packages", "node_modules", "__pycache__"}
_MENTION = re.compile(rb"loss|cost|(train|val|eval|test)[\w']*\W?(r?mse|mae|nll|err|l[12]:)")
_HEAD = 1 << 20
_PROGRESS_BARS = bytes.maketrans(b"\b\x1b", b"  ")  # whose codes would pass for binary data


def logs_at(path: Path, wanted: list[str], skip: Callable[[str], None]) -> list[Log]:
    """In a folder, a file counts if it mentions a loss or a `wanted` name."""
    if not path.is_dir():
        if events.is_events(path):
            return list(events.logs_in([path]))
        if path.parent.name == "metrics" and mlflow.is_metric(path):
            return logs_at(path.parent, wanted, skip)
        return list(_logs_in_file(path))
    logs: list[Log] = []
    event_files: list[Path] = []
    metrics: dict[Path, list[Path]] = {}
    for file in _files_under(path):
        try:
            store = next((p for p in file.parents if p.name == "metrics" and _is_run(p)), None)
            if events.is_events(file):
                event_files.append(file)
            elif store and mlflow.is_metric(file):
                metrics.setdefault(store, []).append(file)
            elif _may_be_a_log(file, wanted):
                logs += _logs_in_file(file)
        except (InputError, OSError) as error:
            skip(f"Skipped {file}. {error}")
    logs += [mlflow.log_in(folder, files) for folder, files in metrics.items()]
    return _exports_together(logs) + list(events.logs_in(event_files))


def _is_run(metrics: Path) -> bool:
    """A metric may itself be called metrics/something."""
    return metrics.parent.name != "metrics"


def _files_under(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NOT_RUNS)
        paths = (Path(folder, name) for name in sorted(files) if name[0] != ".")
        yield from filter(Path.is_file, paths)


def _may_be_a_log(path: Path, wanted: list[str]) -> bool:
    suffixes = [suffix.lower() for suffix in path.suffixes]
    if suffixes[-1:] == [".gz"]:
        return len(suffixes) > 1 and suffixes[-2] in (".log", ".jsonl")
    if not _SUFFIXES.intersection(suffixes[-1:]):
        return False
    with path.open("rb") as file:
        head = (path.name.encode(errors="replace") + file.read(_HEAD)).replace(b"\0", b"").lower()
    if suffixes[-1] == ".db":
        return b"run_uuid" in head
    return bool(_MENTION.search(head)) or any(name.lower().encode() in head for name in wanted)


def _logs_in_file(path: Path) -> Iterator[Log]:
    import chardet

    from fitdoctor.logs import delimited
    from fitdoctor.tables.delimited import ENCODINGS
    from fitdoctor.tables.files import File
    from fitdoctor.tables.reading import UNTOLD
    from fitdoctor.tables.workbook import read_workbook

    file = File(os.fspath(path))
    with file.open() as stream:
        data = stream.read()
    found: list[Sheet]
    if data.startswith(b"SQLite format 3"):
        yield from mlflow.logs_in_database(path)
        return
    if data.startswith(b"\x80"):
        raise InputError(f"{path} is a pickle, which is not safe to open. Save it as CSV or JSON.")
    if data.startswith(b"PK\x03\x04"):
        found = [delimited.sheet_of(read_workbook(file, UNTOLD))]
    else:
        sample = data[:_HEAD].translate(_PROGRESS_BARS)
        guess = chardet.detect(sample, include_encodings=ENCODINGS, no_match_encoding=None)
        encoding = guess["encoding"]
        if encoding is None:
            raise InputError(f"{path} is not text. Save the log as CSV or JSON, in UTF-8.")
        data = data.decode(encoding, errors="replace").encode()
        found = _as_json(data) or _as_printed(data) or list(delimited.sheets_in(data, path))
    for sheet in found:
        yield from sheets.logs_in(sheet, path)


def _as_json(data: bytes) -> list[Sheet]:
    data = re.sub(rb"\A(?:\s*(?:```|//|#).*\n)+", b"", data)  # as pasted from a chat or a note
    data = data.rstrip(b"`\r\n ")
    if not re.match(rb"\s*[{\[]", data):
        return []
    found = list(records.sheets_in(data.decode(errors="replace")))
    if not found and re.match(rb'\s*\{\s*"', data):
        return [Sheet(0, {})]  # JSON, but of settings or final scores
    return found


def _as_printed(data: bytes) -> list[Sheet]:
    """A title above a table may quote a loss too, so a table's header settles it."""
    head = data[:_HEAD].decode(errors="replace")
    for line in head.splitlines()[:100]:
        cells = [cell.strip(' "') for cell in re.split(r"[,;\t]|  +", line)]
        clock = names.first_of(names.EPOCHS + names.STEPS, list(filter(None, cells)))
        if clock and any(map(names.is_loss, cells)) and not console.PRINTED_LOSS.search(line):
            return []
    if len(console.PRINTED_LOSS.findall(head)) < 2 and " - loss: " not in head:
        return []
    return [console.sheet_in(data.decode(errors="replace"))]


def _exports_together(logs: list[Log]) -> list[Log]:
    """A chart's download holds one series, so a run may lie in several files of a folder."""
    runs: dict[object, Log] = {}
    for log in logs:
        exported = log.format == sheets.TENSORBOARD_EXPORT or (
            log.format == sheets.WANDB and log.label
        )
        key = (log.path.parent, log.label) if exported else id(log)
        runs[key] = side_by_side(runs[key], log) if key in runs else log
    return list(runs.values())
