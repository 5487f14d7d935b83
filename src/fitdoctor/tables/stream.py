"""A table of any length as the matrices that a model sees, one block of rows at a time."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache
from threading import Lock

from fitdoctor.core.arrays import Floats
from fitdoctor.core.errors import InputError
from fitdoctor.tables.cells import Cells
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
    survey, lock = cache(lambda: _leads(opened.blocks(), schema)), Lock()

    def whole_lead(name: str) -> int:
        """What settles 01/02/2024 may be far down the file, which is then read ahead, once."""
        with lock:
            return survey()[name]

    def encode(block: Table) -> tuple[Table, Floats]:
        return block, schema.matrix(replace(block, whole_lead=whole_lead) if several else block)

    return in_order(encode, blocks, READERS)


def _leads(blocks: Iterable[Table], schema: Schema) -> Counter[str]:
    leads: Counter[str] = Counter()
    converted: dict[str, str | None] = {}  # columns with fractions that were read with this mark
    for block in blocks:
        for field, name in zip(schema.fields, schema.names_in(block), strict=True):
            if field.type not in ("number", "date") or block.frame[name].dtype.kind in "bmM":
                continue
            if name not in block.numeric:
                leads[name] += Cells(block, name).lead(field.type, field.spelling)
            elif block.is_text and name not in converted and (block.numbers([name]) % 1 > 0).any():
                converted[name] = block.decimal
    for name, mark in converted.items():
        if leads[name] and ",."[leads[name] > 0] != mark:
            raise InputError(
                f"Column {name!r} has decimal points in one part of the file and decimal commas "
                "in another. Write all its numbers one way, or predict the parts separately."
            )
    return leads
