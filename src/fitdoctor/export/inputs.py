"""What both exported forms need to know about the way from columns to a network's inputs."""

from dataclasses import dataclass

import numpy as np

from fitdoctor.backends.mlp.network import Network
from fitdoctor.solvers.kernel import layout
from fitdoctor.tables.distinct import NO_VALUE
from fitdoctor.tables.labels import codes_by_key, told_apart
from fitdoctor.tables.schema import LIMIT, Field, Schema


@dataclass(frozen=True)
class InputColumn:
    name: str
    type: str  # "number", "category", "boolean" or "date"
    origins: tuple[float, ...]  # one for each slot, which holds (value − origin) / unit
    units: tuple[float, ...]
    codes: dict[str, int]  # of a category or a boolean, by `label_key`
    parts: tuple[str, ...]  # of a date, one for each slot
    # How numbers and dates were written in the table that the model was fitted on.
    decimal: str | None
    day_first: bool | None
    suffix: str
    missing: tuple[str, ...]
    exact: list[str]  # the `label_key`s of the labels that match only as they are written
    versions: bool  # labels such as 3.10
    dots_month_first: bool
    factors: dict[str, tuple[float, ...]]  # of a quantity: for each form of cell, on its numbers


@dataclass(frozen=True)
class Inputs:
    columns: list[InputColumn]
    missing: str = NO_VALUE  # the pattern of a missing number or date
    limit: float = LIMIT  # on the size of a slot


def inputs_of(schema: Schema) -> Inputs:
    return Inputs([_column(field) for field in schema.fields])


def _column(field: Field) -> InputColumn:
    written = field.spelling
    return InputColumn(
        field.name,
        field.type,
        field.origins,
        field.units,
        codes_by_key(field.labels),
        field.parts,
        written.decimal,
        written.day_first,
        written.unit,
        written.strays,
        sorted(told_apart(field.labels)),
        written.versions,
        bool(written.dotted) and written.day_first is False,
        written.quantity.known_factors() if written.quantity else {},
    )


def encoder_arrays(network: Network) -> dict[str, np.ndarray]:
    """The terms of the formula in `backends.mlp.encoding`, each with one value for each feature."""
    table = network.encoder.table
    return {
        "slot": network.encoder.sources.astype(np.int64),
        "shift": table[layout.SHIFT],
        "scale": table[layout.SCALE],
        "low": table[layout.LOW],
        "high": table[layout.HIGH],
        "softness": table[layout.SOFTNESS],
        "is_level": table[layout.IS_LEVEL] > 0,
        "fill": table[layout.FILL],
    }
