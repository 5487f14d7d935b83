"""The rule for an ignored class in a table's treated model."""

from dataclasses import dataclass

import numpy as np

from fitdoctor.checks import rates
from fitdoctor.checks.registry import Answers, Observation, failed, not_checked
from fitdoctor.checks.studies import Experiments, TableReading
from fitdoctor.core.arrays import Ints
from fitdoctor.core.evidence import Threshold
from fitdoctor.core.phrases import listing, percent

_OFFERED_RECALLS = 0.25, 0.5, 0.8


@dataclass(frozen=True, eq=False)
class ClassDecisions(Observation):
    missing = "This takes a model of classes, and its decisions on unseen rows."

    rows: Ints  # (classes,) that were scored
    right: Ints
    thresholds: list[Threshold]  # for the rarer of two classes, rising
    is_ours: bool  # and so takes --threshold


@rates.QUESTION.also("class-ignored")
def class_ignored(
    decisions: ClassDecisions,
    table: TableReading,
    study: Experiments,
    *,
    rows: int = 10,
    rare: float = 0.25,
    found: float = 0.1,
) -> Answers:
    """For a table, the same holds for the treated model and a class with {rows} scored rows. The
    finding offers thresholds, and does not change the verdict."""
    if not study.signal:
        return not_checked("No model does better than a constant guess on any class.")
    sizes, right, classes = decisions.rows, decisions.right, table.summary.classes
    is_rare = (sizes >= rows) & (sizes < rare * sizes.max())
    if not len(ignored := np.flatnonzero(is_rare & (right <= found * sizes))):
        return None
    at = int(ignored[sizes[ignored].argmax()])
    offered = _offered(decisions.thresholds)
    choices = " or ".join(
        f"{each.threshold:g} (recall {each.recall:.0%}, precision {each.precision:.0%})"
        for each in offered
    )
    how = "predict with --threshold" if decisions.is_ours else "set its threshold to"
    advice = "To predict rare classes too, fit again with --metric balanced_accuracy"
    advice += f", or {how} {choices}." if offered else "."
    others = listing([classes[label] for label in ignored if label != at], 3, repr)
    likewise = f" The same goes for {others}." if others else ""
    if table.guessed_classes:
        advice = (
            f"If the target is a count or an amount, fit again with --task regression. {advice}"
        )
    return failed(
        f"The treated model {'hardly ever' if right[at] else 'never'} finds class {classes[at]!r}: "
        f"{right[at]:,} of its {sizes[at]:,} validation rows. It makes up only "
        f"{percent(sizes[at] / sizes.sum())} of the rows, so it is seldom the likeliest class."
        f"{likewise}",
        advice,
        decides=False,
        columns=[table.summary.target],
        classes=[classes[label] for label in ignored],
        thresholds=[each.threshold for each in offered],
        recall=[each.recall for each in offered],
        precision=[each.precision for each in offered],
    )


def _offered(thresholds: list[Threshold]) -> list[Threshold]:
    useful = [each for each in thresholds if 0.1 < each.recall < 1]
    nearest = [min(useful, key=lambda t: abs(t.recall - r)) for r in _OFFERED_RECALLS if useful]
    return list(dict.fromkeys(nearest))
