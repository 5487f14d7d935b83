"""The options that settle an ambiguous file, and the limits of size."""

from unittest.mock import create_autospec

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fitdoctor.core.errors import InputError
from fitdoctor.tables import convert, delimited, encodings, infer, limits, parallel, parquet
from fitdoctor.tables.prepare import prepare
from fitdoctor.tables.read import open_table, read_table
from fitdoctor.tables.reading import UNTOLD, Reading
from fitdoctor.tables.stream import matrices


def column(values, name="c"):
    return pd.DataFrame({name: np.resize(values, 12), "y": range(100, 112)})


def as_text(frame, sep=";"):
    return frame.to_csv(index=False, sep=sep)


def streamed(path, schema, reading=UNTOLD):
    return np.concatenate([x for _, x in matrices(path, schema, reading)])


@pytest.mark.parametrize(
    ("written", "option", "value", "meant"),
    [
        (["01/02/2024", "03/04/2024"], "dates", "day-first", ["2024-02-01", "2024-04-03"]),
        (["01/02/2024", "03/04/2024"], "dates", "month-first", ["2024-01-02", "2024-03-04"]),
        (["1.234", "5", "6"], "decimal", "point", [1.234, 5, 6]),
        (["1.234", "5", "6"], "decimal", "comma", [1234, 5, 6]),
        (["1,234", "5", "6"], "decimal", "point", [1234, 5, 6]),
        (["1,234", "5", "6"], "decimal", "comma", [1.234, 5, 6]),
    ],
)
def test_the_named_option_settles_it_and_travels(written, option, value, meant, write):
    path, reading = write(as_text(column(written))), Reading(**{option: value})
    with pytest.raises(InputError, match=f"line 2: .*--{option} {value}"):
        prepare(path, "y")
    settled, clean = prepare(path, "y", reading=reading), prepare(column(meant), "y")
    for x in (
        settled.dataset.x,
        streamed(path, settled.schema),
        streamed(path, clean.schema, reading),
    ):
        np.testing.assert_array_equal(x, clean.dataset.x)


def test_a_later_file_keeps_its_own_decimal_mark(write):
    fitted = prepare(column(["1,234", "5"]), "y", reading=Reading(decimal="comma"))
    assert streamed(write("c,y\n1.234,1\n"), fitted.schema) == fitted.dataset.x[0]


def test_an_option_overrules_the_model_but_not_the_column():
    schema = prepare(column(["01/02/2024", "13/02/2024"]), "y").schema
    american = Reading(dates="month-first")
    later = streamed(column(["02/01/2024", "02/13/2024"]), schema, american)
    np.testing.assert_array_equal(later, schema.matrix(column(["2024-02-01", "2024-02-13"])))
    with pytest.raises(InputError, match="have the day first, but --dates says month-first"):
        streamed(column(["01/02/2024", "13/02/2024"]), schema, american)
    with pytest.raises(InputError, match="but --decimal says"):
        prepare(column(["1,234", "0,5"]), "y", reading=Reading(decimal="point"))


@pytest.mark.parametrize(
    ("doubtful", "telling", "meant"),
    [("01/02/2024", "02/13/2024", ["2024-01-02", "2024-02-13"]), ("1,234", "0,5", [1.234, 0.5])],
)
def test_the_last_row_of_a_long_file_settles_the_first(
    doubtful, telling, meant, write, monkeypatch
):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 1)
    clean = prepare(column(meant), "y")
    x = streamed(write("c;y\n" + f"{doubtful};1\n" * 3000 + f"{telling};1\n"), clean.schema)
    np.testing.assert_array_equal(x[[0, -1]], clean.dataset.x[:2])


def test_date_serials(write):
    dates = ["2024-02-13 12:00", "2024-03-01", "2023-03-15", *["2023-03-15"] * 9]
    serials = ["45335.5", "45352", *["45000"] * 10]
    clean = prepare(column(dates), "y")
    for table in (column(serials, "Order date"), column([dates[0], *serials[1:]])):
        np.testing.assert_array_equal(
            prepare(write(as_text(table)), "y").dataset.x, clean.dataset.x
        )
    later = column(list(map(float, serials)))
    np.testing.assert_array_equal(clean.schema.matrix(later), clean.dataset.x)
    for name in ("salary", "paid_to_date"):
        assert prepare(write(as_text(column(serials, name))), "y").summary.types[0].type == "number"
    with pytest.raises(InputError, match="'2024' is not a date"):
        clean.schema.matrix(column([2024]))


def test_twelve_hour_times():
    clean = prepare(column(["2024-02-13 00:05", "2024-03-01 13:00:09"]), "y")
    american = prepare(column(["2/13/2024 12:05 AM", "3/1/2024 1:00:09 pm"]), "y")
    np.testing.assert_array_equal(american.dataset.x, clean.dataset.x)


def test_a_sheet_by_name(homes, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        homes.drop(columns="price").to_excel(book, sheet_name="Raw", index=False)
        homes[:12].to_excel(book, sheet_name="Sold", index=False)
    with pytest.raises(InputError, match=r"no column 'price'.*sheet 'Sold'.*--sheet"):
        prepare(path, "price")
    summary = prepare(path, "price", reading=Reading(sheet=" sold")).summary
    assert (summary.rows, summary.dropped) == (12, [])
    with pytest.raises(InputError, match="Its sheets are 'Raw', 'Sold'"):
        read_table(path, Reading(sheet="Sheet1"))


def test_encodings(write, monkeypatch):
    path = write("город,y\nОмск,1\n".encode("cp1251"))  # noqa: RUF001
    assert read_table(path, Reading(encoding="cp1251")).verbatim("город").tolist() == ["Омск"]
    with pytest.raises(InputError, match=r"not utf-8 text.*--encoding"):
        read_table(path, Reading(encoding="utf-8"))
    late = "city,y\n" + "Rome,1\n" * 99 + "Zürich,2\n"
    assert read_table(write(late.encode("cp1252"))).verbatim("city").iloc[-1] == "Zürich"
    monkeypatch.setattr(encodings, "_SAMPLE_SIZE", 100)
    for text in (late, "city,y\n" + "ü" * 99 + ",1\nZürich,2\n"):  # the second is cut in a letter
        assert read_table(write(text)).verbatim("city").iloc[-1] == "Zürich"
    with pytest.raises(InputError, match="--encoding"):
        read_table(write(late.encode("cp1252")))


@pytest.mark.parametrize("option", ["dates", "decimal", "encoding"])
def test_a_wrong_option_is_named(option):
    with pytest.raises(InputError, match=f"--{option}.*'hex'"):
        Reading(**{option: "hex"})


def test_labels_that_look_like_numbers_keep_their_spelling(write):
    schema = prepare(column(["1.1", "1.10", "NA", "x", "z"]), "y").schema
    assert streamed(write("c,y\n1.10,1\nNA,1\n1.1,1\n"), schema)[:, 0].tolist() == [1, 2, 0]
    declared = prepare(column([1.5, 2.5]).astype({"c": "category"}), "y").schema
    assert streamed(write("c,y\n2.50,1\n"), declared).tolist() == [[1]]


def test_parquet_in_pieces(homes, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 1)
    monkeypatch.setattr(parquet, "_FEWEST_ROWS", 7)
    frame = homes.assign(
        grade=pd.Categorical(np.resize(["1", "2", "3"], 30)),
        big=pd.array([None, *[2**60 + 1] * 29], "Int64"),
        city=homes.city.mask(homes.index == 4),
    )
    frame.to_parquet(path := tmp_path / "homes.parquet")
    clean, saved = prepare(frame, "price"), prepare(path, "price")
    assert saved.schema == clean.schema
    np.testing.assert_array_equal(streamed(path, clean.schema), clean.dataset.x)
    assert read_table(path).verbatim("big")[1] == 2**60 + 1


def test_limits_are_met_before_the_rows_are_converted(homes, write, monkeypatch):
    monkeypatch.setattr(infer, "MAX_LEVELS", 2)
    with pytest.raises(InputError, match=r"'city' has 3 categories.*--ignore"):
        prepare(homes, "price")
    monkeypatch.delattr(convert, "plain_numbers")
    monkeypatch.setattr(limits, "MAX_CELLS", 100)
    for source in (homes, write(as_text(homes)), write(homes.to_parquet(), "homes.parquet")):
        with pytest.raises(InputError, match="the limit is 100 cells"):
            prepare(source, "price")
    with pytest.raises(InputError, match="100,001 columns"):
        read_table(write("a," * 100_000 + "y\n"))


@pytest.mark.parametrize("cores", [1, 4])
def test_parquet_uses_threads_by_the_rule_for_csv(cores, homes, tmp_path, monkeypatch):
    homes.to_parquet(path := tmp_path / "homes.parquet")
    monkeypatch.setattr(parallel, "cores", lambda: cores)
    monkeypatch.setattr(pa, "cpu_count", lambda: 64)
    spies = []
    for method in "read", "iter_batches":
        spies.append(create_autospec(real := getattr(pq.ParquetFile, method), side_effect=real))
        monkeypatch.setattr(pq.ParquetFile, method, spies[-1])
    source = open_table(path)
    assert len(source.whole()) == sum(map(len, source.blocks())) == len(homes)
    assert [spy.call_args.kwargs["use_threads"] for spy in spies] == [cores == 4] * 2
