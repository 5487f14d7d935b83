"""Labels that look like numbers, or are nearly alike."""

import numpy as np
import pytest
from typed_cells import filled, notes, read, table

from fitdoctor.core.errors import InputError
from fitdoctor.tables import delimited
from fitdoctor.tables.prepare import prepare


@pytest.mark.parametrize(
    "cells",
    [
        filled("{}A", "{}B", "{}C", "{}M"),
        filled("store {}"),
        filled("rs{}{}"),
        filled("P{}"),
        filled("555-01{1}"),
        filled("{} Mill Lane", "{} High Street"),
        filled("20{1}P1", "20{1}Z2"),
        filled("1.{}.{}0.1"),
        ["12", "12b", "13", "13b"],
        ["<=50K", ">50K"],
        ["<1 year", "1 year", "2 years", "10+ years"],
        ["2:1", "16:9", "4:3"],
        ["2G", "3G", "3.5G", "4G", "5G"],
        ["4K", "8K"],
        ["1M", "3M", "6M", "12M"],
        ["1B", "2B", "3B"],
        ["4K"] * 30 + ["2K"] * 28 + ["1080p", "HD"],
    ],
    ids=lambda cells: cells[0],
)
def test_codes_stay_labels_without_a_word(cells):
    prepared = prepare(table(cells), "y")
    assert len(prepared.schema.fields[0].labels) == len(set(cells))
    assert notes(prepared) == {}


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa"],
        ["AA"] * 58 + ["Aa", "aa"],
        ["YY", "Yy", "yy"],
        ["AABB", "AaBb", "aabb", "Aabb"],
        ["A/A", "A/a", "a/a"],
        ["A", "a", "B", "b"],
        ["mW", "MW", "kW"],
        ["CO", "Co", "Fe"],
        ["3.1", "3.10"],
        ["3.8", "3.9", "3.10", "3.11"],
        ["1.1"] * 30 + ["1.10"] * 30,
        ["01", "001"],
        ["1", "01", "2"],
        ["7", "007", "x"],
        ["1", "1,000", "many", "few"],
    ],
    ids=lambda labels: " ".join(dict.fromkeys(labels)),
)
def test_distinct_values_stay_distinct(labels, write, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 300)
    monkeypatch.setattr(delimited, "COLUMN_SIZE", 0)
    frame, distinct = table(labels), sorted(set(labels))
    for source in (frame, write(frame.to_csv(index=False))):
        prepared = prepare(source, "y")
        assert sorted(read(prepared, [f" {label}" for label in distinct])) == [
            *range(len(distinct))
        ]
        assert "one label" not in str(notes(prepared))
        classes = prepare(source, "c")
        assert classes.target.classes == tuple(distinct)
        assert [distinct[int(code)] for code in classes.labelled(source).y] == frame.c.tolist()


@pytest.mark.parametrize(
    ("spellings", "labels"),
    [
        (["Red", "red ", "RED", "blue"], 2),
        (["Y", "y", "N", "n"], 2),
        (["M", "m", "F", "f"], 2),
        (["No", "NO", "no", "Maybe", "Yes"], 3),
        (["NY", "ny", "CA", "ca"], 2),
        (["McDonald", "MCDONALD", "mcdonald", "Smith"], 2),
        (["A"] * 29 + ["a"] + ["B"] * 30, 2),
        ([">50K", ">50K.", "<=50K", "<=50K."], 2),
        (["1", "1.0", "x", "z"], 3),
    ],
)
def test_plain_spellings_of_one_label_are_merged_and_reported(spellings, labels):
    prepared = prepare(table(spellings), "y")
    assert len(prepared.schema.fields[0].labels) == labels
    assert repr(spellings[0]) in notes(prepared)["spellings"]
    assert len(prepare(table(spellings), "c").target.classes) == labels


@pytest.mark.parametrize(
    "cells",
    [
        ["3.1", "3.10", "4.5", "4.50", "2.25"],
        ["1.10", "1.20", "2.00"],
        [*map(str, range(1, 13)), *(f"{month:02}" for month in range(1, 13))],
        [*map(str, range(1, 60)), "012"],
    ],
)
def test_zeros_that_are_only_formatting_leave_numbers(cells, write):
    prepared = prepare(write(table(cells).to_csv(index=False)), "y")
    np.testing.assert_array_equal(read(prepared, cells), list(map(float, cells)))


def test_labels_that_lost_their_zeros_match_or_are_refused():
    versions = prepare(table(["3.9", "3.10"]), "y")
    np.testing.assert_array_equal(read(versions, [3.1, 3.9]), read(versions, ["3.10", "3.9"]))
    with pytest.raises(InputError, match=r"any of the labels '001', '01'.*as text"):
        read(prepare(table(["01", "001"]), "y"), [1])


def test_accents_stay_on_their_letters(write):
    text = table(["Zürich", "Zu\u0308rich", "Rome"]).to_csv(index=False)
    assert set(prepare(write(text), "y", keep_frame=True).frame.c) == {"Zürich", "Rome"}
