"""Does the model fit its training rows as well as they can be fitted?"""

import math

from fitdoctor.checks.gains import WORTHWHILE_GAIN
from fitdoctor.checks.losses import WIDE_GAP, LoggedLosses
from fitdoctor.checks.registry import Answers, Question, failed, inconclusive, not_checked, passed
from fitdoctor.checks.shape import FEWEST_READINGS, SURE, forecast_gain
from fitdoctor.checks.signal import MORE_TIME, is_at_chance
from fitdoctor.checks.studies import Experiments, lowering
from fitdoctor.core.phrases import number, percent

QUESTION = Question(
    "Does the model fit its training rows as well as they can be fitted?",
    ("broken", "unstable", "no-signal"),
)

_CURVES_ALONE = not_checked("Curves alone cannot show whether another model would do better.")


@QUESTION.check("improving", "a run that ended too soon", "improving")
def improving(run: LoggedLosses, *, gain: float = 0.03, of_first_loss: float = 0.02) -> Answers:
    """The model was still getting better when training ended.

    From the recent slopes of both losses, training as long again should lower the validation loss
    by {gain:.0%} beyond its noise, and by {of_first_loss:.0%} of the first loss. If the training
    loss falls as fast and noise hides the validation loss's trend, that is inconclusive. A study
    measures this instead, as the remedy `longer-training`.

    Train for longer, with early stopping, and stretch any schedule to match.
    """
    train, validation = run.train, run.validation
    if not validation or len(validation) < FEWEST_READINGS:
        return not_checked(f"This takes {FEWEST_READINGS} readings of the validation loss.")
    # With a wide gap and little training loss left, more training is not what the model lacks.
    if validation.rises_steadily or (run.is_fitted and run.gap > WIDE_GAP):
        return None
    least = of_first_loss * run.to_learn / abs(validation.end) if validation.end else math.inf
    expected = forecast_gain(validation, train)
    if expected > max(least, gain + SURE * validation.error) and not validation.ends_in_a_jump:
        return failed(
            f"The model was still improving when training ended. {run.ending}",
            "Train for longer, with early stopping. Stretch any schedule of the rate to match.",
        )
    if not train or len(train) < FEWEST_READINGS or validation.error < gain:
        return None
    slope, error = validation.slope(0.5, 1)
    if min(forecast_gain(train, None), slope + error) <= max(least, gain + SURE * train.error):
        return None
    return inconclusive(
        "The training loss was still falling when training ended, and the validation loss is too "
        f"noisy to show whether it follows. {run.ending}",
        "Train for longer, with early stopping, and validate on more examples.",
    )


@QUESTION.check("underfit", "underfitting", "underfit")
def underfit(
    study: Experiments | None,
    run: LoggedLosses | None,
    *,
    far_off: float = 1.5,
    short_of_target: float = 0.05,
    creep: float = 0.05,
) -> Answers:
    """The model misses a pattern even in its training rows.

    In a study, a remedy or a reference model clearly lowers the validation error, and lowers the
    training error by at least half as much; or the training error is {far_off} times that of a
    constant guess.

    Curves show it only against a level that you give: the score stays at chance while the training
    loss does not halve, or both losses level off {short_of_target:.0%} above the target loss. A
    loss that has fallen by less than {creep:.0%}, and has not settled, is inconclusive.

    Make the model larger or more flexible, regularise it less, or train it for longer. A study says
    which of these helped.
    """
    if study:
        return _by_experiments(study, far_off)
    assert run
    train, validation, target = run.train, run.validation, run.curves.target_loss
    if is_at_chance(run) and not (train and train.has_halved):
        return failed(
            "The model has learned next to nothing: it does as well as guessing.",
            "Check the labels, the loss and the learning rate before you enlarge the model.",
        )
    if not validation or len(validation) < FEWEST_READINGS:
        return _CURVES_ALONE
    if target is not None:
        best = validation.values.min()
        if best - target <= short_of_target * abs(target):
            return passed("The validation loss has reached the target.")
        if train and train.end < target:
            return passed("The training loss has passed the target.")
        return failed(
            f"The model underfits: its validation loss gets no lower than {number(best)}, where "
            f"{target:g} is within reach.",
            "Try a larger model, better inputs, or less regularisation.",
        )
    shapes = [shape for shape in (train, validation) if shape]
    if all(shape.fall < creep / 10 + SURE * shape.noise for shape in shapes) or (
        train and train.fall < creep and train.is_steady
    ):
        moved = percent(abs(math.expm1(-shapes[0].fall)))
        return inconclusive(
            f"The loss has hardly moved, by {moved} in all. The model may have learned all that it "
            f"can before the first reading, or it may not be learning at all. {run.ending}",
            "Log the loss before the first step too, and a metric such as accuracy. If nothing is "
            "learned, try a learning rate ten times higher, and check that gradients reach the "
            "weights.",
        )
    return _CURVES_ALONE


def _by_experiments(study: Experiments, far_off: float) -> Answers:
    who = study.who.capitalize()
    if study.share(study.train) > far_off and study.metric.for_classes:
        return inconclusive(
            f"Even on its training rows, the error of {study.who} is {number(study.train)}, "
            f"against {number(study.constant)} for a constant guess. Class weights or resampling "
            "do that on purpose; otherwise it has not been trained enough.",
            "If the classes are weighted on purpose, run this again with balanced_accuracy or auc "
            "as the metric. If not, scale the inputs and train for longer.",
        )
    if study.share(study.train) > far_off:
        return failed(
            f"{who} underfits: even on its training rows its error is {number(study.train)}, "
            f"against {number(study.constant)} for a constant guess. The usual cause is targets or "
            "inputs that were not scaled, or too little training.",
            "Standardise the targets and the inputs: subtract the mean and divide by the standard "
            "deviation. Then run this again.",
        )
    if closer := study.gains.closer:
        return failed(
            f"{who} underfits: it misses part of the pattern even in the rows that it learns from. "
            f"Its error is {study.errors}. {lowering(closer[0])}",
            "Use a more flexible model, or give this one inputs that suit the pattern.",
        )
    if study.cut_short:
        summary = f"The error of {study.who} is {study.errors}. {study.cut_short} before the"
        return inconclusive(f"{summary} experiments could say why.", MORE_TIME)
    if (
        "accuracy" in study.metric.name
        and study.validation > (1 - WORTHWHILE_GAIN) * study.constant
    ):
        return inconclusive(
            f"The inputs hold a signal, yet {study.who} names the class hardly better than a "
            f"constant guess: its error is {number(study.validation)}, against "
            f"{number(study.constant)}. That is usual where a rare class is seldom predicted.",
            "Weight the classes, or lower the threshold at which the rare class is predicted.",
        )
    for comparison in sorted(study.comparisons, key=lambda each: each.difference.change):
        if study.fits_closer(comparison) and study.may_be_worthwhile(comparison):
            return inconclusive(
                f"The error of {study.who} is {study.errors}. It may underfit: "
                f"{comparison.subject[0].lower()}{comparison.subject[1:]} fits the training rows "
                "better, but there are too few rows to tell whether that carries over.",
                "Run the study on more rows, if you have them.",
            )
    if study.no_reference:
        return not_checked(study.no_reference)
    return passed("No remedy and no reference model gains by fitting the rows more closely.")
