"""Writes `reference.md` from the code. Run `make docs` after changing anything public."""

import inspect
import re
import textwrap
from dataclasses import fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

from typer.main import get_command

from fitdoctor import Recipe
from fitdoctor.backends.mlp import space as networks
from fitdoctor.backends.sklearn import space as estimators
from fitdoctor.backends.torch import space as modules
from fitdoctor.checks.verdict import QUESTIONS
from fitdoctor.cli import app
from fitdoctor.core.evidence import MORE_DATA, Evidence
from fitdoctor.remedies.catalogue import CATALOGUE

KINDS = {"tables": networks, "estimators": estimators, "modules": modules}
# Each public name, with the members of it, or of what it returns, that users may rely on.
PYTHON = {
    "fitdoctor.fit": "",
    "fitdoctor.load": "",
    "fitdoctor.compare": "",
    "fitdoctor.Report": "verdict findings remedies score history to_dict to_json to_html save",
    "fitdoctor.Model": "predict predict_proba predict_interval predict_frame predict_blocks "
    "evaluate with_threshold classes single",
    "fitdoctor.FitDoctorRegressor": "predict_interval",
    "fitdoctor.FitDoctorClassifier": "",
    "fitdoctor.diagnose": "",
    "fitdoctor.diagnose_logs": "",
    "fitdoctor.regularization_path": "best_alpha one_se_alpha best_at_edge",
    "fitdoctor.export.to_onnx": "",
    "fitdoctor.export.to_torch": "",
    "fitdoctor.torch.treat": "",
    "fitdoctor.torch.checkup": "",
    "fitdoctor.torch.watch": "log should_stop report snapshot close state_dict load_state_dict",
    "fitdoctor.torch.EarlyStopping": "step should_stop best_value best_step snapshot restore "
    "state_dict load_state_dict",
    "fitdoctor.torch.Dropout": "",
    "fitdoctor.torch.decay_groups": "",
    "fitdoctor.torch.l2_penalty": "",
    "fitdoctor.torch.l1_penalty": "",
    "fitdoctor.torch.proximal_l1": "",
}
RESULTS = {
    "fitdoctor.regularization_path": "fitdoctor.solvers.linear.path.RegularizationPath",
    "fitdoctor.torch.watch": "fitdoctor.torch.watching.Watcher",
}
INTRODUCTION = """\
# Reference

This page lists every [finding](#findings), [remedy](#remedies), [command](#commands),
[Python function](#python) and [field of a report](#report-fields). It is generated from the code,
so its numbers are the ones in use.

## Findings

The checks stand in the order in which they are made, and [the first that fails](verdicts.md)
decides the verdict. A finding with no verdict beside it is reported, but decides nothing. Rows are
numbered by their line in a file, and elsewhere from 0.

| Word | Means |
|---|---|
| A study | The cross-validated experiments of `fit`, `treat` or `run --treat` |
| A run | One training, known by its curves: from a log, from `watch` or from a script |
| A script | A run under `fitdoctor run`, which also sees the rows and repeats the first steps |
| A constant guess | The best prediction that ignores the inputs |
| A reference model | [Another kind of model](study.md#reference-models), trained on the same rows |
| Clearly | By more than the [interval](study.md#intervals) leaves to chance |
"""


def filled(text, **indents):
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False, **indents)


def table(titles, rows):
    lines = [f"| {' | '.join(cells)} |\n" for cells in (titles, *rows)]
    return "".join([lines[0], "|---" * len(titles) + "|\n", *lines[1:]])


def finding(check):
    meaning, *rules, advice = check.paragraphs
    verdict = f" Verdict: `{check.verdict}`." if check.verdict else ""
    if len(rules) == 1:
        method = filled(f"**How it is checked.** {rules[0]}")
    else:
        points = [filled(rule, initial_indent="- ", subsequent_indent="  ") for rule in rules]
        method = "\n".join(["**How it is checked.**\n", *points])
    parts = [filled(meaning + verdict), method, filled(f"**What to do.** {advice}")]
    return "\n\n".join([f"#### `{check.code}`", *parts]) + "\n"


def tried_on(name):
    offered = {kind: [remedy.name for remedy in own.REMEDIES] for kind, own in KINDS.items()}
    return ", ".join(kind for kind, names in offered.items() if name in [*names, MORE_DATA])


def command(name, own):
    def spelled(each):
        words = [each.opts[0]] * (each.param_type_name == "option") + [each.metavar or ""]
        return "`" + " ".join(words).strip().replace("|", r"\|") + "`"

    def default(each):
        return "" if each.default is None or each.default is False else f"`{each.default}`"

    rows = [(spelled(each), default(each), each.help) for each in own.params]
    return f"### fitdoctor {name}\n\n{own.help}\n\n" + table(["Give", "Default", "Meaning"], rows)


def call(name, function):
    """As a user would write it, without the annotations."""
    given = [each for key, each in inspect.signature(function).parameters.items() if key != "self"]
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in given])
    return name + re.sub("<function .*?>", "...", str(bare))


def member(owner, name):
    own = getattr(owner, name)
    spelled = name if isinstance(own, property) else call(name, own)
    text = ": " + " ".join(own.__doc__.split()).replace("<", r"\<") if own.__doc__ else ""
    return filled(f"- `{spelled}`{text}", subsequent_indent="  ")


def python(name, members):
    own = resolve_name(name)
    text, _, arguments = inspect.getdoc(own).partition("\n\nArgs:\n")
    parts = [f"### {name}"]
    if not is_dataclass(own):  # Users get these, and never build them.
        signature = call(name.rpartition(".")[2], own)
        parts.append(f"```\n{filled(signature, subsequent_indent='    ')}\n```")
    parts.append(text)
    if described := re.findall(r"^    (\w+): (.*(?:\n     .*)*)", arguments, re.M):
        rows = [(f"`{key}`", " ".join(meaning.split())) for key, meaning in described]
        parts.append(table(["Argument", "Meaning"], rows).rstrip())
    if name in RESULTS:
        own = resolve_name(RESULTS[name])
        stored = f"{field_names(own)}, and " if is_dataclass(own) else ""
        parts.append(filled(f"The result has {stored}these members:"))
    if members:
        parts.append("\n".join(member(own, each) for each in members.split()))
    return "\n\n".join(parts) + "\n"


def field_names(record):
    return ", ".join(f"`{each.name}`" for each in fields(record))


def records_in(kind):
    return [kind] if is_dataclass(kind) else [r for x in get_args(kind) for r in records_in(x)]


def places(record, path=""):
    """Each kind of record in a report, with where it is found. A recipe has a page of its own."""
    for each in fields(record):
        for inner in records_in(each.type):
            place = path + each.name + "[]" * str(each.type).startswith("list")
            if inner is not Recipe:
                yield inner, place
                yield from places(inner, f"{place}.")


def report_fields():
    found = {}
    for record, place in places(Evidence):
        found.setdefault(record, []).append(f"`{place}`")
    # A dataclass without a docstring gets its signature for one.
    rows = [
        (", ".join(at), record.__doc__ * record.__doc__.endswith("."), field_names(record))
        for record, at in found.items()
    ]
    introduction = (
        f"`report.evidence` and `report.json` have the fields {field_names(Evidence)}. "
        "[The report](results.md#reportjson) explains them. These hold further fields:"
    )
    return f"## Report fields\n\n{filled(introduction)}\n\n" + table(
        ["In", "Holds", "Fields"], rows
    )


def sections():
    yield INTRODUCTION
    for question in QUESTIONS:
        yield f"### {question.text}\n"
        yield from map(finding, question.checks)
    rows = [(f"`{name}`", each.explanation, tried_on(name)) for name, each in CATALOGUE.items()]
    yield "## Remedies\n\n" + table(["Name", "What it does", "Tried on"], rows)
    yield "## Commands\n"
    yield from (command(name, own) for name, own in get_command(app).commands.items())
    yield "## Python\n"
    yield from (python(name, members) for name, members in PYTHON.items())
    yield report_fields()


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text("\n".join(sections()), "utf-8")
