"""Splits CSV and its relatives into cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fitdoctor.core.errors import InputError
from fitdoctor.tables.encodings import detect_encoding
from fitdoctor.tables.files import File
from fitdoctor.tables.layout import HEAD_ROWS, NUMBER, Block, CellGrid, Record, collect, find_header
from fitdoctor.tables.limits import check_size
from fitdoctor.tables.numerals import decimal_mark
from fitdoctor.tables.parallel import arrow_may_use_threads
from fitdoctor.tables.reading import Reading

_NO_SEPARATOR = "\x1f"
_ONE_NUMBER = re.compile(r"-?\d+(,\d+)?\s*")
_QUOTED = re.compile(r'(?<![^\t;|,\r\n])"(?:[^"]++|"")*+"(?![^\t;|,\r\n])')
BLOCK_SIZE = 1 << 22  # in characters
COLUMN_SIZE = 1 << 11  # of a block at least, as each column costs time of its own
_HEAD_SIZE, _FEWEST_HEAD_LINES = 1 << 20, 20


def read_delimited(file: File, reading: Reading) -> CellGrid:
    encoding = reading.encoding or detect_encoding(file)
    with _text(file, encoding) as stream:
        lines = _head(stream)
        separator = _find_separator(lines, spaces=".csv" not in file.path.name.lower())
        head = list(_records(lines, stream, separator, 1))
    if not any(cell.strip() for _, row in head for cell in row):
        raise InputError(f"{file} is empty. It needs a line of column names, then rows of data.")
    start = find_header([row for _, row in head])
    header, body = head[start][1], head[start + 1 :]
    check_size(0, len(header))

    sample = [cell for _, row in body for cell in row[:200]]
    decimal = reading.mark or decimal_mark(sample)
    if decimal is None and separator == "," and not any("," in cell for cell in sample):
        decimal = "."
    first_line = body[0][0] if body else len(lines) + 1
    blocks = partial(_blocks, file, encoding, separator, len(header), first_line)
    expected = file.size // max(len(line.encode(encoding)) for line in lines)
    return CellGrid(header, blocks, decimal, separator, rows_expected=expected)


@contextmanager
def _text(file: File, encoding: str) -> Iterator[TextIO]:
    try:
        with file.open() as stream:
            yield io.TextIOWrapper(stream, encoding, newline="")
    except UnicodeError:
        raise InputError(
            f"{file} is not {encoding} text throughout. Name its --encoding, or save it as UTF-8."
        ) from None


def _head(stream: TextIO) -> list[str]:
    lines, size = [], 0
    for line in stream:
        lines.append(line.removeprefix("\ufeff"))
        size += len(line)
        if len(lines) >= (HEAD_ROWS if size < _HEAD_SIZE else _FEWEST_HEAD_LINES):
            break
    return lines


def _blocks(file: File, encoding: str, separator: str, width: int, line: int) -> Iterator[Block]:
    with _text(file, encoding) as stream:
        for _ in range(line - 1):
            stream.readline()
        size, begun = max(BLOCK_SIZE, width * COLUMN_SIZE), False
        while (text := _whole_lines(stream, size)) or not begun:
            begun = True
            if width > 1 and (cells := _split_regular(text, separator, width)) is not None:
                yield Block(cells, line + np.arange(len(cells)))
                line += len(cells)
            else:
                lines = io.StringIO(text, newline="").readlines()
                records = _records(lines, stream, separator, line, width)
                yield collect(_without_blank_lines(records, width), width)
                line += len(lines)


def _whole_lines(stream: TextIO, size: int) -> str:
    """About `size` characters. They end in a blank line only if the file does."""
    pieces = [stream.read(size)]
    for line in stream:
        pieces.append(line)
        if line.strip():
            break
    return "".join(pieces)


def _find_separator(lines: list[str], spaces: bool) -> str:
    """The separator that gives the most lines the same number of fields."""
    lines = [line for line in lines if line.strip()]
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        return declared[1]
    if not re.search(r"[\t;|,]", "".join(lines[:1])) and all(map(_ONE_NUMBER.fullmatch, lines[1:])):
        return _NO_SEPARATOR
    # Read with the wrong separator, the lines of a quoted cell could pass for rows.
    lines = io.StringIO(_QUOTED.sub('""', "".join(lines)), newline="").readlines()

    def agreement(separator: str) -> tuple[int, int]:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return 0, 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if 3 * widths.total() < len(rows) and widths.total() < 5:
            return 0, 0
        # Commas also occur inside names and numbers, so they lose a tie.
        return max(((count, separator != ",") for count in widths.values()), default=(0, 0))

    scores = {separator: agreement(separator) for separator in "\t;|,"}
    best = max(scores, key=scores.__getitem__)
    if scores[best][0]:
        return best
    return " " if spaces and agreement(" ")[0] == len(lines) else _NO_SEPARATOR


def _records(
    lines: list[str], rest: TextIO, separator: str, first: int, width: int = 0
) -> Iterator[Record]:
    """If a quoted cell runs on past `lines`, they are extended from `rest`."""

    def extending() -> Iterator[str]:
        yield from lines[:]
        for text in rest:
            lines.append(text)
            yield text

    split = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader = split(extending())
    try:
        while (done := reader.line_num) < len(lines):
            row = next(reader)
            if reader.line_num > done + 1:  # a stray quote would swallow the lines after it
                next(split(lines[done : reader.line_num], strict=True))
                if _are_rows(lines[done : reader.line_num], separator, width):
                    raise InputError(
                        f"A quote on line {first + done} is not closed until line "
                        f"{first + reader.line_num - 1}, so these rows would become one cell. "
                        "Remove the stray quotes. If it is one cell, save the table as .xlsx or "
                        "Parquet."
                    )
            is_blank = len(row) == 1 and not lines[done].strip()
            yield first + done, [] if is_blank else row
    except csv.Error as error:
        raise InputError(
            f"Cannot split line {first + done} into cells ({error}). "
            "Look for a quote that is not closed."
        ) from None


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether the lines of one record are each a row, once their quotes count for nothing."""
    rows = [line.replace('"', "").split(separator) for line in lines if line.strip()]
    full = [row for row in rows if len(row) == width]
    if width < 2 or len(full) < max(2, 0.9 * len(rows)):
        return False
    # A text's lines can have as many commas by chance, but hardly numbers in the same places.
    numbers = np.array([[bool(NUMBER.fullmatch(cell)) for cell in row] for row in full])
    return (len(full) - 1) * (width - 1) >= 8 or bool((numbers.mean(axis=0) >= 0.9).any())


def _without_blank_lines(records: Iterator[Record], width: int) -> Iterator[Record]:
    """With one column, a blank line before the last value is a missing value, and stays."""
    blanks: list[Record] = []
    for record in records:
        if record[1]:
            yield from blanks
            blanks.clear()
            yield record
        elif width == 1:
            blanks.append(record)


def _split_regular(text: str, separator: str, width: int) -> pa.Table | None:
    """The fast way, for text in which every line is one full row."""
    names = [str(place) for place in range(width)]
    data = text.encode()
    try:
        if '"' in text:
            if f'{separator} "' in text:  # Arrow does not see a quote that follows a space
                return None
            last_line = text[text.rfind("\n", 0, -1) + 1 :]
            next(csv.reader([last_line], delimiter=separator, strict=True))  # its quotes are closed
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=arrow_may_use_threads(),
                column_names=names,
                block_size=max(1 << 20, width << 12),
            ),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except (pa.ArrowInvalid, ValueError, csv.Error):
        return None
    breaks = np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n"))
    return cells if len(cells) == breaks + 1 else None
