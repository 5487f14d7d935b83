"""Any file gives a result or a clear error, and neither depends on where its blocks end."""

import gzip
import io
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fitdoctor.core.errors import InputError
from fitdoctor.tables import delimited, layout
from fitdoctor.tables.prepare import prepare
from fitdoctor.tables.read import read_table
from fitdoctor.tables.reading import UNTOLD
from fitdoctor.tables.stream import matrices

CELLS = [
    ["1", "22", "-3", "", "NA", " 4 "],
    ["0.5", "1.234", "1e3", "nan", "?", "inf"],
    ["0,5", "1,234", "7"],
    ["1,234.5", "1,234", "$5"],
    ["00123", "12345", "99999"],
    ["01/02/2024", "13/02/2024", "2024-03-04", "45000", ""],
    ["red", " Red", "NA", "Zürich", 'say "hi"', "two\nlines", "a;b,c", "1.50"],
    ["Total", "---", "# note", "", "9007199254740993"],
]


@contextmanager
def saved(content):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "table.csv").write_bytes(content)
        yield path


@contextmanager
def blocks_of(size):
    """Titles in these files are one line long, so fewer rows need to wait for the next block."""
    with (
        patch.multiple(delimited, BLOCK_SIZE=size, COLUMN_SIZE=0),
        patch.object(layout, "WAITING_ROWS", 2),
        patch("fitdoctor.tables.convert._PROBE_CELLS", 1),
    ):
        yield


def outcome(read):
    try:
        return read()
    except InputError:
        return None


@st.composite
def files(draw):
    """Columns that can change their kind part of the way down, with layout among the rows."""
    random, rows = np.random.default_rng(draw(st.integers(0, 10**6))), 30

    def cells(count):
        kind = draw(st.sampled_from(CELLS))
        return random.choice(kind[: draw(st.integers(2, len(kind)))], count).tolist()

    turns = draw(st.lists(st.sampled_from([rows, rows, 20, rows - 1]), min_size=1, max_size=3))
    frame = pd.DataFrame({f"c{n}": cells(t) + cells(rows - t) for n, t in enumerate(turns)})
    frame = frame.assign(k=random.choice(["p", "q"], rows), y=random.integers(100, 999, rows))
    sep, end = draw(st.sampled_from(",;\t")), draw(st.sampled_from(["\n", "\r\n"]))
    header = sep.join(frame) + end
    between = ["", end, sep * len(turns) + sep + end, header, f"Part two{end}{header}"]
    closing = ["", end * 3, f"Total{sep * len(turns)}{sep}9{end}"]
    cut = draw(st.integers(1, rows - 1))
    first, second = (
        part.to_csv(sep=sep, lineterminator=end, index=False, header=False)
        for part in (frame[:cut], frame[cut:])
    )
    parts = header, first, draw(st.sampled_from(between)), second, draw(st.sampled_from(closing))
    return "".join(parts).encode()


@given(files(), st.integers(60, 300))
def test_blocks_change_nothing(content, size):
    with saved(content) as path:
        whole = outcome(lambda: prepare(path, "y"))
        with blocks_of(size):
            pieced = outcome(lambda: prepare(path, "y"))
            if whole is None:
                assert pieced is None
                return
            assert (pieced.schema, pieced.summary) == (whole.schema, whole.summary)
            np.testing.assert_array_equal(pieced.lines, whole.lines)
            np.testing.assert_array_equal(pieced.dataset.x, whole.dataset.x)
            try:
                streamed = [x for _, x in matrices(path, whole.schema, UNTOLD)]
            except InputError as error:
                assert "decimal points in one part" in str(error)
                return
        np.testing.assert_array_equal(np.concatenate(streamed), whole.schema.matrix(path))


@given(
    st.lists(st.tuples(st.integers(), st.text('ab ,;"\né').map(str.strip)), min_size=1),
    st.integers(8, 50),
)
def test_any_written_cells_come_back(rows, size):
    text = pd.DataFrame(rows, columns=["n", "text"]).to_csv(index=False)
    with saved(text.encode()) as path, blocks_of(size):
        table = read_table(path, text=["n", "text"])
    assert list(zip(map(int, table.verbatim("n")), table.verbatim("text"), strict=True)) == rows


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.booleans())
def test_any_float_comes_back_exactly(numbers, comma):
    frame = pd.DataFrame({"a": 0.5, "b": numbers})
    text = frame.to_csv(index=False, sep=";", decimal=".,"[comma])
    schema = prepare(pd.DataFrame({"b": np.sin(range(12)), "y": np.cos(range(12))}), "y").schema
    with saved(text.encode()) as path:
        np.testing.assert_array_equal(schema.matrix(path), schema.matrix(frame))


def read_or_refused(content):
    with saved(content) as path:
        try:
            prepared = prepare(path, "y")
        except InputError as error:
            assert len(str(error)) > 20
        else:
            assert len(prepared.dataset.x) == len(prepared.lines) == prepared.summary.rows_used
            assert not np.isinf(prepared.dataset.x).any()


@settings(max_examples=150)
@given(st.binary() | st.text('y1.,;"\n\r\t -#é\0').map(str.encode))
def test_any_bytes(content):
    read_or_refused(content)


@pytest.mark.parametrize("form", ["csv", "gzip", "parquet", "excel"])
def test_any_damage(form, homes):
    frame, buffer = homes.rename(columns={"price": "y"}), io.BytesIO()
    getattr(frame, f"to_{form}", frame.to_csv)(buffer, index=False)
    content = gzip.compress(buffer.getvalue(), mtime=0) if form == "gzip" else buffer.getvalue()
    random = np.random.default_rng(0)
    for place in random.integers(len(content), size=40):
        added = random.bytes(random.integers(3))
        read_or_refused(content[:place] + added + content[place + random.integers(3) :])
