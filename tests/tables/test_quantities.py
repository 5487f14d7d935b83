"""Numbers with units, as people write them."""

import msgspec
import numpy as np
import pandas as pd
import pytest
from typed_cells import DAY, HOUR, ROWS, filled, notes, read, table

import fitdoctor
from fitdoctor.core.errors import InputError
from fitdoctor.tables.cells import Cells, Spelling
from fitdoctor.tables.prepare import prepare
from fitdoctor.tables.quantities import Quantity, form_of
from fitdoctor.tables.read import read_table
from fitdoctor.tables.reading import UNTOLD
from fitdoctor.tables.stream import matrices
from fitdoctor.tables.units import FAMILIES

QUANTITIES = [
    {"2h 50m": 10_200, "19h": 19 * HOUR, "45m": 2700, "1d 2h": DAY + 2 * HOUR, "2h50": 10_200},
    {"1 hour 5 mins": 3900, "2 Hours and 1 minute": 7260, "30 sec.": 30, "1.5 hrs": 5400},
    {"PT2H50M": 10_200, "PT45S": 45, "P1DT2H": DAY + 2 * HOUR},
    {"0 days 02:50:00": 10_200, "1 day, 0:00:01.5": DAY + 1.5, "26:00:00": 26 * HOUR},
    {"59:30": 3570, "1:02:03": 3723, "3:45": 225},
    {"2小时50分钟": 10_200, "45分钟": 2700},
    {"2 years": 2, "1 year": 1, "6 months": 0.5, "3y 3m": 3.25, "4 years": 4},
    {"5 min": 5, "7 mins": 7, "1 minute": 1, "12": 12},
    {"490k": 49e4, "20.2M": 20.2e6, "950": 950, "1.5B": 1.5e9, "3 million": 3e6},
    {"3 million": 3e6, "900 thousand": 9e5, "1 million and 200 thousand": 1.2e6},
    {"$3 Million": 3e6, "$900 Thousand": 9e5, "$5 hundred": 500, "$2 hundred thousand": 2e5},
    {"2 million views": 2e6, "40 thousand views": 4e4},
    {"1,5 Millionen": 1.5e6, "900 Tausend": 9e5},
    {f"{n} million": 1e6 * n for n in range(1, 30)} | {"500000": 5e5},
    {"490k": 49e4, "12k": 12e3, ".5k": 500},
    {"$1.2m": 1.2e6, "$5m": 5e6, "-$3m": -3e6, "($4m)": -4e6, "$950,000": 95e4},
    {"Rs. 5 Lakh": 5e5, "Rs.1.2 Cr": 1.2e7, "₹ 80,000": 8e4},
    {"1.2万": 12e3, "3亿": 3e8, "800": 800},
    {"1.2M views": 1.2e6, "490K views": 49e4, "1 view": 1, "800 views": 800},
    {"10,000+": 1e4, "500+": 500, "1,000,000+": 1e6, "0": 0},
    {"1,000+": 1e3, "500+": 500, "50,000+": 5e4},
    {"1.2M": 1.2e6, "950,000": 95e4},
    {"USD 1,200.50": 1200.5, "USD 7": 7},
    {"500 g": 500, "250g": 250, "1.2 kg": 1200, "75 g": 75, "2KG": 2000, "0": 0},
    {"1,5 kg": 1.5, "2,25 kg": 2.25, "500 g": 0.5},
    {"180 cm": 180, "175 cm": 175, "160cm": 160, "1.7 m": 170, "5'11\"": 180.34, "6 ft": 182.88},
    {"80 m²": 80, "65 m2": 65, "1000 sq ft": 92.90304, "1 ha": 1e4},
    {"512 MB": 512, "64 MB": 64, "2 GB": 2000},
    {"1 bedroom": 1, "2 bedrooms": 2, "3 Bedrooms": 3},
    {"3 days ago": 3, "5 days ago": 5, "2 weeks ago": 14},
    {"500G": 5e11, "1T": 1e12},
    {"5K": 5e3, "20K": 2e4, "1M": 1e6},
    {"$5K": 5e3, "$20K": 2e4},
    {f"{n}K": 1e3 * n for n in range(30, 50)},
    {"1M": 1, "3M": 3, "6M": 6, "1Y": 12},
    {"1st": 1, "2nd": 2, "3rd": 3, "11th": 11},
    {f"{n}.5": n + 0.5 for n in range(20)} | {"<0.1": 0.1, "> 100": 100, "~7": 7},
]


@pytest.mark.parametrize("meant", QUANTITIES, ids=lambda meant: next(iter(meant)))
def test_quantities_are_numbers(meant, write):
    frame = table(list(meant))
    prepared = prepare(path := write(frame.to_csv(index=False)), "y")
    np.testing.assert_allclose(read(prepared, list(meant)), list(meant.values()))
    assert (list(notes(prepared)), prepared.summary.dropped) == (["converted"], [])
    [(_, streamed)] = matrices(path, prepared.schema, UNTOLD)
    for x in (streamed, prepare(frame, "y").dataset.x):
        np.testing.assert_array_equal(x, prepared.dataset.x)


def test_a_typographic_minus_keeps_its_unit():
    prepared = prepare(table(filled("−{}.5°C", "{}°C")), "y")
    np.testing.assert_array_equal(read(prepared, ["−4.5°C", "7°C"]), [-4.5, 7])


def test_quarters_weeks_and_months_are_their_first_days():
    meant = {"2024Q1": "2024-01-01", "Q3 2023": "2023-07-01", "2022-q4": "2022-10-01"}
    meant |= {"2021-W01": "2021-01-04", "2020W53": "2020-12-28", "02/2024": "2024-02-01"}
    meant |= {"2019H2": "2019-07-01"}
    prepared = prepare(table(list(meant)), "y", time="c")
    np.testing.assert_array_equal(read(prepared, list(meant)), read(prepared, list(meant.values())))


def test_later_rows_may_have_other_units_of_the_same_kind():
    prepared = prepare(table(["500 g", "250 g", "1 kg"]), "y")
    assert notes(prepared) == {"converted": "'1 kg' was read as 1,000 g"}
    np.testing.assert_allclose(read(prepared, ["1 lb", "40", "?"]), [453.59237, 40, np.nan])
    with pytest.raises(InputError, match="row 1: '3 km' is not a number"):
        read(prepared, ["1 g", "3 km"])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_listed_unit_can_be_read(family):
    for unit in FAMILIES[family]:
        assert Quantity(family, unit).factors(form_of(f"0 {unit}")) == (1,), unit


@pytest.mark.parametrize(
    ("word", "size"),
    [
        (" million", 1e6),
        (" Thousand", 1e3),
        ("bn", 1e9),
        (" lakhs", 1e5),
        (" Cr", 1e7),
        ("万", 1e4),
    ],
)
def test_one_multiple_throughout_is_read_in_full(word, size):
    prepared = prepare(table(filled("{}" + word)), "y")
    found = read(prepared, [f"3{word}", "3000000", "2 billion", "490k"])
    np.testing.assert_allclose(found, [3 * size, 3e6, 2e9, 49e4])


@pytest.mark.parametrize(
    ("unit", "other", "meant"),
    [
        ("kg", "500 g", 0.5),
        ("g", "1.2 KG", 1200),
        ("m", "2 km", 2000),
        ("W", "1.5 kW", 1500),
        ("days", "2 weeks", 14),
        ("years", "6m", 0.5),
        ("hours", "1h 30m", 1.5),
        ("MB", "2 GB", 2000),
    ],
)
def test_one_unit_throughout_allows_its_kind_later(unit, other, meant):
    prepared = prepare(table(filled("{} " + unit)), "y")
    assert notes(prepared) == {}
    found = read(prepared, [f"3 {unit}", "4", other, "?"])
    np.testing.assert_allclose(found, [3, 4, meant, np.nan])
    np.testing.assert_array_equal(read(prepared, [f"3 {unit}", "?"]), [3, np.nan])
    for wrong in ("3 psi", "1:30"):
        with pytest.raises(InputError, match="is not a number"):
            read(prepared, [wrong])


def test_a_model_that_was_saved_with_a_unit_alone_reads_as_it_did():
    saved = msgspec.json.decode(b'{"unit": "million"}', type=Spelling)
    cells = Cells(read_table(pd.DataFrame({"c": ["3 million", "4"]})), "c")
    np.testing.assert_array_equal(cells.read("number", saved), [3, 4])


def test_a_rare_unit_is_converted_and_a_missing_one_is_not_guessed():
    rare = prepare(table([f"{n} kg" for n in range(1, 59)] + ["500 g", "7"]), "y")
    np.testing.assert_array_equal(read(rare, ["500 g", "7"]), [0.5, 7])
    prepared = prepare(table(["7", "8", "9", *filled("{} kg", "{} kg", "{}00 g") * 2]), "y")
    np.testing.assert_array_equal(read(prepared, ["500 g", "7"]), [0.5, np.nan])
    assert "3 cells such as '7', '8', '9'" in notes(prepared)["unread"]


def test_a_target_is_a_quantity_unless_it_has_few_values():
    prepared = prepare(table(filled("{}h {}m")), "c")
    assert (prepared.target.task, prepared.dataset.y[0]) == ("regression", 3 * HOUR + 660)
    assert "seconds" in notes(prepared)["converted"]
    for classes in (("1 kg", "2 kg", "500 g"), ("<=50K", ">50K"), ("1", "2", "3+"), ("3G", "4G")):
        assert prepare(table(classes), "c").target.classes == classes


@pytest.mark.parametrize(
    "cells",
    [
        filled("{}-{}"),
        filled("${}k - ${}k"),
        filled("{} to {} years"),
        filled("{} kg", "{} km"),
        filled("{} °C", "{} °F"),
        filled("{} cups", "{} tbsp", "{} 1/2 cups"),
        filled("{} gal", "{} L"),
        filled("{}", "{}", "{}*"),
        filled("{}x{} cm"),
        filled("{} g", "{} kg", "{}"),
        filled("${}", "€{}"),
        filled("{}%", "0.{}"),
        [*filled("{}"), *(f"ask {word}" for word in "abcdefghijklmnopqrst")],
        [f"{n}-{n + 5} kg" for n in range(ROWS)],
    ],
    ids=lambda cells: cells[0],
)
def test_a_quantity_that_cannot_be_read_is_named(cells):
    prepared = prepare(table(cells), "y")
    assert "unread" in notes(prepared)
    assert not any("an id" in dropped.reason for dropped in prepared.summary.dropped)


def test_a_study_learns_from_quantities_and_names_the_columns():
    minutes = np.random.default_rng(0).integers(65, 1500, 200)
    trips = pd.DataFrame(
        {
            "trip": [f"{each // 60}h {each % 60}m" for each in minutes],
            "ages": np.resize(filled("{}-{}"), 200),
            "line": np.resize(["Elm", "elm", "Oak"], 200),
            "fare": 5.0 * minutes,
        }
    )
    report = fitdoctor.fit(trips, "fare", effort="quick", threads=1)
    named = {each.code: each.evidence.get("columns") for each in report.evidence.findings}
    codes = ("converted-units", "unread-quantity", "similar-labels")
    assert [named[code] for code in codes] == [["trip"], ["ages"], ["line"]]
    assert report.model.predict(trips[:1].assign(trip="10 hours")) == pytest.approx(3000, rel=0.1)
