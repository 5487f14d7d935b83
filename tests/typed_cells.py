"""Small tables around one column of typed cells."""

import msgspec
import numpy as np
import pandas as pd

from fitdoctor.tables.cells import Cells
from fitdoctor.tables.read import read_table
from fitdoctor.tables.reading import UNTOLD
from fitdoctor.tables.schema import Schema

ROWS = 60
HOUR, DAY = 3600, 86_400


def table(cells, name="c"):
    other = np.sin(np.arange(ROWS)).round(3)
    return pd.DataFrame({name: np.resize(cells, ROWS), "other": other, "y": 100 + other})


def read(prepared, cells, reading=UNTOLD):
    """As the first input's values, after the schema has been saved and opened."""
    schema = msgspec.json.decode(msgspec.json.encode(prepared.schema), type=Schema)
    return schema.fields[0].read(Cells(read_table(pd.DataFrame({"c": cells}), reading), "c"))


def notes(prepared):
    return {note.kind: note.text for note in prepared.summary.notes}


def filled(*forms):
    return [forms[n % len(forms)].format(n + 3, 2 * n + 11) for n in range(30)]
