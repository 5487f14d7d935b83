"""Finds the runs in a sheet, whether it is wide or long, and names its format."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fitdoctor.core.arrays import Floats
from fitdoctor.logs import names
from fitdoctor.logs.log import Log, LoggedSeries, Sheet

WANDB, TENSORBOARD_EXPORT = "Weights & Biases export", "TensorBoard export"
HUGGING_FACE, MMENGINE, ULTRALYTICS = "Hugging Face Trainer", "mmengine", "Ultralytics"

# Each format, with the patterns of a file's name and of a column that identify it.
_FORMATS = [
    (WANDB, r"", r"_step|_runtime"),
    (ULTRALYTICS, r"", r"(x/lr|lr/pg)0|metrics/(mAP|accuracy_top1).*"),
    ("Lightning CSV", r"metrics\.csv", r"step"),
    ("timm", r"", r"eval_top1"),
    ("fastai", r"history.*\.csv", r"valid_loss"),
    ("Keras history", r"", r"loss\0(.*\0)?val_loss"),
]
_EXPORTED = re.compile(r"run-?(.*?)[-_]?(train|validation)?-tag-(.+)")


def logs_in(sheet: Sheet, path: Path) -> Iterator[Log]:
    if match := _EXPORTED.fullmatch(path.stem):
        name = ":".join(filter(None, match.group(2, 3)))
        numbers = {name if key == "Value" else key: s for key, s in sheet.numbers.items()}
        sheet = replace(sheet, numbers=numbers, title=match[1], format=TENSORBOARD_EXPORT)
    for run in _side_by_side(sheet):
        for part in _one_above_another(run):
            yield _as_log(_widened(part), path)


def _side_by_side(sheet: Sheet) -> Iterator[Sheet]:
    """Weights & Biases calls a column "run - metric", and adds two copies of it."""
    shared = {name: series for name, series in sheet.numbers.items() if " - " not in name}
    runs: dict[str, dict[str, LoggedSeries]] = {}
    for name, series in sheet.numbers.items():
        if name not in shared and not name.upper().endswith(("__MIN", "__MAX")):
            run, _, metric = name.rpartition(" - ")
            runs.setdefault(run, {})[metric] = series
    if not runs or any(map(names.is_loss, shared)) or any(r.lower() in names.SPLITS for r in runs):
        yield sheet
        return
    for run, numbers in runs.items():
        yield replace(sheet, numbers=shared | numbers, title=run, format=WANDB)


def _one_above_another(sheet: Sheet) -> Iterator[Sheet]:
    columns = [name for name in sheet.labels if names.plain(name) in names.RUNS]
    columns = [c for c in columns if 1 < len(set(sheet.labels[c])) <= sheet.length / 2]
    if not columns:
        yield sheet
        return
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*(sheet.labels[name] for name in columns), strict=True)):
        groups.setdefault(key, []).append(row)
    for key, rows in groups.items():
        title = ", ".join(f"{name} {value}" for name, value in zip(columns, key, strict=True))
        yield replace(sheet.only(np.array(rows)), title=title)


def _widened(sheet: Sheet) -> Sheet:
    """Columns that name each row's series or split become part of the series' names."""
    numbers = sheet.numbers
    value, key = names.first_of(["value"], [*numbers]), names.first_of(names.KEYS, [*sheet.labels])
    if value and key:
        series, numbers = numbers[value], {n: s for n, s in numbers.items() if n != value}
        keys = sheet.labels[key][series.rows]
        numbers |= {name: series.where(keys == name) for name in dict.fromkeys(keys)}
    for column, texts in sheet.labels.items():
        phases = dict.fromkeys(texts)
        is_phase = names.plain(column) in names.PHASES and len(phases) < 10
        if is_phase and any(map(names.split_of, phases)):
            wide = {}
            for name, series in numbers.items():
                if names.is_counter(name) or names.split_of(name):
                    wide[name] = series
                else:
                    rows = texts[series.rows]
                    wide |= {f"{phase}/{name}": series.where(rows == phase) for phase in phases}
            numbers = wide
    return replace(sheet, numbers=numbers)


def _as_log(sheet: Sheet, path: Path) -> Log:
    series = {name: column for name, column in sheet.numbers.items() if len(column.rows)}
    format = sheet.format or _format_of(path, list(series))
    epochs, steps = (_clock(series, kind, sheet.length) for kind in (names.EPOCHS, names.STEPS))
    if format == HUGGING_FACE and steps is not None:
        epochs = None  # its checkpoints go by step
    return Log(path, format, series, epochs, steps, sheet.title, sheet.headers, sheet.notes)


def _format_of(path: Path, columns: list[str]) -> str:
    header = "\0".join(columns)
    for format, file, column in _FORMATS:
        if re.match(file, path.name, re.I) and re.search(rf"(^|\0)({column})(\0|$)", header, re.I):
            return format
    return "table"


def _clock(series: dict[str, LoggedSeries], known: list[str], length: int) -> Floats | None:
    """A row that has no time of its own takes that of the row before."""
    if (name := names.first_of(known, list(series))) is None:
        return None
    rows, values = series[name].where(np.abs(series[name].values) < 2**53)
    before = (np.searchsorted(rows, np.arange(length), "right") - 1).clip(0)
    return values[before] if len(rows) else None
