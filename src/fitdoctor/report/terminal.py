"""The evidence as a short summary for the terminal."""

import io
from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fitdoctor.core.evidence import Effect, Evidence, Finding, Usability
from fitdoctor.core.layers import LayerReading
from fitdoctor.core.runs import Run
from fitdoctor.core.settings import spell
from fitdoctor.report import checks, layers, mistakes, wording

MOST_DROPPED = 3
MOST_FINDINGS = 4
MOST_LAYERS = 20
MOST_UNCHECKED = 6
VERDICT_COLOURS = dict.fromkeys(["good", "improving"], "green")
VERDICT_COLOURS |= dict.fromkeys(["broken", "unstable", "no-signal"], "red")
OUTCOME_COLOURS = {"helped": "green", "hurt": "red"}
USABILITY = {
    "usable": ("USABLE", "green", "Limit"),
    "doubtful": ("CHECK FIRST", "yellow", "Doubt"),
    "unusable": ("DO NOT USE", "red", "Cause"),
}

Row = tuple[str, RenderableType]


def summary(evidence: Evidence) -> RenderableType:
    """The verdict, its evidence and the next step. Colour never carries meaning alone."""
    if evidence.usability:
        return _model_first(evidence, evidence.usability)
    blocks = [
        _labelled(*_verdict(evidence)),
        _labelled(*_data(evidence), *_run(evidence.run), *_score(evidence), *_losses(evidence)),
        _layer_table(evidence.layers if evidence.subject == "batch" else []),
        _remedy_table(wording.tested(evidence), wording.base(evidence.score)),
        _labelled(*_best_recipe(evidence), *_untested(evidence.remedies)),
        _labelled(*_findings(evidence, evidence.findings), *_checks(evidence)),
        _labelled(("Next step", literal(evidence.next_step, "bold"))),
    ]
    parts: list[RenderableType] = [block for block in blocks if block.rows]
    if evidence.snippet:
        parts.append(Text("\n".join(wording.code_lines(evidence.snippet))))
    return spaced(parts)


def _model_first(evidence: Evidence, use: Usability) -> RenderableType:
    """For a user who gave no model: the one that they get, and then the study behind it."""
    findings = [finding for finding in evidence.findings if finding.message != use.limit]
    of_baseline = list(filter(checks.is_about_training, findings))
    of_table = [finding for finding in findings if finding not in of_baseline]
    verdict = literal(evidence.verdict.upper(), "bold")
    if evidence.summary in (use.limit, *(finding.message for finding in findings)):
        verdict_rows = [("Verdict", verdict + literal(", as above"))]
    else:
        verdict_rows = [("Verdict", verdict), ("", literal(evidence.summary))]
    blocks = [
        _labelled(*_usability(evidence, use), ("Next step", literal(evidence.next_step, "bold"))),
        _labelled(*_data(evidence), *_mistakes(evidence), *_findings(evidence, of_table)),
        _labelled(
            ("Evidence", literal("Each remedy was tried on a plain baseline network.", "dim")),
            *verdict_rows,
            *_score(evidence),
        ),
        _remedy_table(wording.tested(evidence), wording.base(evidence.score)),
        _labelled(*_best_recipe(evidence), *_untested(evidence.remedies)),
        _labelled(*_findings(evidence, of_baseline), *_checks(evidence)),
    ]
    return spaced([block for block in blocks if block.rows])


def _usability(evidence: Evidence, use: Usability) -> Iterator[Row]:
    status, colour, label = USABILITY[use.status]
    yield "Model", literal(status, f"bold {colour}")
    yield "", literal(use.summary)
    if score := evidence.score:
        details = [
            f"{wording.metric(score.metric)}, lower is better",
            wording.treated_interval(score),
        ]
        yield "", literal("; ".join(filter(None, details)), "dim")
    if evidence.partial:
        yield "PARTIAL", literal(wording.partial(evidence), "bold yellow")
    yield label, literal(use.limit)


def _mistakes(evidence: Evidence) -> Iterator[Row]:
    if hits := mistakes.hits(evidence):
        yield "Decisions", literal(f"{mistakes.rule(evidence)} {hits}")
    if (residuals := evidence.residuals) and residuals.segments:
        yield "Worst rows", literal(mistakes.segment_line(residuals.segments[0], residuals))


def spaced(parts: Sequence[RenderableType]) -> Group:
    return Group(*[line for part in parts for line in (Text(), part)][1:])


def as_text(renderable: RenderableType) -> str:
    """Tables wrap at 80 columns. Code stands outside them, and is never broken."""
    text = io.StringIO()
    console = Console(file=text, width=80, force_terminal=False, force_jupyter=False)
    console.print(renderable, soft_wrap=True)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def literal(text: str, style: str = "") -> Text:
    """Rich would read markup in a plain string, and pass on its escape sequences."""
    return Text(wording.printable(text), style)


def _labelled(*rows: Row) -> Table:
    grid = Table.grid(Column(style="bold", width=11), Column(overflow="fold"))
    for row in rows:
        grid.add_row(*row)
    return grid


def _verdict(evidence: Evidence) -> Iterator[Row]:
    colour = VERDICT_COLOURS.get(evidence.verdict, "yellow")
    cause = "".join(f" ({f.code})" for f in evidence.findings[:1] if f.message in evidence.summary)
    yield (
        "Verdict",
        literal(evidence.verdict.upper(), f"bold {colour}") + literal(cause, "not bold"),
    )
    yield "", literal(evidence.summary)
    if evidence.partial:
        yield "PARTIAL", literal(wording.partial(evidence), "bold yellow")


def _data(evidence: Evidence) -> Iterator[Row]:
    if (data := evidence.data) is None:
        return
    yield "Data", literal(wording.data_line(data))
    if data.dropped:
        dropped = [f"{wording.dropped_subject(item)} ({item.reason})" for item in data.dropped]
        yield "Dropped", literal(wording.listing(dropped, MOST_DROPPED))
    said = " ".join(finding.message for finding in evidence.findings)
    if shifts := [shift.message for shift in evidence.shifts if shift.message not in said]:
        if rest := shifts[MOST_DROPPED:]:
            shifts[MOST_DROPPED:] = [f"The report has {len(rest):,} more."]
        yield "Test table", literal(" ".join(shifts))


def _run(run: Run | None) -> Iterator[Row]:
    if run is None:
        return
    yield "Run", literal(wording.run_line(run))
    used = [
        f"{wording.words(role)}: {wording.shortened(name)}" for role, name in run.series.items()
    ]
    if used:
        yield "Series", literal("; ".join(used))
    for note in run.notes:
        yield "Note", literal(note)


def _losses(evidence: Evidence) -> Iterator[Row]:
    history = evidence.history
    if history and history.best_step is not None and not evidence.score:
        best, end = (wording.moment(history, at) for at in (history.best_step, history.steps[-1]))
        last = "not finite" if history.last_value is None else wording.number(history.last_value)
        lowest = wording.number(history.best_value)
        yield "Lowest", literal(f"validation loss {lowest} at {best}", "bold")
        if history.best_step != history.steps[-1]:
            ending = filter(None, [f"{last} at {end}", wording.rise(history)])
            yield "At the end", literal(", ".join(ending))
    if evidence.flow and evidence.flow.layers:
        yield "Gradients", literal(layers.flow_caption(evidence.flow, "step"))


def _layer_table(readings: Sequence[LayerReading]) -> Table:
    shown = layers.notable(readings, MOST_LAYERS)
    among = f" ({len(shown)} of {len(readings):,})" if len(shown) < len(readings) else ""
    table = Table(
        Column(f"Layer{among}", overflow="fold"),
        Column("Output", justify="right", no_wrap=True),
        Column("Gradient", justify="right", no_wrap=True),
        Column("Status", overflow="fold"),
        box=None,
        pad_edge=False,
    )
    for layer in shown:
        sizes = [
            "" if size is None else wording.number(size)
            for size in (layer.activation, layer.gradient)
        ]
        table.add_row(
            literal(layers.label(layer)), *sizes, literal(wording.words(layer.status), "yellow")
        )
    return table


def _score(evidence: Evidence) -> Iterator[Row]:
    if (score := evidence.score) is None:
        return
    named = wording.stages(evidence, score).items()
    stages = [f"{name} {wording.number(error)}" for name, error in named]
    yield "Error", literal(" -> ".join(stages), "bold")
    details = [wording.measured(score), wording.treated_interval(score)]
    yield "", literal("; treated ".join(filter(None, details)))
    if accuracies := wording.accuracies(score):
        yield "Accuracy", literal(accuracies)
    if yardsticks := wording.yardsticks(score):
        errors = [f"{name} {wording.number(error)}" for name, error in yardsticks.items()]
        yield "Yardsticks", literal(", ".join(errors))


def _remedy_table(effects: Sequence[Effect], baseline_error: float | None) -> Table:
    table = Table(
        Column("Remedy", no_wrap=True),
        Column("Setting", overflow="fold"),
        Column("Change", justify="right", no_wrap=True),
        Column("Interval", justify="right", no_wrap=True),
        Column("Outcome", no_wrap=True),
        box=None,
        pad_edge=False,
    )
    for effect in effects:
        table.add_row(
            literal(f"{effect.name} *" if effect.chosen else effect.name),
            literal(effect.setting),
            literal(wording.change(effect.change, baseline_error)),
            literal(wording.interval(effect, baseline_error), "dim"),
            literal(wording.words(effect.outcome), OUTCOME_COLOURS.get(effect.outcome, "")),
        )
    return table


def _best_recipe(evidence: Evidence) -> Iterator[Row]:
    base, name = wording.base(evidence.score), wording.base_name(evidence)
    if base and wording.tested(evidence):
        stars = "; * was chosen" if any(effect.chosen for effect in evidence.remedies) else ""
        error = f"{name}'s validation error, {wording.number(base)}{wording.after_repair(evidence)}"
        yield "", literal(f"changes are of {error}{stars}", "dim")
    if evidence.changes:
        yield "Treated", literal(f"your model with {spell(evidence.changes)}")
    elif evidence.single and evidence.single != evidence.start:
        yield "Recipe", literal(f"the best single one is {evidence.single}")


def _untested(remedies: Sequence[Effect]) -> Iterator[Row]:
    label = "Untested"
    for outcome in wording.UNTESTED:
        if names := [effect.name for effect in remedies if effect.outcome == outcome]:
            yield label, literal(f"{wording.words(outcome)}: {', '.join(names)}")
            label = ""


def _findings(evidence: Evidence, findings: Sequence[Finding]) -> Iterator[Row]:
    summary = "" if evidence.usability else evidence.summary
    for finding in findings[:MOST_FINDINGS]:
        # What the summary and the next step say is not said twice.
        message = f"{finding.code}, as above." if finding.message in summary else finding.message
        advice = "" if finding.advice in evidence.next_step else f" {finding.advice}"
        if advice or finding is not findings[0] or finding.message not in summary:
            yield "Finding", literal(message) + literal(advice, "italic")
    if rest := [finding.code for finding in findings[MOST_FINDINGS:]]:
        yield "Also found", literal(wording.listing(rest, MOST_FINDINGS) + "; see the full report")


def _checks(evidence: Evidence) -> Iterator[Row]:
    if evidence.checks:
        unchecked = wording.listing(checks.open_questions(evidence), MOST_UNCHECKED)
        among = f", among them {unchecked}" if unchecked else ""
        yield "Checks", literal(f"{checks.tally(evidence)}{among}")
