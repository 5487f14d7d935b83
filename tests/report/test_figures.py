import pytest
from hypothesis import given
from hypothesis import strategies as st
from report.examples import EXAMPLES

from fitdoctor.report import curves, figures, wording
from fitdoctor.report.charts import linear_axis, log_axis, size_axis

sizes = st.floats(1e-40, 1e40)


@given(st.lists(sizes | sizes.map(lambda size: -size) | st.just(0.0), min_size=1, max_size=4))
def test_a_linear_axis_holds_its_values_with_few_ticks(values):
    axis = linear_axis(values)
    assert all(0 <= axis.at(value) <= 100 for value in values)
    assert 2 <= len(axis.ticks) <= 8


@given(st.lists(sizes | st.just(0.0), min_size=1, max_size=4))
def test_a_log_axis_holds_its_values_with_few_ticks(values):
    axis = log_axis(values)
    assert all(0 <= axis.at(value) <= 100 for value in values)
    assert 2 <= len(axis.ticks) <= 6


def test_crowded_sizes_share_a_label():
    assert size_axis([10, 1000, 1010]).ticks == [1010, 10]


def test_before_and_after_share_a_scale_and_mark_their_best_points():
    evidence = EXAMPLES["overfit"]
    before, after = curves.training_charts(evidence)
    assert (before.x, before.y) == (after.x, after.y)
    assert (before.mark.x, before.mark.y) == (23, evidence.history.best_value)
    assert after.mark.y == evidence.treated_history.best_value


def test_a_huge_first_value_is_named_but_does_not_flatten_the_curves():
    before, _ = curves.training_charts(EXAMPLES["underfit"])
    assert before.y.high <= 100
    assert "9,000,000" in before.caption


def test_a_diverging_curve_gets_a_log_scale_and_ends_where_its_numbers_do():
    before, _ = curves.training_charts(EXAMPLES["unstable"])
    assert before.y.log
    assert [len(stretch) for stretch in before.stretches(before.series[1])] == [5]
    assert "no finite validation error" in before.caption


def test_a_ruinous_remedy_does_not_flatten_the_others():
    evidence = EXAMPLES["no_signal"]
    assert figures.effect_axis(evidence.remedies, evidence.score.start).high < 10


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, "n/a"),
        (-0.0, "0"),
        (1e-9, "1e-09"),
        (0.123456, "0.1235"),
        (54321.9, "54,322"),
        (1e12, "1e+12"),
    ],
)
def test_numbers_are_short(value, expected):
    assert wording.number(value) == expected
