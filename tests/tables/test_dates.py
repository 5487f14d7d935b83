"""Dates whose order or century is in doubt."""

from datetime import date

import dateutil.parser
import msgspec
import pandas as pd
import pytest
from typed_cells import notes, read, table

from fitdoctor.core.errors import InputError
from fitdoctor.tables.cells import Cells, Spelling
from fitdoctor.tables.prepare import prepare
from fitdoctor.tables.read import read_table
from fitdoctor.tables.reading import Reading


def days(seconds):
    return [str(day) for day in pd.to_datetime(seconds, unit="s").date]


def test_dotted_dates_follow_the_option_or_their_column():
    doubtful = ["01.02.2024", "03.04.2024"]
    usual, told = (
        prepare(table(doubtful), "y", reading=Reading(dates=order))
        for order in (None, "month-first")
    )
    shown = prepare(table([*doubtful, "02.13.2024"]), "y")
    slashes = prepare(table(["01/02/2024", "02/13/2024"]), "y")
    firsts = [days(read(each, doubtful))[0] for each in (usual, slashes, told, shown)]
    assert firsts == ["2024-02-01", "2024-02-01", "2024-01-02", "2024-01-02"]
    assert days(read(slashes, doubtful, Reading(dates="month-first")))[0] == "2024-01-02"
    with pytest.raises(InputError, match="but --dates says month-first"):
        prepare(table([*doubtful, "13.02.2024"]), "y", reading=Reading(dates="month-first"))


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("c", [1965, 1948, 1980, 2001]),
        ("c", [1965, 1950]),
        ("c", [1998, 2003, 2024]),
        ("c", [2021, 2024, 2031]),
        ("date of birth", [date.today().year - age for age in (99, 95, 90)]),
        ("maturity", [2035, 2049, 2065]),
    ],
)
@pytest.mark.parametrize("form", ["13/02/{:02}", "13-Feb-{:02}", "Feb 13, {:02} 09:30"])
def test_two_digit_years_lie_together_and_not_far_ahead(name, years, form):
    cells = [form.format(year % 100) for year in years]
    prepared = prepare(table(cells, name), "y")
    assert days(read(prepared, cells)) == [f"{year}-02-13" for year in years]
    assert days(read(prepared, cells[:1])) == [f"{years[0]}-02-13"]


def test_numbers_that_could_all_be_dates_are_named(write):
    found = [
        notes(prepare(write(table(cells).to_csv(index=False)), "y"))
        for cells in ([45_335, 45_000, 46_000], [45_335, 31_000, 72_000])
    ]
    assert "45335 for 2024-02-13" in found[0]["serials"] and not found[1]


def test_full_years_settle_later_short_ones():
    prepared = prepare(table(pd.to_datetime(["1950-01-01", "1999-05-01"])), "y")
    assert days(read(prepared, ["13/02/65"])) == ["1965-02-13"]


@pytest.mark.parametrize("this_year", [2027, 2045])
def test_a_saved_model_reads_two_digit_years_alike_in_any_year(this_year, monkeypatch):
    short = prepare(table(["13 Feb 85", "13 Feb 99"]), "y")
    over_a_century = prepare(table(["1890-01-01", "2020-01-01"]), "y")
    monkeypatch.setattr(dateutil.parser.DEFAULTPARSER.info, "_year", this_year)
    for prepared in short, over_a_century:
        cells = ["13 Feb 85", "Feb 13, 85.", "13/02/85"]
        assert days(read(prepared, cells)) == ["1985-02-13"] * 3


def test_a_spelling_of_format_1_reads_as_it_did():
    saved = msgspec.json.decode(b'{"day_first": false}', type=Spelling)
    later = read_table(pd.DataFrame({"c": ["01.02.2024", "02/13/65", "02/13/70"]}))
    assert days(Cells(later, "c").read("date", saved)) == ["2024-02-01", "2065-02-13", "1970-02-13"]
    later = read_table(pd.DataFrame({"c": ["AA", "Aa", "001"]}))
    assert Cells(later, "c").label_codes(("1", "aa")).tolist() == [1, 1, 0]
