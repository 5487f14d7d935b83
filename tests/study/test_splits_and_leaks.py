"""Whether a table's score holds on new data: each fault planted, and a healthy look-alike."""

import numpy as np
import pandas as pd
import pytest
import table_alarms
from planted import linear
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import fitdoctor
from fitdoctor.backends.table import TableBackend
from fitdoctor.checks.verdict import CHECKS
from fitdoctor.core.outliers import is_outlier
from fitdoctor.core.pausing import OutOfTime
from fitdoctor.study import table_use
from fitdoctor.tables.prepare import prepare
from fitdoctor.tables.split_columns import split_columns


def fit(table, target="y", **options):
    return fitdoctor.fit(table, target, effort="quick", threads=1, **options)


def finding(report, code):
    return next((each for each in report.findings if each.code == code), None)


def first_screen(report):
    return " ".join(" ".join(str(report).splitlines()[:24]).split())


def rmse(model, table):
    return np.sqrt(np.mean((model.predict(table.drop(columns="y")) - table.y) ** 2))


def visits(patients=40, first=0, seed=0):
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(patients), 8)
    table = linear(len(who), 2, 1, 0.3, seed).assign(height=rng.normal(size=patients)[who])
    return table.assign(
        y=table.y + 2 * rng.normal(size=patients)[who], **{"my patient": who + first}
    )


def sales(days=400):
    rng, day = np.random.default_rng(0), np.arange(days)
    table = pd.DataFrame({"date": pd.date_range("2022-01-01", periods=days), "promo": day % 9 == 0})
    return table.assign(y=100 * np.exp(day / 150) + 30 * table.promo + rng.normal(0, 8, days))


def test_a_forgotten_patient_column_gives_both_scores_and_the_option():
    report, grouped = fit(visits()), fit(visits(), group="my patient")
    evidence = finding(report, "hidden-groups").evidence
    assert (report.verdict, report.evidence.usability.status) == ("broken", "doubtful")
    assert evidence["columns"] == ["my patient"]
    assert evidence["usual_error"] == report.score.treated < 0.6
    assert evidence["cautious_error"] == pytest.approx(grouped.score.treated, rel=0.25)
    for text in f"{evidence['cautious_error']:.4g}", "--group 'my patient'", "CHECK FIRST":
        assert text in first_screen(report)
    assert "on a new my patient" in report.to_html()
    assert not finding(grouped, "hidden-groups")


def test_a_test_table_of_new_patients_is_traced_to_the_split():
    report = fit(visits(), test=visits(20, first=100, seed=1))
    assert report.evidence.usability.status == "unusable"
    assert report.evidence.next_step.endswith("--group 'my patient'.")


def test_ignoring_the_column_does_not_hide_the_patients_from_a_forest():
    forest = RandomForestRegressor(5, random_state=0)
    report = fit(visits(), start=forest, ignore="my patient")
    assert finding(report, "hidden-groups").evidence["columns"] == ["my patient"]


def test_a_study_that_had_no_time_to_check_the_split_says_so(monkeypatch):
    def out_of_time(backend, plan, winner, column):
        plan.cv.budget.cut_short = True
        raise OutOfTime

    monkeypatch.setattr(table_use, "treated_scores", out_of_time)
    usability = fit(sales(), budget=60).evidence.usability
    assert usability.status == "doubtful" and "could not be scored on later" in usability.limit


def test_growing_sales_give_both_scores_and_the_option():
    report, timed = fit(sales()), fit(sales(), time="date")
    evidence = finding(report, "time-order").evidence
    assert evidence["columns"] == ["date"] and "--time date" in first_screen(report)
    assert evidence["cautious_error"] > 1.3 * evidence["usual_error"]
    assert not finding(timed, "time-order")


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("customerID", np.arange(600) // 9, "group"),
        ("region_id", np.arange(600) // 20, None),
        ("patient_age", np.arange(600) % 50 + 20, None),
        ("when", pd.date_range("2020", periods=600), "time"),
        ("date_of_birth", pd.date_range("1950", periods=600), None),
        ("day", np.arange(600) * 277 % 600, "time"),
        ("hours_per_week", np.arange(600) * 37 % 80, None),
        ("month", np.arange(600) // 20 % 12, None),
        ("posted", pd.date_range("2020", periods=60).repeat(10).strftime("%Y%m%d"), "time"),
        ("billed", 201801 + np.arange(600) % 12 + np.arange(600) % 5 * 100, "time"),
        ("salary", 201801 + np.arange(600) * 7 % 500, None),
        ("seen", 1.6e12 + np.arange(600) * 277 % 600 * 1e7, "time"),
        ("revenue", 1e8 + np.arange(600) * 277 % 600 * 1e7, None),
        ("fiscal", pd.period_range("2015", periods=30, freq="Q").repeat(20).astype(str), "time"),
        ("year", 2005 + np.arange(600) % 12, "time"),
        ("year", 2005 + np.random.default_rng(0).integers(12, size=600), None),
    ],
)
def test_which_columns_are_suspected(name, values, role):
    columns = split_columns(prepare(linear(600, 2, 2, 1).assign(**{name: values}), "y"))
    assert [column.role for column in columns] == [role] * bool(role)


def test_an_amount_and_a_kind_that_matter_are_no_entities_whatever_their_names():
    table, rng = linear(600, 2, 2, 1), np.random.default_rng(0)
    visits, kind = rng.integers(30, size=600), rng.integers(5, size=600)
    table = table.assign(visits_per_customer=visits, device=np.array(list("abcde"))[kind])
    assert not split_columns(prepare(table.assign(y=table.y + visits / 3 + kind % 2), "y"))


def test_a_trait_of_a_postal_code_is_no_entity_but_an_animals_code_is():
    table, rng = linear(600, 2, 2, 1), np.random.default_rng(0)
    who = rng.integers(30, size=600)
    table["y"] += 4 * rng.normal(size=30)[who]
    places = table.assign(zip=10_000 + 7 * who, height=rng.integers(900, size=30)[who])
    assert not split_columns(prepare(places, "y"))
    [column] = split_columns(prepare(table.assign(animal_code=[f"R{n}" for n in who]), "y"))
    assert column.name == "animal_code"


@pytest.mark.parametrize(("values", "is_entity"), [(20, False), (40, False), (100, True)])
@pytest.mark.parametrize("label", [int, "T{}".format])
def test_a_numbered_category_with_many_rows_for_each_value_is_no_entity(values, is_entity, label):
    table, rng = linear(600, 2, 2, 1), np.random.default_rng(0)
    which = rng.integers(values, size=600)
    table = table.assign(
        gebiet=[label(n + 1) for n in which], y=table.y + 4 * rng.normal(size=values)[which]
    )
    assert bool(split_columns(prepare(table, "y"))) == is_entity


@pytest.mark.parametrize("case", table_alarms.CASES, ids=lambda case: case.__name__)
def test_simulated_tables_raise_just_what_was_planted(case):
    is_cheap = case.__name__.endswith(("leak", "column", "category", "entities"))
    for seed in range(5000, 5006 if is_cheap else 5001):
        raised = table_alarms.alarms(case(np.random.default_rng(seed)))
        assert raised == {table_alarms.CASES[case]} - {None}, seed


class Observed(TableBackend):
    space = finish = None


def leaks(table, **roles):
    answers = CHECKS["leak"].answers(Observed(prepare(table, "y", **roles), None).observe())
    return [answer.evidence["columns"] for answer in answers if answer.outcome == "failed"]


def churn():
    table = linear(500, 3, 2, 1.5)
    return table.assign(y=np.where(table.y > 1.5, "left", "stayed"))


def test_columns_that_are_filled_in_after_the_outcome_leak():
    table, days = churn(), pd.Series(pd.date_range("2023", periods=500))
    has_left, is_most = table.y == "left", table.index % 14 > 0
    refund = (20 + table.index % 31) * (has_left & is_most)
    assert leaks(table.assign(cancelled=days.where(has_left))) == [["cancelled"]]
    assert leaks(table.assign(refund=refund)) == [["refund"]]
    assert len(leaks(table.assign(refund=refund, cancelled=days.where(has_left)))) == 2
    last_seen = days.sample(frac=1, random_state=0).to_numpy() - pd.to_timedelta(
        600 * has_left, "D"
    )
    assert leaks(table.assign(last_seen=last_seen)) == [["last_seen"]]
    claims = table.assign(y=refund * 1.0 + table.x0.abs() * (refund > 0) * 40)
    assert leaks(claims.assign(claimed=days.where(refund > 0))) == [["claimed"]]


def test_a_patients_traits_do_not_leak_but_a_blank_within_patients_does():
    table, rng = pd.concat([churn()] * 3, ignore_index=True), np.random.default_rng(0)
    who = table.index // 75
    sick = table.assign(patient=who, height=rng.normal(size=20)[who], y=who % 3 == 0)
    assert not leaks(sick)
    visits = table.assign(patient=table.index // 40, stay=table.x2.where(table.y == "left"))
    assert leaks(visits, group="patient") == [["stay"]]


def test_a_symptom_and_a_necessary_condition_do_not_leak():
    table = churn()
    has_left = table.y == "left"
    assert not leaks(table.assign(complained=has_left ^ (table.index % 12 == 0)))
    assert not leaks(table.assign(may_leave=has_left | (table.index % 4 == 0)))
    assert not leaks(table.assign(note=table.x2.where(table.index % 3 > 0)))


def test_a_target_that_is_computed_from_columns_leaks():
    table, rng = linear(300, 6, 2, 1), np.random.default_rng(1)
    assert leaks(table.assign(y=table.x3 + table.x4)) == [["x3", "x4"]]
    assert leaks(table.assign(y=table.x1 + table.x3 - table.x4)) == [["x1", "x3", "x4"]]
    assert not leaks(table.assign(y=table.x3 + table.x4 + 0.1 * table.x5 * table.x0))
    sent = pd.Timestamp("2023") + pd.to_timedelta(rng.integers(700, size=300), "D")
    days = rng.integers(1, 40, 300)
    dated = table.assign(sent=sent, arrived=sent + pd.to_timedelta(days, "D"))
    assert leaks(dated.assign(y=days)) == leaks(dated.assign(y=days > 30)) == [["sent", "arrived"]]


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("net * (1 + rate)", ["net", "rate"]),
        ("net / (1 + rate)", ["net", "rate"]),
        ("net * (1 + growth)", ["net", "growth"]),
        ("net * (1 - off / 100)", ["net", "off"]),
        ("net * units * (1 - off / 100) * (1 + rate)", ["net", "rate", "off", "units"]),
        ("net * (1 + rate) * exp(x0 * x1 / 20)", None),
        ("net * exp(3 * rate)", None),
        ("1000 * rate * (1 - rate)", None),
    ],
)
def test_an_amount_with_a_tax_or_a_discount_leaks(formula, columns):
    rng = np.random.default_rng(0)
    table = linear(400, 3, 2, 1).assign(
        net=rng.uniform(50, 150, 400).round(2),
        rate=rng.uniform(0, 0.8, 400).round(2),
        growth=rng.normal(0, 0.2, 400),
        off=rng.choice([0, 5, 10, 25, 50], 400),
        units=rng.integers(1, 9, 400),
    )
    y = table.eval(formula).round(2) * np.where(table.index % 80 == 0, 1.5, 1)
    assert leaks(table.assign(y=y)) == ([columns] if columns else [])


def test_a_leak_is_the_verdict_and_names_the_option():
    table = linear(150, 4, 2, 1)
    report = fit(table.assign(y=table.x2 + table.x3))
    assert report.verdict == "broken" and "--ignore x2 --ignore x3" in report.evidence.next_step


def houses(rows, seed):
    rng = np.random.default_rng(seed)
    town, area = rng.choice(["Ely", "Hull", "York"], rows), rng.uniform(40, 160, rows)
    price = 3 * area + 50 * (town == "York") + rng.normal(0, 10, rows)
    return pd.DataFrame({"area": area, "town": town, "y": price})


def test_a_test_table_in_other_units_with_other_towns_is_not_recommended():
    test = houses(80, 1)
    report = fit(houses(200, 0), test=test.assign(area=10.76 * test.area, town=test.town + " UK"))
    differs = finding(report, "test-differs")
    assert sorted(differs.evidence["columns"]) == ["area", "town"]
    assert differs.message.count("80 of 80 rows") == 2
    assert report.evidence.usability.status == "unusable" and "DO NOT USE" in first_screen(report)
    assert report.evidence.next_step.startswith("Do not use")


def test_a_test_table_is_blamed_only_for_harm():
    rows, test = houses(200, 0).assign(fee=np.arange(200) % 7), houses(80, 1).assign(fee=3)
    harmless = fit(rows, test=test.assign(town=["Bath", *test.town[1:]]), start=Ridge())
    assert not finding(harmless, "test-differs") and "'Bath'" in str(harmless)
    other_target = fit(rows, test=test.assign(y=test.y * 1.15, fee=rows.fee), start=Ridge())
    assert finding(other_target, "test-differs").evidence["columns"] == ["y"]


@pytest.mark.parametrize("form", [None, "%Y-%m-%d", "%d.%m.%Y"])
def test_an_estimator_sees_the_date(form):
    table = sales(300).assign(y=np.arange(300) / 10 + np.arange(300) % 2)
    table["date"] = table.date.dt.strftime(form) if form else table.date
    report = fit(table[:250], time="date", start=Ridge(0.001))
    assert not report.evidence.data.dropped and rmse(report.model, table[250:]) < 1
    pasted = {"estimator": Ridge(0.001), "X": table[:250].drop(columns="y"), "y": table.y[:250]}
    exec(report.evidence.snippet, pasted)
    assert rmse(pasted["model"], table[250:]) < 1


def test_a_slip_in_a_long_tail_or_in_a_rating_is_an_outlier(tmp_path):
    rng = np.random.default_rng(0)
    prices, stars = np.exp(rng.normal(12, 0.8, 600)), rng.normal(3.8, 0.5, 600).clip(1, 5).round(1)
    assert not is_outlier(prices).any() and not is_outlier(stars).any()
    prices[7], stars[41] = 5 * prices.max(), 19
    assert np.flatnonzero(is_outlier(prices)).tolist() == [7]
    assert np.flatnonzero(is_outlier(-prices)).tolist() == [7]
    linear(200, 2, 2, 1).assign(y=stars[:200]).to_csv(tmp_path / "t.csv", index=False)
    assert finding(fit(tmp_path / "t.csv", start=Ridge()), "wild-targets").evidence["rows"] == [43]
    assert np.mean([is_outlier(np.exp(rng.normal(size=500))).any() for _ in range(300)]) < 0.03
