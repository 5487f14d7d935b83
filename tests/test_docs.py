"""The manual, followed as a reader would: each page's blocks in order, in a folder of its own."""

import re
import runpy
import shlex
import shutil
import sys
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import fitdoctor
import fitdoctor.export
import fitdoctor.torch
from fitdoctor import Recipe
from fitdoctor.checks.verdict import CHECKS
from fitdoctor.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FIRST_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/tutorial-*.md"))]


def blocks(page):
    return re.findall(r"^```(python|console|diff)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def table_cells(page):
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \|", (ROOT / "docs" / page).read_text("utf-8"), re.M)
    return {name: value.strip("`") for name, value in rows}


def openings(output):
    """The verdict, and the first word of each row. Figures and remedies vary with the processor."""
    output = re.sub(r"\d[\d.]*", "0", output)
    return {each.strip() for each in re.findall(r"^(?:(?:Verdict|Model) .*|\w\S*)", output, re.M)}


def run_commands(block):
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M):
        program, *arguments = shlex.split(command)
        if program == "cp":
            shutil.copy(*arguments)
            continue
        assert program == "fitdoctor"
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0
        output = result.stdout + result.stderr
        assert openings(shown) <= openings(output), output


def edit_script(diff):
    script, lines = Path("train.py"), diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert script.read_text().count(old) == 1
    script.write_text(script.read_text().replace(old, new))


@pytest.mark.filterwarnings("ignore::fitdoctor.torch.TrainingWarning")
@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_commands_and_examples_run(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.setattr(sys, "path", sys.path[:])
    for language, text in blocks(page):
        if language == "python":
            exec(text, {})
            assert capsys.readouterr().out
        elif language == "diff":
            edit_script(text)
        else:
            run_commands(text)


@pytest.mark.parametrize("page", FIRST_PAGES, ids=lambda page: page.name)
def test_only_the_install_command_of_the_first_pages_is_not_run(page):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    for block in set(fenced) - set(blocks(page)):
        assert re.fullmatch(r"pip install .*\n", block[1])


def test_the_extras_and_make_targets_that_the_manual_names_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    text = "".join(page.read_text("utf-8") for page in PAGES)
    extras = re.findall(r'(?:pip install "[\w.]+\[|extra\s`)(\w+)', text)
    assert extras and set(extras) <= project["optional-dependencies"].keys()
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.M)
    assert set(re.findall(r"`make\s([\w-]+)`", text)) <= set(targets)


def test_the_manual_covers_every_public_name():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    packages = fitdoctor, fitdoctor.export, fitdoctor.torch
    names = [f"{each.__name__}.{name}" for each in packages for name in each.__all__]
    assert [name for name in names if not re.search(rf"{re.escape(name)}\b", text)] == []


def test_every_option_that_the_manual_gives_exists():
    commands = get_command(app).commands
    for page in PAGES:
        text = page.read_text("utf-8")
        for name, rest in re.findall(r"(?:^|`)fitdoctor (\w+)(?=[^`\n]* --)([^`\n]*)", text, re.M):
            own = re.findall(r"--[\w-]+", re.split(r"\S+\.py|-m ", rest)[0])
            assert set(own) <= {option for each in commands[name].params for option in each.opts}


def test_every_finding_has_a_meaning_a_method_and_advice():
    assert [code for code, check in CHECKS.items() if check.rule.__doc__.count("\n\n") < 2] == []


def test_the_reference_is_as_the_code_generates_it():
    generated = "\n".join(runpy.run_path(str(ROOT / "docs" / "reference.py"))["sections"]())
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == generated, "Run `make docs`."


def test_links_lead_to_pages_and_headings():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_documented_recipe_defaults_are_the_real_ones():
    documented = {name: eval(value) for name, value in table_cells("recipes.md").items()}
    assert documented == {field.name: field.default for field in fields(Recipe)}
