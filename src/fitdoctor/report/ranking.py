"""Several runs side by side, best first."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fitdoctor.core.evidence import Evidence
from fitdoctor.report import wording
from fitdoctor.report.terminal import VERDICT_COLOURS, literal

APART = "Losses of different names or formats may measure different things, so are ranked apart."
CAVEAT = "A ranking holds only among runs with the same loss and the same validation data."


def ranked(runs: Sequence[Evidence]) -> dict[str, list[Evidence]]:
    """The runs under the name of their validation loss, lowest first. Those with none are last."""
    groups: dict[str, list[Evidence]] = {}
    for evidence in sorted(runs, key=lambda run: (_best(run) is None, _best(run) or 0)):
        run, title = evidence.run, ""
        if run and _best(evidence) is not None:
            title = f"{run.series.get('validation')} ({run.format})"
        groups.setdefault(title, []).append(evidence)
    return dict(sorted(groups.items(), key=lambda group: (not group[0], -len(group[1]), group[0])))


def comparison(runs: Sequence[Evidence]) -> RenderableType:
    groups = ranked(runs)
    parts: list[RenderableType] = []
    for title, group in groups.items():
        heading = f"By lowest {title}" if title else "Not ranked: no finite validation loss"
        parts += [literal(heading, "bold"), _table(group, bool(title)), Text()]
    if len(groups.keys() - {""}) > 1:
        parts.append(literal(APART, "dim"))
    if any(title and len(group) > 1 for title, group in groups.items()):
        parts.append(literal(CAVEAT, "dim"))
    return Group(*parts)


def _best(evidence: Evidence) -> float | None:
    return evidence.history.best_value if evidence.history else None


def _table(runs: list[Evidence], ranks: bool) -> Table:
    figures = ["Lowest", "At", "Last"] if ranks else ["Last training loss"]
    table = Table(
        Column("#" if ranks else "", justify="right", no_wrap=True),
        Column("Run", overflow="fold"),
        Column("Verdict", no_wrap=True),
        *(Column(name, justify="right", no_wrap=True) for name in figures),
        box=None,
        pad_edge=False,
    )
    for place, evidence in enumerate(runs, 1):
        run, history = evidence.run, evidence.history
        assert run and history
        cells = [wording.number(history.train[-1] if history.train else None)]
        if ranks:
            at = f"{history.unit} {history.best_step}"
            cells = [wording.number(history.best_value), at, wording.number(history.last_value)]
        verdict = literal(evidence.verdict, VERDICT_COLOURS.get(evidence.verdict, "yellow"))
        table.add_row(str(place) if ranks else "", literal(run.name), verdict, *map(literal, cells))
    return table
