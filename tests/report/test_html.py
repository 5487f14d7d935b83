import re
from dataclasses import replace

import pytest
from report.examples import EXAMPLES, named
from report.reading import Page

import fitdoctor
from fitdoctor.core.recipe import Recipe

OVERFIT = EXAMPLES["overfit"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_any_evidence_makes_a_small_offline_page(name):
    shown = Page(EXAMPLES[name])
    assert len(shown.source.encode()) < (300_000 if name.startswith("deep") else 100_000)
    assert "script" not in shown.tags
    assert [value for key, value in shown.attributes if key in ("src", "href")] == ["data:,"]
    assert not re.search(r"url\(|@import|\b(None|nan|inf)\b", shown.source)
    assert shown.tags.count("figcaption") == shown.tags.count("figure")


def test_the_header_holds_the_verdict_both_errors_and_the_next_step():
    header = Page(OVERFIT).text.partition("Findings")[0]
    assert "The model overfits" in header
    assert "Error before 64 " in header
    assert "Error after 54.32 95% interval 50.9 to 57.8" in header
    assert OVERFIT.next_step in header


@pytest.mark.parametrize(
    "expected",
    [
        "Twice the rows may lower it by about 3%. rows: 352 gain: 0.02712",
        "Validation error was lowest, 55.63, at epoch 23. At the end it was 64,",
        "dropout chosen dropout=0.2 -12% helped -16% to -9.2%",
        "cleaning : not run. Left out at this effort.",
        "the lowest validation error, 56, came with 465 parameters",
        "With 704 rows it may be about 53.6 (80% interval 51.2 to 55.3)",
        "At epoch 100 the gradient's size was 0.04755 in layer 1, nearest the input",
        "血压 kept in 80% of folds +5.9",
        "A row's number is its line in a text file",
        "119 310 122.4 0.8 The first 20 of 25 are shown; the full list is in suspects.csv",
        "patient looks like an id",
        "Cross-fitted.",
        "target='progression', effort='normal', seed=0",
    ],
)
def test_the_page_holds(expected):
    assert expected in Page(OVERFIT).text


def test_the_recipes_shown_are_the_recipes_used():
    shown = [eval(text) for text in Page(OVERFIT).texts if text.startswith("Recipe(")]
    assert shown == [Recipe(), OVERFIT.single, *(part.recipe for part in OVERFIT.blend)]


def test_parts_without_evidence_are_left_out():
    assert not {"section", "svg"} & set(Page(EXAMPLES["bare"]).tags)


def test_only_a_partial_result_is_marked():
    assert "Partial result" not in Page(OVERFIT).text
    assert "Partial result" in Page(replace(OVERFIT, partial=True)).text


def test_users_text_stays_text():
    shown, harmless = Page(EXAMPLES["markup"]), Page(named("price"))
    assert shown.tags == harmless.tags
    assert [key for key, _ in shown.attributes] == [key for key, _ in harmless.attributes]
    assert "<script>x</script>\"' [bold]价格[/nope] :smile: {{ 7 }}" in shown.text
    assert shown.text.isprintable()


def test_remedies_without_a_measured_change_get_no_scale():
    shown = Page(EXAMPLES["unstable"]).text
    assert "clip=1.0 The change could not be measured. helped" in shown
    assert "left is better" not in shown


def test_a_logged_metric_is_drawn():
    report = fitdoctor.diagnose([4, 3, 2, 1], metrics={"mAP": [0.1, 0.4, 0.3, 0.2]})
    assert "mAP was best, 0.4, at epoch 1, and 0.2 at the end." in report.to_html()
