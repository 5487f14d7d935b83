"""Finds the logs at a path, and gives each to its reader."""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path
from unicodedata import normalize

from fitdoctor.core.errors import InputError
from fitdoctor.logs import events, mlflow, names, printed, records, sheets
from fitdoctor.logs.log import Log, Sheet, side_by_side
from fitdoctor.tables.files import File

_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".log", ".txt", ".out", ".db", ".ipynb"}
_NOT_RUNS = {"site-packages", "node_modules", "__pycache__"}
_MENTION = re.compile(
    rf"cost|{names.SPELLINGS['loss']}|(train|val|test|learn)[\w']{{0,12}}\W?"
    rf"(({'|'.join(names.METRICS)})\b|[:= ]*\d\.\d)"
)
_CATBOOST = {"learn_error.tsv", "test_error.tsv", "catboost_training.json"}
_EXPORTS = sheets.TENSORBOARD_EXPORT, sheets.WANDB
_HEAD = 1 << 20
_PROGRESS_BARS = bytes.maketrans(b"\b\x1b", b"  ")  # whose codes would pass for binary data


def logs_at(path: Path, wanted: list[str], skip: Callable[[str], None]) -> list[Log]:
    """In a folder, a file counts if it mentions a loss or a `wanted` name."""
    if not path.is_dir():
        if events.is_events(path):
            return list(events.logs_in([path]))
        is_part = path.name in _CATBOOST and path.with_name("learn_error.tsv").exists()
        if is_part or (path.parent.name == "metrics" and mlflow.is_metric(path)):
            return logs_at(path.parent, wanted, skip)
        return _logs_in_file(path)
    logs: list[Log] = []
    event_files: list[Path] = []
    metrics: dict[Path, list[Path]] = {}
    for file in _files_under(path):
        try:
            # A metric may itself be called metrics/something.
            store = next((p for p in file.parents if p.name == "metrics" != p.parent.name), None)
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


def _files_under(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NOT_RUNS)
        folders[:] = [name for name in folders if not mlflow.is_discarded(Path(folder, name))]
        paths = (Path(folder, name) for name in sorted(files) if name[0] != ".")
        yield from filter(Path.is_file, paths)


def _may_be_a_log(path: Path, wanted: list[str]) -> bool:
    suffixes = [suffix.lower() for suffix in path.suffixes]
    if suffixes[-1:] == [".gz"]:
        return len(suffixes) > 1 and suffixes[-2] in (".log", ".jsonl")
    if not _SUFFIXES.intersection(suffixes[-1:]):
        return False
    with path.open("rb") as file:
        head = path.name + file.read(_HEAD).replace(b"\0", b"").decode(errors="replace")
    if suffixes[-1] == ".db":
        return "run_uuid" in head
    head = head.lower()
    return any(name.lower() in head for name in ["loss", *wanted]) or bool(_MENTION.search(head))


def _logs_in_file(path: Path) -> list[Log]:
    import chardet

    from fitdoctor.logs import delimited
    from fitdoctor.tables.encodings import ENCODINGS
    from fitdoctor.tables.reading import UNTOLD
    from fitdoctor.tables.workbook import read_workbook

    file = File(path)
    with file.open() as stream:
        data = stream.read()
    if data.startswith(b"SQLite format 3"):
        return list(mlflow.logs_in_database(path))
    if data.startswith(b"\x80"):
        raise InputError(f"{path} is a pickle, which is not safe to open. Save it as CSV or JSON.")
    if data.startswith(b"PK\x03\x04"):
        found = [delimited.sheet_of(read_workbook(file, UNTOLD))]
    else:
        sample = data[:_HEAD].translate(_PROGRESS_BARS)
        guess = chardet.detect(sample, include_encodings=ENCODINGS, no_match_encoding=None)
        if (encoding := guess["encoding"]) is None:
            raise InputError(f"{path} is not text. Save the log as CSV or JSON, in UTF-8.")
        data = normalize("NFKC", data.decode(encoding, errors="replace")).encode()
        found = _as_json(data) or _as_printed(data) or list(delimited.sheets_in(data, path))
    start = [f"It begins {data[:150].decode(errors='ignore')!r}."]
    logs = [log for sheet in found for log in sheets.logs_in(sheet, path)]
    return [log if log.series else replace(log, notes=start) for log in logs]


def _as_json(data: bytes) -> list[Sheet]:
    data = re.sub(rb"\A(?:\s*(?:```|//|#).*\n)+", b"", data).rstrip(b"`\r\n ")  # as pasted
    if not re.match(rb"\s*[{\[]", data):
        return []
    if b'"cell_type"' in data[:_HEAD]:
        try:
            return list(printed.notebook_sheets(json.loads(data))) or [Sheet(0, {})]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError("The notebook is damaged. Open it, and save it again.") from None
    found = list(records.sheets_in(data.decode(errors="replace")))
    is_other_json = re.match(rb'\s*\{\s*"', data)  # such as settings or final scores
    return [Sheet(0, {})] if is_other_json and not found else found


def _as_printed(data: bytes) -> list[Sheet]:
    """A title above a table may quote a loss too, so a table's header settles it."""
    head = data[:_HEAD].decode(errors="replace")
    lines = [line[:5000] for line in head.splitlines()[:100] if line.strip()]
    is_grid = len({len(line.split()) for line in lines}) == 1
    separator = r"[,;\t |]" if is_grid else r"[,;\t]"
    for line in lines:
        cells = [cell.strip(' "') for cell in re.split(separator, line)]
        is_header = any(map(names.is_counter, cells)) and any(map(names.is_loss, cells))
        if is_header and not printed.NAMED_NUMBER.search(line):
            return []
    named = len(printed.NAMED_NUMBER.findall(head))
    rows = len(re.findall(r'(?m)(?:^|[,;\t])[ "]*[-\d.]+(?:e-?\d+)?[ "]*(?:[,;\t].*|\r?$)', head))
    is_table = not head.strip() or (rows and (named < 2 or 4 * named < rows))
    return [] if is_table else list(printed.sheets_in(data.decode(errors="replace")))


def _exports_together(logs: list[Log]) -> list[Log]:
    """A run may lie in several files of a folder: one for each downloaded chart, or for each
    split, as CatBoost's learn_error.tsv and test_error.tsv."""
    runs: dict[object, list[Log]] = {}
    for at, log in enumerate(logs):
        key: object = at
        if log.format in _EXPORTS and (log.label or log.format != sheets.WANDB):
            key = log.path.parent, log.label
        elif names.split_of(log.path.stem) and not any(map(names.split_of, log.series)):
            stem = [word for word in names.words(log.path.stem) if word not in names.SPLITS]
            order = sum(other.path == log.path for other in logs[:at])
            key = log.path.parent, log.path.suffix, order, *stem
        runs.setdefault(key, []).append(log)
    for run in runs.values():
        if len(run) > 1 and run[0].format not in _EXPORTS:
            run[:] = map(_named_by_its_split, run)
    return [reduce(side_by_side, run) for run in runs.values()]


def _named_by_its_split(log: Log) -> Log:
    """The file's name says which split its series are of."""
    split = names.split_words(log.path.stem)[0]
    series = {f"{split}/{name}": s for name, s in log.series.items() if names.is_reading(name)}
    return replace(log, series=series, path=log.path.parent)
