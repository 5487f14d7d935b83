"""Does the fit carry over to new rows?"""

import math

import numpy as np

from fitdoctor.checks.gains import NOTICEABLE
from fitdoctor.checks.losses import WIDE_GAP, LoggedLosses, Losses
from fitdoctor.checks.registry import Answers, Question, failed, inconclusive, not_checked, passed
from fitdoctor.checks.shape import FEWEST_READINGS, SURE, CurveShape, forecast_gain, has_turned_up
from fitdoctor.checks.signal import is_at_chance
from fitdoctor.checks.studies import GAP, LARGE_GAP, Experiments, lowering
from fitdoctor.core.phrases import number

QUESTION = Question(
    "Does that carry over to new rows?",
    ("broken", "unstable", "no-signal", "underfit", "improving"),
)

_REGULARISE = "more data or augmentation, weight decay, dropout, or a smaller model."
_LOG_VALIDATION = (
    "Log the loss on held-out data after each epoch, under a name such as val_loss, or say which "
    "series it is."
)
_FAR_APART = 2  # validation over training loss
_ACCURACY_KEPT = 0.01
_RISE, _OF_FIRST_LOSS = 0.07, 0.04


@QUESTION.check("overfit", "overfitting", "overfit")
def overfit(
    study: Experiments | None,
    losses: Losses | None,
    *,
    gap: float = WIDE_GAP,
    rise: float = _RISE,
    of_first_loss: float = _OF_FIRST_LOSS,
    lost_score: float = 0.05,
    swing: float = 0.1,
) -> Answers:
    """The model learns quirks of its training rows that do not hold for new ones.

    The validation error lies above the training error by {gap:.0%} of what there was to learn,
    which is the error of a constant guess, or else the first loss.

    In a study, a smaller gap counts if a remedy or a reference model gains without fitting the
    training rows more closely.

    In a run, a lasting rise in the validation loss, of {rise:.0%} of its lowest value and
    {of_first_loss:.0%} of the first loss, counts too, if the training loss does not share it.

    Without a validation loss, a score must lose {lost_score:.0%} for good, or trail the same score
    on the training examples by {gap:.0%} of its first shortfall, taken as at least half its range.

    Losses that keep their ratio as they fall are on different scales, and have no gap. A validation
    loss that scatters by {swing:.0%} of the first loss is inconclusive.

    Stop at the best step. Then try more data or augmentation, weight decay, dropout or a smaller
    model. A study says which of these helped.
    """
    turned = bool(losses and has_risen(losses, rise, of_first_loss))
    if study:
        return _by_experiments(study, gap, turned)
    if not isinstance(losses, LoggedLosses):
        return not_checked(Experiments.missing)
    train, validation, keep = losses.train, losses.validation, losses.at(losses.history.best_step)
    if not validation:
        return _by_score(losses, lost_score, gap)
    if turned:
        return failed(
            f"The model overfits: its validation loss was lowest, {losses.lowest}, and has since "
            f"risen to {number(losses.history.last_value)}.",
            f"Stop at {keep}, and keep those weights. Then try {_REGULARISE}",
        )
    if len(validation) < FEWEST_READINGS:
        return inconclusive(
            f"There are too few readings ({len(validation)}) to show a trend. {losses.ending}",
            f"Validate more often or train longer, for {FEWEST_READINGS} readings or more.",
        )
    if train and _is_far_apart(losses, train, validation, gap):
        return failed(
            f"The model overfits: its training loss ends at {number(losses.train_at())}, far "
            f"below its validation loss of {number(losses.history.last_value)}. The validation "
            "loss does not clearly rise, so stopping early would not cure this.",
            f"Try {_REGULARISE}",
        )
    if losses.swing > swing:
        return inconclusive(
            f"The validation loss swings too widely to show a trend. {losses.ending}",
            "Steady it with a lower learning rate or more validation data, then diagnose again.",
        )
    if validation.ends_in_a_jump and np.ptp(validation.values[-2:]) > NOTICEABLE * losses.to_learn:
        return inconclusive(
            f"The last reading jumps, and one bad reading is not a trend. {losses.ending}",
            f"Keep the weights of {keep}, and see whether the loss returns.",
        )
    if max(validation.end, validation.values[-1]) - validation.lowest > 2 * swing * losses.to_learn:
        return inconclusive(
            f"The run ends well above its best, and the curves do not show why. {losses.ending}",
            f"Keep the weights of {keep}. Validate on more examples, and see whether that remains.",
        )
    state = "The run has levelled off"
    if forecast_gain(validation, train) > NOTICEABLE:
        state = "The validation loss changes only slowly by now"
    scales = ""
    if train and losses.gap < gap / 2 and validation.end - train.end > gap * losses.to_learn:
        scales = " The two losses are far apart from the start, so their gap was not judged."
    advice = f"Keep the weights of {keep}."
    if losses.curves.target_loss is None:
        advice += " To see whether it underfits, try a larger model."
    return passed(f"{state}, with no clear sign of overfitting. {losses.ending}{scales}", advice)


@QUESTION.check("overconfident", "growing overconfidence")
def overconfident(losses: Losses, *, rise: float = 0.1, kept: float = _ACCURACY_KEPT) -> Answers:
    """The model makes no more mistakes than before, but it grows surer of its wrong answers.

    The validation loss rises by {rise:.0%}, while accuracy or a score like it loses less than
    {kept:.0%}.

    If you need only the predicted class, choose the checkpoint by its score. If you need
    probabilities, stop at the lowest validation loss or calibrate them.
    """
    return _score_after_rise(losses, rise, kept, holds=True)


@QUESTION.check("lost-accuracy", "a score that falls as the loss rises")
def lost_accuracy(run: LoggedLosses, *, rise: float = 0.1, kept: float = _ACCURACY_KEPT) -> Answers:
    """As the validation loss rises, the model also makes more mistakes.

    The validation loss rises by {rise:.0%}, and the score loses more than {kept:.0%}.

    Keep the weights from before the score fell.
    """
    return _score_after_rise(run, rise, kept, holds=False)


def _by_experiments(study: Experiments, gap: float, turned: bool) -> Answers:
    who, tighter = study.who.capitalize(), study.gains.tighter
    least = LARGE_GAP if study.drift else GAP  # The drift's part of the gap is only an estimate.
    if (study.gap > gap and study.gap_exceeds(LARGE_GAP)) or (tighter and study.gap_exceeds(least)):
        kind = ", where it rises as training goes on" if turned else ""
        remedy = lowering(tighter[0]) if tighter else "No remedy that was tried clearly helps."
        return failed(
            f"{who} overfits: it learns quirks of its training rows. Its error is "
            f"{study.errors}{kind}. {remedy}",
            "Try a model that is less flexible.",
        )
    for comparison in sorted(study.comparisons, key=lambda each: each.difference.change):
        if study.may_be_worthwhile(comparison):
            gain = lowering(comparison) if comparison.difference.gain >= 0.01 else ""
            summary = (
                f"The error of {study.who} is {study.errors}. The experiments show neither "
                f"underfitting nor overfitting, and cannot rule out a worthwhile gain. {gain}"
            )
            return inconclusive(summary.strip(), "Run the study on more rows, if you have them.")
    rivals = "No remedy" if study.no_reference else "No remedy and no reference model"
    return passed(
        f"{who} suits this data. Its error is {study.errors}, against {number(study.constant)} for "
        f"a constant guess. {rivals} lowers it by enough to matter.",
        "Keep the model as it is.",
    )


def has_risen(losses: Losses, rise: float = _RISE, of_first_loss: float = _OF_FIRST_LOSS) -> bool:
    """Whether the validation loss has turned up for good, by more than the training loss has."""
    validation, history = losses.validation, losses.history
    if not validation or not has_turned_up(validation, rise):
        return False
    risen = min(validation.values[-1], validation.end) - validation.lowest
    if train := losses.train:
        then, now = losses.train_at(history.best_step or 0), losses.train_at()
        if now - then > risen / 2 and train.noise < 2 * validation.noise + rise:
            return False
        # A rigid model passes by the best fit to other rows on its way to the best fit to its own.
        is_rigid = train.has_settled and validation.has_settled and not losses.is_fitted
        if is_rigid and validation.end < _FAR_APART * train.end:
            return False
    return risen > of_first_loss * losses.to_learn


def _is_far_apart(run: LoggedLosses, train: CurveShape, validation: CurveShape, gap: float) -> bool:
    target, metric = run.curves.target_loss, run.metric
    if target is not None and train.end < target < validation.values.min() - 0.05 * abs(target):
        return True
    if is_at_chance(run):
        return True
    if metric and metric.is_accuracy and metric.shares[-1] > 0.95:
        return False  # The first loss came after most of the learning.
    if 0 < validation.end < _FAR_APART * train.end:
        gap *= 1.5  # A poor fit to both sets differs by as much through luck.
    return run.gap - 2 * validation.doubt * abs(validation.end) / run.to_learn > gap


def _by_score(run: LoggedLosses, lost_score: float, gap: float) -> Answers:
    """With no validation loss, only a lasting fall in a score, or a wide gap, is a verdict."""
    train, trend = run.train, ""
    if train:
        trend = f" The training loss has one reading, {number(train.end)}."
        if len(train) > 1:
            trend = f" The training loss goes from {number(train.first)} to {number(train.end)}."
    if not (metric := run.metric):
        summary = "There is no validation loss, so nothing shows how the model does on unseen data."
        return inconclusive(summary + trend, _LOG_VALIDATION)
    steps, values, shape = metric.curve.steps, metric.curve.values, CurveShape(metric.curve.values)
    sign = 1 if metric.higher_is_better else -1
    top, smooth = int((sign * values).argmax()), sign * shape.smooth
    best = f"{number(values[top])} at {run.at(steps[top])}"
    state = f"{metric.name} ends at {number(values[-1])}; its best is {best}."
    if values[top] == values[-1]:
        state = f"{metric.name} ends at its best, {best}."
    seen = CurveShape.of(metric.train)
    if seen:
        trend += f" On the training examples, the score ends at {number(seen.values[-1])}."
    if len(values) >= FEWEST_READINGS:
        if smooth.max() - smooth[-1] > max(-math.log1p(-lost_score), SURE * shape.error):
            stop = f"Stop at {run.at(steps[top])}, and keep those weights."
            return failed(f"The model overfits: {state}", f"{stop} Then try {_REGULARISE}")
        if seen and metric.classifies and metric.higher_is_better:
            perfect = 100 if max(values.max(), seen.values.max()) > 1.001 else 1
            if seen.end - shape.end > gap * max(perfect / 2, perfect - values[0]):
                return failed(
                    f"The model overfits: it scores {number(seen.values[-1])} on its training "
                    f"examples, while {state} The score does not clearly fall, so stopping early "
                    "would not cure this.",
                    f"Try {_REGULARISE}",
                )
        late_gain = smooth[-1] - smooth[2 * len(smooth) // 3]
        is_falling = train and len(train) > 2 and train.slope(0.5, 1)[0] > 0.1
        if late_gain < lost_score / 5 and is_falling and not seen:
            return inconclusive(
                f"{metric.name} has levelled off at {shape.end:.2g}, while the training loss keeps "
                f"falling, to {number(run.train_at())}. What the model still learns does not "
                "carry over to new data. Whether it overfits depends on its score on the training "
                "examples.",
                f"Training for longer will not help. Measure {metric.name} on training examples "
                f"too. If it is much higher there, try {_REGULARISE}",
            )
    summary = f"There is no validation loss to judge the run by. {state}"
    return inconclusive(summary + trend, _LOG_VALIDATION)


def _score_after_rise(losses: Losses, rise: float, kept: float, holds: bool) -> Answers:
    """For a validation loss that has risen: whether the predictions got worse, or only surer."""
    metric, history = losses.metric, losses.history
    if not (metric and metric.higher_is_better and metric.classifies and losses.validation):
        return not_checked("This takes a validation loss, and a score such as accuracy.")
    if not has_turned_up(losses.validation, math.log1p(rise)):
        return None
    if losses.validation.values[-1] - losses.validation.values.min() < losses.to_learn / 100:
        return None
    steps, scores, best = metric.curve.steps, metric.shares, losses.at(history.best_step)
    shape = CurveShape(scores)
    then, now = float(np.interp(history.best_step or 0, steps, scores)), float(scores[-1])
    # One poor last score is no more a trend than one poor last loss.
    slack = min(SURE * shape.noise * abs(shape.end), kept) + max(0, shape.end - now)
    if (then - now <= kept + slack) != holds:
        return None
    top = f"{losses.at(steps[scores.argmax()])} ({scores.max():.1%})"
    message = (
        f"The predictions got worse, not only surer: {metric.name} falls from {then:.1%} at {best} "
        f"to {now:.1%}."
    )
    advice = f"{metric.name} is highest at {top}."
    if holds:
        message = (
            f"The model grows overconfident: after {best} its validation loss rises from "
            f"{number(history.best_value)} to {number(history.last_value)}, while {metric.name} "
            f"holds ({then:.1%}, then {now:.1%})."
        )
        advice = (
            f"If only {metric.name} matters, keep {top}. If the probabilities matter, keep {best}, "
            "or calibrate them by temperature scaling."
        )
    return failed(message, advice, accuracy_at_best=then, last_accuracy=now)
