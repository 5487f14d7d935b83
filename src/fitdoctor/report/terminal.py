"""The evidence as a short summary for the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fitdoctor.core.evidence import DataSummary, Effect, Evidence, Finding, Score
from fitdoctor.report import wording

MOST_DROPPED = 3
MOST_FINDINGS = 4
VERDICT_COLOURS = {"good": "green", "improving": "green", "unstable": "red", "no-signal": "red"}
OUTCOME_COLOURS = {"helped": "green", "hurt": "red"}

Row = tuple[str, RenderableType]


def summary(evidence: Evidence) -> RenderableType:
    """The verdict, its evidence and the next step. Colour never carries meaning alone."""
    score = evidence.score
    blocks = [
        _labelled(*_verdict(evidence)),
        _labelled(*_data(evidence.data), *_score(score)),
        _remedy_table(wording.tested(evidence), wording.base(score)),
        _labelled(*_best_recipe(evidence), *_untested(evidence.remedies)),
        _labelled(*_findings(evidence.findings)),
        _labelled(("Next step", _text(evidence.next_step, "bold"))),
    ]
    return Group(*[part for block in blocks if block.rows for part in (Text(), block)][1:])


def _text(text: str, style: str = "") -> Text:
    """Rich would read markup in a plain string, and pass on its escape sequences."""
    return Text(wording.printable(text), style)


def _labelled(*rows: Row) -> Table:
    grid = Table.grid(Column(style="bold", width=11), Column(overflow="fold"))
    for row in rows:
        grid.add_row(*row)
    return grid


def _verdict(evidence: Evidence) -> Iterator[Row]:
    colour = VERDICT_COLOURS.get(evidence.verdict, "yellow")
    yield "Verdict", _text(evidence.verdict.upper(), f"bold {colour}")
    yield "", _text(evidence.summary)
    if evidence.partial:
        yield "PARTIAL", _text(wording.PARTIAL, "bold yellow")


def _data(data: DataSummary | None) -> Iterator[Row]:
    if data is None:
        return
    yield "Data", _text(wording.data_line(data))
    if data.dropped:
        dropped = [f"{wording.dropped_subject(item)} ({item.reason})" for item in data.dropped]
        yield "Dropped", _text(wording.listing(dropped, MOST_DROPPED))


def _score(score: Score | None) -> Iterator[Row]:
    if score is None:
        return
    stages = [f"{name} {wording.number(error)}" for name, error in wording.stages(score).items()]
    yield "Error", _text(" -> ".join(stages), "bold")
    details = [f"{wording.metric(score.metric)}, lower is better", wording.treated_interval(score)]
    yield "", _text("; treated ".join(filter(None, details)))
    if yardsticks := wording.yardsticks(score):
        errors = [f"{name} {wording.number(error)}" for name, error in yardsticks.items()]
        yield "Yardsticks", _text(", ".join(errors))


def _remedy_table(effects: Sequence[Effect], start_error: float | None) -> Table:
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
            _text(effect.name + " *" * effect.chosen),
            _text(effect.setting),
            _text(wording.change(effect.change, start_error)),
            _text(wording.interval(effect, start_error), "dim"),
            _text(wording.words(effect.outcome), OUTCOME_COLOURS.get(effect.outcome, "")),
        )
    return table


def _best_recipe(evidence: Evidence) -> Iterator[Row]:
    if evidence.single and evidence.single != evidence.start:
        yield "* Chosen", _text(f"as part of the best single recipe: {evidence.single}")


def _untested(remedies: Sequence[Effect]) -> Iterator[Row]:
    label = "Untested"
    for outcome in wording.UNTESTED:
        if names := [effect.name for effect in remedies if effect.outcome == outcome]:
            yield label, _text(f"{wording.words(outcome)}: {', '.join(names)}")
            label = ""


def _findings(findings: Sequence[Finding]) -> Iterator[Row]:
    for finding in findings[:MOST_FINDINGS]:
        yield "Finding", _text(finding.message) + _text(f" {finding.advice}", "italic")
    if rest := [finding.code for finding in findings[MOST_FINDINGS:]]:
        yield "Also found", _text(wording.listing(rest, MOST_FINDINGS) + "; see the full report")
