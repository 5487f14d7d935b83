"""Both forms against `Model.predict`, fed as docs/export.md says."""

import io
import json
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import blobs, mixed

import fitdoctor
from fitdoctor import InputError, Model, Recipe, cli
from fitdoctor.backends.mlp.encoding import NO_INPUTS, learn_encoder
from fitdoctor.backends.mlp.ensemble import Ensemble, Member
from fitdoctor.backends.mlp.network import Network
from fitdoctor.core.recipe import Activation
from fitdoctor.export import onnx_labels, to_onnx, to_torch
from fitdoctor.tables.prepare import prepare

FORMAT_1 = Path(__file__).parents[1] / "store" / "format-1"


def feed(session, rows):
    return {
        column.name: pd.to_numeric(rows[column.name]).to_numpy(float)
        if column.type == "tensor(double)"
        else rows[column.name].astype("string").fillna("").to_numpy(object)
        for column in session.get_inputs()
    }


def as_onnx(model, folder):
    path = to_onnx(model, folder)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    return lambda rows: session.run(None, feed(session, rows))


def torch_module(model, folder):
    return runpy.run_path(str(to_torch(model, folder) / "model.py"))["load"]()


def as_torch(model, folder):
    module = torch_module(model, folder)
    if module.classes:
        return lambda rows: (module.predict(rows), module.predict_proba(rows))
    return lambda rows: (module.predict(rows),)


@pytest.fixture(params=[as_onnx, as_torch], ids=["onnx", "torch"])
def export(request, tmp_path):
    return lambda model: request.param(model, tmp_path)


def random_model(table, target="y"):
    """Every kind of network, with weights so large that any slip in any input shows."""
    prepared, rng = prepare(table, target), np.random.default_rng(0)
    data, networks = prepared.dataset, []
    for number, activation in enumerate(get_args(Activation)):
        rows = np.arange(len(data))[number:]
        encoder = learn_encoder(data, rows, ("standard", "robust")[number % 2], 2 * number)
        widths = [encoder.width, *[9] * (number % 3 + 1), data.outputs]
        layers = [
            (rng.standard_normal(shape, np.float32), rng.standard_normal(shape[1], np.float32))
            for shape in pairwise(widths)
        ]
        networks.append(Network(encoder, layers, activation, number in (1, 2), 0.5, 0.7))
    members = [Member(Recipe(), networks[:3], 0.6, 4.0, (-3, 4)), Member(None, networks[3:], 0.4)]
    blend = Ensemble(members, 0.5 if data.classes else 1.0)
    return Model(prepared.schema, prepared.target, blend, blend, "rmse")


def assert_same(exported, model, rows):
    predictions, *probabilities = exported(rows)
    if probabilities:
        np.testing.assert_allclose(probabilities[0], model.predict_proba(rows), rtol=0, atol=1e-4)
        assert predictions.tolist() == model.predict(rows).tolist()
    else:
        np.testing.assert_allclose(predictions, model.predict(rows), rtol=0, atol=1e-4)


def one_column(values, repeats=4):
    column = list(values) * repeats
    return pd.DataFrame({"x": column, "y": np.sin(np.arange(len(column)))})


def as_text(table):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)), dtype=str, keep_default_na=False)


@pytest.mark.parametrize(
    "labels", [None, ["low", "mid", "高"], [3, 4, 5], [True, False], [0.5, 1.5]], ids=str
)
def test_every_kind_of_column_network_and_target(export, labels):
    table = mixed()
    if labels:
        table["price"] = np.resize(labels, len(table))
    model = random_model(table, "price")
    rows = mixed(60, seed=1).astype({"garden": "boolean"}).iloc[::-1, ::-1]
    for place, name in enumerate(["area", "country", "zip", "garden", "sold"]):
        rows.loc[place::9, name] = None
    rows.loc[20, "country"], rows.loc[[21, 22, 23], "area"] = "unseen", [np.inf, 1e300, -1e9]
    exported = export(model)
    for form in (rows, as_text(rows), rows[:1]):
        assert_same(exported, model, form)
    assert len(exported(rows[:0])[0]) == 0


def test_large_values_keep_their_small_differences(export):
    table = one_column(1_700_000_000 + np.arange(30) / 100)
    model = random_model(table)
    assert_same(export(model), model, table)


SPELLINGS = [
    ["New York", " new  YORK. ", "NEW\u00a0YORK", "NewYork", "new york city"],
    ["01234", "1234", "+1234.0", "1234,00", "12340", "-1234", "\uff11234"],
    ["0", "00", "0.0", "-0"],
    ["Straße", "STRASSE", "Strase"],
    ["café", "CAFÉ", "cafe\u0301", "cafe"],
    ["\uff08甲\uff09", "(甲)", "甲"],
    ["typex\u2161", "TYPEXII", "100㎡", "100m2", "25℃", "25°C"],
    ["a.b", "axb", "a|b", "[a-z]*", "\\d+", "(", "^$", "&&", "5+", "5", "1.5", "1,5", "😀"],
    [".", "..", "-", "NA", "na", "None", "?", "", "n/a"],
]


@pytest.fixture(scope="module", params=[as_onnx, as_torch], ids=["onnx", "torch"])
def labelled(request, tmp_path_factory):
    seen = [row[0] for row in SPELLINGS] + SPELLINGS[-2][2:] + ["100㎡", "25℃", "..", "NA", "s"]
    table = one_column(seen)
    table.loc[0, "x"] = "seen once"
    table.loc[1:3, "x"] = None
    model = random_model(table)
    return request.param(model, tmp_path_factory.mktemp("labels")), model


def test_labels_match_in_every_spelling(labelled):
    texts = [text for row in SPELLINGS for text in row]
    assert_same(*labelled, one_column([*texts, "seen once"], 1))


@given(st.lists(st.text("01-+5., sS\u017f\t(\uff08naNA", max_size=4), min_size=20, max_size=20))
def test_any_text_gets_the_same_label(labelled, texts):
    assert_same(*labelled, one_column(texts, 1))


@pytest.mark.parametrize("missing", [0, 5])
def test_many_levels(export, missing, capfd):
    shops = [f"some_shop_in_town_{number}" for number in range(500)]
    table = one_column(shops + shops[:300] * 2 + [None] * missing, 1)
    model = random_model(table)
    assert_same(export(model), model, one_column([*shops, None, "unseen"], 1))
    assert not capfd.readouterr().err  # where RE2 says that it ran out of memory


def test_a_category_that_no_network_reads(export):
    model = random_model(one_column(["a", "b"], 10))
    constant = Network(NO_INPUTS, [(np.ones((1, 1), np.float32), np.ones(1, np.float32))])
    model = replace(model, blend=Ensemble([Member(None, [constant])]))
    assert_same(export(model), model, one_column(["a", "c", None], 1))


def test_too_many_levels_for_onnx_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_labels, "MAX_LABELS", 2)
    with pytest.raises(InputError, match="Column 'x' needs 3 categories"):
        to_onnx(random_model(one_column("abc", 10)), tmp_path)
    assert not list(tmp_path.iterdir())


def test_booleans_in_other_words(export):
    model = random_model(one_column(["yes", "no"], 10))
    assert_same(export(model), model, one_column(["True", "F", "1", "0.0", "Y", "maybe", ""], 1))


@pytest.fixture(scope="module")
def dated():
    seconds = np.random.default_rng(0).integers(-3e9, 5e9, 400)
    table = one_column(pd.to_datetime(seconds, unit="s"), 1)
    return random_model(table), table


def test_dates(export, dated):
    model, table = dated
    exported = export(model)
    texts = ["2024-02-29", "2100-03-01", "2000-12-31T23:59:59.75Z", "1969-12-31 9:30", "2024-02"]
    texts += ["2025-01-01 00:30+05:30", "2023-12-31T23:30:00-02", "09:30", " 2024-02-13 ", "?", ""]
    zoned = table.assign(x=table.x.dt.tz_localize("UTC").dt.tz_convert("-08:00"))
    for rows in (table, zoned, one_column(texts, 1)):
        assert_same(exported, model, rows)


def test_a_doubtful_date_is_refused_with_its_column(export, dated):
    exported = export(dated[0])
    for text in ("01/02/2024", "2023-02-29", "2024-13-01", "1700000000", "soon"):
        with pytest.raises(Exception, match="Column 'x'"):
            exported(one_column(["2024-02-13", text], 1))


@pytest.mark.parametrize(
    ("fitted", "fresh"),
    [
        ([f"{n}.234,5" for n in range(1, 13)], ["1.234", "-2,5", "?", "1 234,5", "1,5e2"]),
        ([f"${n},234.5" for n in range(1, 13)], ["$1,234", "($12)", "7", "n/a"]),
        ([f"{n}.5 kg" for n in range(12)] + ["lost"], ["3 kg", "4.5kg", "lost", "-"]),
        ([f"{n}/02/2024" for n in range(1, 25)], ["01/03/2024", "2024-03-01", "1/3/2024 9:30"]),
        ([f"02/{n}/2024" for n in range(1, 25)], ["02/03/2024", "2024/2/3"]),
        ([f"{n:02}.02.2024" for n in range(1, 12)], ["03.02.2024"]),
    ],
)
def test_torch_reads_text_as_it_was_written_in_fitting(fitted, fresh, tmp_path):
    model = random_model(one_column(fitted))
    assert_same(as_torch(model, tmp_path), model, one_column(fresh, 1))


def test_labels_that_differ_only_in_case_or_zeros(export):
    model = random_model(one_column(["AA", "Aa", "aa", "01", "001", "Öö", "öö", "red"]))
    fresh = ["AA", " Aa ", "aa", "aA", "\uff21a", "01", "001", "1", "O\u0308ö", "öö", "RED"]
    assert_same(export(model), model, pd.DataFrame({"x": fresh}))


@pytest.mark.parametrize(
    ("fitted", "fresh"),
    [
        (["2h 50m", "19h", "1:02:03"], ["3H 5M", "45 min", "0:00:09", "60", "?"]),
        (["$1.2M", "$490k", "$5"], ["$ .5M", "€7K", "3 million", "1250000"]),
        (["10,000+", "500+"], ["2,500+"]),
        (["3 million", "4.5 million"], ["900 thousand", "-2 million", "3000000"]),
        (["3 kg", "4.5 kg"], ["500 g", "-2 kg", "+1 kg", "4"]),
        (["1,5 kg", "500 g"], ["2,25 kg", "1.000 g", "3 lb"]),
        (["80 m²", "1 ha"], ["65 m2", "2 acres"]),
    ],
)
def test_torch_reads_quantities_or_refuses_them(fitted, fresh, tmp_path):
    model = random_model(one_column(fitted, 6))
    exported = as_torch(model, tmp_path)
    assert_same(exported, model, pd.DataFrame({"x": fitted + fresh}))
    with pytest.raises(ValueError, match="Column 'x': cannot read '1 w 2 d'"):
        exported(pd.DataFrame({"x": ["1 w 2 d"]}))


def test_onnx_takes_a_quantity_in_the_unit_that_it_names(tmp_path):
    model = random_model(one_column(["500 g", "250 g", "1 kg"]))
    facts = {each.key: each.value for each in onnx.load(to_onnx(model, tmp_path)).metadata_props}
    assert json.loads(facts["units"]) == {"x": "g"}
    [found] = as_onnx(model, tmp_path)(pd.DataFrame({"x": [750]}))
    np.testing.assert_allclose(found, model.predict(pd.DataFrame({"x": ["0.75 kg"]})), atol=1e-4)


def test_torch_reads_dotted_dates_in_the_order_of_fitting(tmp_path):
    model = random_model(one_column(["01.02.2024", "02.13.2024", "07.04.2023"]))
    assert_same(as_torch(model, tmp_path), model, pd.DataFrame({"x": ["03.04.2024"]}))


def test_torch_does_not_guess_at_a_decimal_mark(tmp_path):
    model = random_model(one_column([f"{n},5" for n in range(12)]))
    exported = as_torch(model, tmp_path)
    np.testing.assert_allclose(exported({" X": [1.234]})[0], exported({"x": ["1,234"]})[0])
    with pytest.raises(ValueError, match=r"Column 'x': cannot read '2\.5'"):
        exported({"x": ["1.234", "2.5"]})
    with pytest.raises(ValueError, match="one column named 'x'"):
        exported({"z": [1]})
    with pytest.raises(TypeError, match="Give a dataframe"):
        exported("x.csv")


def test_the_torch_module_can_be_trained_further(tmp_path):
    module = torch_module(random_model(mixed(), "price"), tmp_path)
    module(module.read(mixed())).square().mean().backward()
    assert all(value.grad.isfinite().all() for value in module.parameters())
    assert module.members[1].networks[0].layers[0].weight.grad.any()


def test_names_and_labels_stay_text(export, tmp_path):
    names = ['"""\nraise SystemExit #', "prediction", "_0", "{0} %s \\", "面积"]
    table = blobs(60, 2).set_axis([*names, "y"], axis=1).replace({"c0": "'); exit() #"})
    model = random_model(table)
    assert_same(export(model), model, table)
    assert not any("SystemExit" in path.read_text("utf-8") for path in tmp_path.glob("*.py"))


@pytest.fixture
def result(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "result")


@pytest.fixture
def call(monkeypatch, capfd):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fitdoctor", "export", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, *capfd.readouterr()

    return run


ALONE = """
import importlib.util, json, sys
import onnxruntime, pandas as pd
assert not importlib.util.find_spec("fitdoctor")
from model_torch.model import load
rows = pd.read_csv("rows.csv", dtype=str, keep_default_na=False)
session = onnxruntime.InferenceSession("model.onnx")
feed = {c.name: rows[c.name].to_numpy(object) for c in session.get_inputs()}
feed |= {name: pd.to_numeric(rows[name]).to_numpy(float) for name in ("area", "rooms")}
print(json.dumps([load().predict(rows).tolist(), session.run(None, feed)[0].tolist()]))
"""


def test_both_forms_of_a_fitted_model_run_without_fitdoctor(result, call, tmp_path):
    assert call(result, "--to", "onnx")[:2] == (0, f"{result / 'model.onnx'}\n")
    assert call(result, "--to", "torch")[:2] == (0, f"{result / 'model_torch'}\n")
    (others := tmp_path / "packages").mkdir()
    for package in Path(pd.__file__).parents[1].iterdir():
        if "fitdoctor" not in package.name:
            (others / package.name).symlink_to(package)
    printed = subprocess.check_output(
        [sys.executable, "-S", "-c", ALONE], cwd=result, env=os.environ | {"PYTHONPATH": others}
    )
    expected = fitdoctor.load(result).model.predict(result / "rows.csv")
    np.testing.assert_allclose(json.loads(printed), [expected] * 2, rtol=0, atol=1e-4)


def test_single(result, call):
    assert call(result, "--to", "ONNX", "--single")[0] == 0
    session, rows = onnxruntime.InferenceSession(result / "single.onnx"), mixed(20)
    expected = fitdoctor.load(result).model.single.predict(rows)
    np.testing.assert_allclose(session.run(None, feed(session, rows))[0], expected, atol=1e-4)


def test_nothing_is_overwritten(result, call, tmp_path):
    (mine := tmp_path / "code" / "model.json").parent.mkdir()
    mine.write_text("mine")
    for form, out in (("torch", mine.parent), ("torch", mine), ("onnx", mine)):
        status, _, said = call(result, "--to", form, "--out", out)
        assert status == 2 and str(mine) in said
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "mine"
    assert [call(result, "--to", form)[0] for form in ("onnx", "torch") * 2] == [0] * 4


def test_only_onnx_needs_an_extra(result, call, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("fitdoctor.export.")]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("torch", "onnx"):
        monkeypatch.setitem(sys.modules, name, None)
    assert call(result, "--to", "torch")[0] == 0
    status, _, said = call(result, "--to", "onnx")
    assert status == 2 and 'extra "onnx"' in said


def test_what_is_not_a_table_model_is_refused(result, call, tmp_path):
    report = fitdoctor.load(result)
    with pytest.raises(InputError, match=r"report\.model"):
        to_onnx(report, tmp_path)
    replace(report, evidence=replace(report.evidence, model_id=None)).save(tmp_path / "log")
    status, _, said = call(tmp_path / "log", "--to", "torch")
    assert status == 2 and "no model" in said
