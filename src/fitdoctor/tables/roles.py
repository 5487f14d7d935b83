"""The columns that are not plain inputs: groups, times and weights."""

from typing import Literal

import numpy as np
import pandas as pd

from fitdoctor.core.arrays import Flags, Floats, Ints
from fitdoctor.core.errors import InputError
from fitdoctor.tables.cells import PLAIN, Cells
from fitdoctor.tables.read import Table
from fitdoctor.tables.table import listing

Role = Literal["target", "group", "time", "weight", "dropped"]


def assign_roles(
    target: str, group: str | None, time: str | None, weight: str | None, ignored: set[str]
) -> dict[str, Role]:
    if target in ignored:
        raise InputError(f"Column {target!r} is the target, so it cannot be ignored.")
    roles: dict[str, Role] = {}
    named: dict[Role, str | None] = {
        "target": target,
        "group": group,
        "time": time,
        "weight": weight,
    }
    for role, name in named.items():
        if name in roles:
            raise InputError(f"Column {name!r} cannot be both the {roles[name]} and the {role}.")
        if name is not None:
            roles[name] = role
    for name in ignored:
        roles.setdefault(name, "dropped")
    return roles


def read_weights(table: Table, name: str, needed: Flags) -> Floats:
    weights = Cells(table, name).read("number", PLAIN)
    if (faulty := needed & ~(weights >= 0)).any():
        row = int(faulty.argmax())
        problem = "missing" if np.isnan(weights[row]) else f"negative ({weights[row]:g})"
        raise InputError(
            f"Column {name!r}, {table.where(row)}: the weight is {problem}. "
            "Give every row a weight of zero or more."
        )
    return weights


def read_times(table: Table, name: str) -> Floats:
    cells = Cells(table, name)
    if (parsed := cells.infer(force=True)) is None:
        raise InputError(
            f"The time column {name!r} must hold numbers or dates such as 2024-02-01, "
            f"but holds {listing(cells.texts[:3].to_pylist())}."
        )
    return parsed.values


def read_groups(table: Table, name: str) -> Ints:
    cells = Cells(table, name)
    codes = cells.label_codes(sorted(set(cells.keys) - {""}))
    alone = np.isnan(codes)
    codes[alone] = -1 - np.arange(alone.sum())
    return pd.factorize(codes)[0]
