"""JSON and JSON Lines: a list of records, or a list for each series."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from fitdoctor.logs import names
from fitdoctor.logs.log import LoggedSeries, Sheet
from fitdoctor.logs.sheets import HUGGING_FACE, MMENGINE

Record = dict[str, Any]

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{},]')
_CLOSERS = {"{": "}", "[": "]"}


def sheets_in(text: str) -> Iterator[Sheet]:
    text = text.replace("\r", "\n") if "\n" not in text else text
    first, _, rest = text.lstrip().partition("\n")
    if rest.strip() and re.match(r'{\s*"', first) and isinstance(_parsed(first), dict):
        yield _from_lines(text)
    elif (document := _parsed(text)) is not None:
        yield from sheets_within(document)
    elif (document := _parsed(_closed(text))) is not None:
        for sheet in sheets_within(document, cut=True):
            yield replace(sheet, notes=["The file is cut off, and was read up to that point."])


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        # What `print(history.history)` writes.
        if text.lstrip().startswith(("{'", "[{'")):
            return _parsed(re.sub(r"\bnan\b", "NaN", text.replace("'", '"')))
        return None


def _closed(text: str) -> str:
    """A document up to its last comma, with the brackets that were open there closed."""
    end, open_now, open_then = 0, "", ""
    for token in _TOKEN.finditer(text):
        if token[0] == ",":
            end, open_then = token.start(), open_now
        elif token[0] in _CLOSERS:
            open_now = _CLOSERS[token[0]] + open_now[:100]
        elif token[0] in "]}":
            open_now = open_now[1:]
    return text[:end] + open_then


def _from_lines(text: str) -> Sheet:
    unread = []

    def records() -> Iterator[Record]:
        for number, line in enumerate(text.split("\n"), 1):
            if isinstance(record := _parsed(line), dict):
                yield record
            elif line.strip():
                unread.append(number)

    sheet = _of_any_logger(records(), "JSON Lines")
    if not unread:
        return sheet
    note = f"Lines that are cut off or not JSON were left out: {len(unread):,}"
    return replace(sheet, notes=[f"{note}, the first being line {unread[0]}."])


def _of_any_logger(records: Iterator[Record], format: str) -> Sheet:
    head = list(islice(records, 100))
    keys = set[str]().union(*head) & {"data_time", "step", "mode"}
    if keys == {"data_time", "step"} and any(map(_is_training_record, head)):
        return replace(from_records(_mmengine(chain(head, records))), format=MMENGINE)
    return replace(from_records(chain(head, records)), format=format)


def _is_training_record(record: Record) -> bool:
    return "iter" in record or any("lr" in names.words(name) for name in record)


def _mmengine(records: Iterable[Record]) -> Iterator[Record]:
    """Its validation records have no rate and no prefix, and their "step" may count epochs."""
    for record in records:
        scores = (name for name in record if name not in ("step", "epoch"))
        named = ((name if names.split_of(name) else f"val/{name}", record[name]) for name in scores)
        yield record if _is_training_record(record) else dict(named)


def sheets_within(data: Any, title: str = "", depth: int = 0, cut: bool = False) -> Iterator[Sheet]:
    if isinstance(data, list):
        yield replace(_of_any_logger((r for r in data if isinstance(r, dict)), "JSON"), title=title)
    if not isinstance(data, dict) or depth > 3:
        return
    if isinstance(history := data.get("log_history"), list):
        yield from (replace(sheet, format=HUGGING_FACE) for sheet in sheets_within(history))
        return
    columns, splits = {}, []
    for key, value in data.items():
        if not isinstance(value, list | dict):
            continue
        inner = value.values() if isinstance(value, dict) else value
        if not any(isinstance(item, list | dict) for item in inner):
            if isinstance(value, list) or all(map(str.isdigit, value)):  # as pandas writes it
                columns[key] = list(inner)
        elif not ((names.split_of(key) and not names.qualifier(key)) or names.is_loss(key)):
            yield from sheets_within(value, "" if "history" in key else key, depth + 1, cut)
        elif isinstance(value, dict):
            columns |= {f"{key}/{name}": v for name, v in value.items() if isinstance(v, list)}
        else:
            splits += [record | {"split": key} for record in value if isinstance(record, dict)]
    if splits:
        yield replace(from_records(splits), title=title, format="JSON")
    if columns:
        yield replace(_from_columns(columns, cut), title=title)


def _from_columns(columns: dict[str, list[Any]], cut: bool) -> Sheet:
    """Lists of different lengths each span the whole run."""
    length = max(map(len, columns.values()))
    numbers = {name: _series(range(len(cells)), cells) for name, cells in columns.items()}
    sheet = Sheet(length, numbers, format="Keras history" if "loss" in columns else "JSON")
    held_out = names.held_out(columns)
    count = len(columns[held_out[0]]) if held_out else 0
    losses = [s.values for n, s in numbers.items() if len(s.rows) == length and names.is_loss(n)]
    if cut or any(map(names.is_counter, columns)) or not losses or not 1 < count <= length / 2:
        return sheet
    # Early in a run, an epoch's loss keeps falling, and a batch's rises about as often.
    early = losses[0][: max(3, length // 3)]
    by_epoch = "loss" in columns and (early[1:] < early[:-1]).mean() > 0.7
    for name, cells in columns.items():
        places, parts = np.arange(1, len(cells) + 1), max(len(cells), 1)
        rows = places * (length // parts) if by_epoch else places * length // parts
        numbers[name] = _series((rows - 1).tolist(), cells)
    epochs = np.arange(1.0, length + 1)
    epochs = epochs if by_epoch else np.ceil(epochs * count / length) - 1
    numbers["epoch"] = LoggedSeries(np.arange(length), epochs)
    note = f"Validation was taken to follow every {length // count} epochs, counted from 1."
    return replace(sheet, notes=[note]) if by_epoch else sheet


def from_records(records: Iterable[Record], labelled: bool = True) -> Sheet:
    columns: dict[str, tuple[list[int], list[Any]]] = {}

    def add(record: Record, row: int, prefix: str) -> None:
        for name, value in record.items():
            if type(value) is dict:
                add(value, row, f"{prefix}{name}/")
            elif column := columns.get(prefix + name):
                column[0].append(row)
                column[1].append(value)
            else:
                columns[prefix + name] = [row], [value]

    length = 0
    for length, record in enumerate(records, 1):
        add(record, length - 1, "")
    numbers, labels = {}, {}
    for name, (rows, cells) in columns.items():
        if labelled and names.plain(name) in names.LABELS:
            labels[name] = np.full(length, "", object)
            labels[name][rows] = list(map(str, cells))
        else:
            numbers[name] = _series(rows, cells)
    return Sheet(length, numbers, labels)


def _series(rows: Iterable[int], cells: list[Any]) -> LoggedSeries:
    if set(map(type, cells)) == {float}:
        return LoggedSeries(np.fromiter(rows, np.intp), np.array(cells))
    kept, values = [], []
    for row, cell in zip(rows, cells, strict=True):
        with suppress(TypeError, ValueError, OverflowError):
            values.append(float(cell))
            kept.append(row)
    return LoggedSeries(np.array(kept, np.intp), np.array(values, float))
