"""A table of any length as the matrices that a model sees, one block of rows at a time."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache
from threading import Lock

from fitdoctor.core.arrays import Floats
from fitdoctor.core.errors import InputError
from fitdoctor.tables.cells import Cells
from fitdoctor.tables.numerals import voted_mark
from fitdoctor.tables.parallel import READERS, in_order, peek
from fitdoctor.tables.read import Table, open_table
from fitdoctor.tables.reading import Reading
from fitdoctor.tables.schema import Schema


def matrices(
    source: object, schema: Schema, reading: Reading, text: Collection[str] = ()
) -> Iterator[tuple[Table, Floats]]:
    """Together the matrices equal `schema.matrix(source)`."""
    opened = open_table(source, reading, [*schema.text_columns, *text])
    several, blocks = peek(opened.blocks())
    survey, lock = cache(lambda: _margins(opened.blocks(), schema)), Lock()

    def file_margin(name: str) -> int:
        """What settles 01/02/2024 may be far down the file, which is then read ahead, once."""
        with lock:
            return survey()[name]

    def encode(block: Table) -> tuple[Table, Floats]:
        return block, schema.matrix(replace(block, file_margin=file_margin) if several else block)

    return in_order(encode, blocks, READERS)


def _margins(blocks: Iterable[Table], schema: Schema) -> Counter[str]:
    margins: Counter[str] = Counter()
    converted: dict[str, str | None] = {}  # columns with fractions that were read with this mark
    for block in blocks:
        for field, name in zip(schema.fields, schema.names_in(block), strict=True):
            if field.type not in ("number", "date") or block.frame[name].dtype.kind in "bmM":
                continue
            if name not in block.numeric:
                margins[name] += Cells(block, name).vote_margin(field.type, field.spelling)
            elif block.is_text and name not in converted and (block.numbers([name]) % 1 > 0).any():
                converted[name] = block.decimal
    for name, mark in converted.items():
        if voted_mark(margins[name]) not in (None, mark):
            raise InputError(
                f"Column {name!r} has decimal points in one part of the file and decimal commas "
                "in another. Write all its numbers one way, or predict the parts separately."
            )
    return margins
