import re
from dataclasses import fields
from pathlib import Path

import pytest

from fitdoctor import Recipe
from fitdoctor.diagnosis import thresholds

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


def table_cells(page):
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \|", (ROOT / "docs" / page).read_text("utf-8"), re.M)
    return {name: value.strip("`") for name, value in rows}


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out


def test_documented_thresholds_are_the_real_ones():
    documented = {k: float(v) for k, v in table_cells("verdicts.md").items() if k.isupper()}
    assert documented == {k: v for k, v in vars(thresholds).items() if k.isupper()}


def test_documented_recipe_defaults_are_the_real_ones():
    documented = {name: eval(value) for name, value in table_cells("recipes.md").items()}
    assert documented == {field.name: field.default for field in fields(Recipe)}
