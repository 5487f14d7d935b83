"""Can anything be learned from these inputs?"""

import math

import numpy as np

from fitdoctor.checks.losses import LoggedLosses
from fitdoctor.checks.registry import Answers, Question, failed, inconclusive, not_checked, passed
from fitdoctor.checks.shape import CurveShape
from fitdoctor.checks.studies import Experiments, TableReading
from fitdoctor.core.phrases import listing, number

QUESTION = Question("Can anything be learned from these inputs?", ("broken", "unstable"))

MORE_TIME = "Let it run to its end, with a larger budget or none."
_NEAR_CHANCE = 0.05


@QUESTION.check("no-signal", "inputs that say nothing about the target", "no-signal")
def no_signal(study: Experiments, table: TableReading | None) -> Answers:
    """Nothing that was tried predicts the target better than a guess that ignores the inputs.

    Neither the treated model nor a reference model clearly beats a constant guess, by log loss,
    RMSE or MAE. Without a reference model this is never claimed.

    Check that the targets belong to their rows. Then look for more informative inputs, or more
    rows.
    """
    if study.signal:
        return passed("A model predicts the target clearly better than a constant guess.")
    if study.cut_short:
        return inconclusive(f"{study.cut_short} before any model beat a constant guess.", MORE_TIME)
    if study.no_reference:
        return inconclusive(
            f"With no remedy does {study.who} beat a constant guess. Either the inputs say nothing "
            f"about the target, or this model cannot find it. {study.no_reference}",
            "Try a model of another kind on the same rows. If that fails too, check the targets.",
        )
    unused = table.summary.unused_columns if table else []
    withheld = f" They were not given {listing(unused, 3, repr)}." if unused else ""
    return failed(
        "No model that was tried, linear or flexible, predicts the target clearly better than a "
        f"constant guess, whose error is {number(study.constant)}.{withheld}",
        "Check that the targets belong to their rows. Then look for more informative inputs, or "
        "more rows.",
    )


@QUESTION.check("at-chance", "a score no better than guessing")
def at_chance(run: LoggedLosses, *, near: float = _NEAR_CHANCE) -> Answers:
    """The validation score is no better than guessing.

    The validation score gets less than {near:.0%} of the way from chance to perfect. Chance is the
    level that you give, or that of the metric, such as 0.5 for AUC.

    No number of classes is ever inferred from a loss alone, but an accuracy that never rises counts
    where it equals the chance that the loss gives to the right answer, as it does for any even
    guess.

    Make sure that the model can memorise one batch. If it cannot, check the loss and the learning
    rate. If it can, check the labels in both sets.
    """
    if not run.metric or (chance := chance_level(run)) is None:
        return not_checked("What guessing would score is not known. It can be given as chance.")
    if not is_at_chance(run, near):
        return None
    return failed(
        f"The model does no better than guessing: {run.metric.name} ends at "
        f"{number(run.metric.shares[-1])}, and guessing scores {number(chance)}. The labels may "
        "not match their inputs, the learning rate may be far off, or the inputs may hold no "
        "signal.",
        "Make sure that the model can memorise one batch. If it cannot, check the loss and try "
        "rates ten times lower and higher. If it can, check the labels in both sets.",
        chance=chance,
    )


def chance_level(run: LoggedLosses) -> float | None:
    metric, validation = run.metric, run.validation
    if not metric or not metric.higher_is_better:
        return None
    if metric.chance is not None:
        return metric.chance / 100 if metric.classifies and metric.chance > 1 else metric.chance
    if not (metric.is_accuracy and validation and run.train and 0.6 < validation.values.min() < 20):
        return None
    level, lowest = math.exp(-float(validation.values.min())), run.train.values.min()
    is_even = (
        abs(np.median(metric.shares) - level) < level / 4 and abs(lowest + math.log(level)) < 0.1
    )
    return level if is_even and metric.shares[0] > level / 2 else None


def is_at_chance(run: LoggedLosses, near: float = _NEAR_CHANCE) -> bool:
    if not run.metric or (chance := chance_level(run)) is None:
        return False
    shape = CurveShape(run.metric.shares)
    return np.sort(shape.values)[-shape.width :].mean() <= chance + near * (1 - chance)
