"""Does the optimisation stay sound? The part of that question that the curves answer."""

import math

import numpy as np

from fitdoctor.checks.gains import NOTICEABLE
from fitdoctor.checks.layers import OptimizerSteps, first_non_finite
from fitdoctor.checks.losses import LoggedLosses, Losses
from fitdoctor.checks.registry import Answer, Answers, Question, failed, inconclusive, not_checked
from fitdoctor.checks.shape import FEWEST_READINGS, LARGEST, SURE, CurveShape, averaged
from fitdoctor.checks.studies import Experiments
from fitdoctor.core.phrases import number
from fitdoctor.core.runs import Curve

QUESTION = Question("Does the optimisation stay sound?")

_RUNAWAY = 1e6  # an error over a constant guess's, which shows divergence without any curves
_MOST_SWINGS = 100  # readings that are compared
BLOW_UP = 10  # a training loss over its first value
STALLED = 0.9  # a training loss over that of a constant guess, above which little was learned


@QUESTION.check("diverged", "divergence", "unstable")
def diverged(
    losses: Losses | None,
    steps: OptimizerSteps | None,
    study: Experiments | None,
    *,
    blow_up: float = BLOW_UP,
    risen: float = 0.05,
    given_back: float = 0.5,
) -> Answers:
    """The loss grows, or stops being a number.

    The training loss, the gradients or the last validation loss are not finite. Or the training
    loss, beyond its noise, ends {risen:.0%} above its first value; or passes {blow_up} times that
    and never recovers; or doubles and gives back {given_back:.0%} of its fall. A run that diverged
    is `unstable` whatever the cause.

    If another finding names the cause, fix that. Otherwise train with a tenth of the learning rate
    and gradient clipping, and check the data for NaN and for its scale.
    """
    cause = (
        "Steps that are too large are the usual cause; unscaled data, NaN in the data and the "
        "logarithm of zero are others."
    )
    advice = (
        "Train again with a tenth of the learning rate and gradient clipping. If it still "
        "diverges, check the data for NaN and for its scale."
    )
    if study and any(
        c.remedy == "learning-rate" and c.outcome == "helped" for c in study.comparisons
    ):
        cause = (
            "With a lower learning rate it trains on the same rows, so the steps were too large."
        )
        advice = "Lower the learning rate, or clip the gradients."
    if steps and steps.non_finite:
        step, gradients, weights = steps.non_finite[:3]
        if found := first_non_finite(gradients, weights, "weights"):
            message = f"Training diverged at step {step:,}. {found[0]} {cause}"
            return failed(message, advice, layer=found[1][0], layers=found[1], step=step)
    if study and not losses and study.share(study.train) > _RUNAWAY:
        message = f"Training diverged: the error is {study.errors}, and a constant guess gives"
        return failed(
            f"{message} {number(study.constant)}. {cause}",
            "Standardise the inputs, or lower the learning rate.",
        )
    if not losses or not (len(losses.curves.train) or len(losses.curves.validation)):
        return None if steps else not_checked(Losses.missing)

    def failure(curve: Curve, index: int, name: str, before: str = "") -> Answer:
        step, value = int(curve.steps[index]), curve.values[index]
        ending = f"had reached {number(value)}" if math.isfinite(value) else "was no longer finite"
        message = f"Training diverged: by {losses.at(step)} the {name} loss {ending}{before}."
        where = {"step": step, losses.curves.unit: step}
        return failed(f"{message} {cause}", advice, True, **where)

    curve, validation, train = losses.curves.train, losses.curves.validation, losses.train
    if (non_finite := ~np.isfinite(curve.values)).any():
        return failure(curve, int(non_finite.argmax()), "training")
    if len(validation) and not np.isfinite(validation.values[-1]):
        last_finite = np.flatnonzero(np.isfinite(validation.values)).max(initial=-1)
        return failure(validation, last_finite + 1, "validation")
    if not train or len(train) < 3:
        return None
    began = f", from {number(train.first)} at first"
    if _has_blown_up(losses, train, blow_up):
        return failure(curve, int(curve.values.argmax()), "training", began)
    if _ends_above_its_start(losses, train, risen):
        return failure(curve, -1, "training", began)
    if _has_relapsed(losses, train, given_back):
        return failure(curve, -1, "training", f", after a low of {number(train.values.min())}")
    return None


@QUESTION.check("rate-too-high", "a learning rate that is too high", "unstable")
def rate_too_high(
    run: LoggedLosses,
    *,
    in_step: float = 0.5,
    noticeable: float = 0.01,
    decisive: float = 0.06,
    overshoot: float = 3,
) -> Answers:
    """The steps are so large that the loss swings, or settles far above where it could.

    The two losses swing together, with a correlation above {in_step} and beyond chance, by
    {noticeable:.0%} of the first loss. From {decisive:.0%} that decides the verdict. A training
    loss that passes {overshoot} times its first value, and comes back without halving, is
    inconclusive.

    Lower or decay the learning rate. For a script, the finding names a rate that did better.
    """
    train, validation = run.train, run.validation
    if not (train and validation) or len(validation) < 2 * FEWEST_READINGS:
        return not_checked(f"This takes {2 * FEWEST_READINGS} readings of both losses.")
    if diverged(run, None, None):
        return not_checked("The run diverged.")
    is_swinging = run.swing > noticeable and _swing_together(run, in_step)
    has_overshot = all(
        shape.first > 0 and (shape.values > overshoot * shape.first).sum() > 1
        for shape in (train, validation)
    )
    if has_overshot and not train.has_halved and not (is_swinging and run.swing > decisive):
        return inconclusive(
            f"The training loss shot up from {number(train.first)} to {number(train.values.max())} "
            f"before it came back to {number(train.end)}. Steps that large can leave units dead.",
            "Train again with a lower learning rate or a warm-up, and compare the two runs.",
        )
    if is_swinging:
        return failed(
            "Both losses swing up and down together, so the weights themselves get better and "
            f"worse. {run.ending} A learning rate that is too high is the usual cause; a cyclic "
            "schedule does the same on purpose.",
            f"Keep the weights of {run.at(run.history.best_step)}. Then lower or decay the "
            "learning rate, and see whether the swings shrink.",
            decides=run.swing > decisive,
            swing=run.swing,
        )
    return None


@QUESTION.check("training-loss-rose", "a training loss that rose again", "unstable")
def training_loss_rose(run: LoggedLosses, *, rise: float = 0.1, decisive: float = 0.1) -> Answers:
    """The model got worse even on its training rows, which overfitting does not explain.

    The training loss ends {rise:.0%} above its lowest, beyond its noise, and the validation loss
    has risen with it. That decides the verdict if it is {decisive:.0%} of the first loss.

    Keep the weights of the best step, and lower or decay the learning rate.
    """
    train, validation = run.train, run.validation
    if not (train and validation):
        return not_checked("This takes both losses.")
    if diverged(run, None, None):
        return not_checked("The run diverged.")
    levels = averaged(train.values, 10)
    lowest, last = float(levels.min()), float(levels[-1])
    lost = (last - lowest) / run.to_learn
    if lost <= NOTICEABLE or train.rise <= rise + SURE * train.doubt or train.ends_in_a_jump:
        return None
    if not validation.rises_steadily or validation.end - validation.lowest < (last - lowest) / 2:
        return None
    return failed(
        f"The training loss has risen again, from {number(lowest)} to {number(last)}, "
        f"which overfitting does not do. {run.ending}",
        f"Keep the weights of {run.at(run.history.best_step)}. Then lower or decay the learning "
        "rate.",
        decides=lost > decisive,
        lowest=lowest,
        last=last,
    )


def _swing_together(run: LoggedLosses, in_step: float) -> bool:
    curve = run.curves.validation.finite
    late = curve[len(curve) // 4 :][-_MOST_SWINGS:]
    train = np.array([run.train_at(step) for step in late.steps])
    # Bends, and not moves, since two curves that only fall move together too. Their signs, since
    # one shared spike is no swing.
    own, shared = (np.diff(values.clip(-LARGEST, LARGEST), 2) for values in (late.values, train))
    turns = np.sign(own - np.median(own)) * np.sign(shared - np.median(shared))
    is_alike = np.median(np.abs(shared)) > np.median(np.abs(own)) / 4
    # Two smooth curves bend alike too, as they do under a warm-up, but not back and forth.
    is_alike &= np.count_nonzero(np.diff(np.sign(np.diff(late.values)))) >= 3
    return bool(is_alike and turns.mean() > max(in_step, min(0.85, SURE / math.sqrt(len(own)))))


def _has_blown_up(losses: Losses, train: CurveShape, blow_up: float) -> bool:
    # A first batch may be an easy one.
    values, first = train.values, train.first * math.exp(2 * min(train.noise, 1))
    level = losses.constant or first
    if (bar := max(blow_up * first, level)) <= 0 or train.noise >= 1:
        return False
    blown = np.flatnonzero(values > bar)
    # After one bad batch, a slow run goes on from where it was.
    if len(blown) == 1 and not losses.constant and train.end < values[: blown[0]].min(initial=bar):
        return False
    return len(blown) > 0 and train.end > STALLED * level


def _ends_above_its_start(losses: Losses, train: CurveShape, risen: float) -> bool:
    # A growing penalty or stronger augmentation can lift the training loss of a sound run.
    if losses.validation and losses.validation.fall > 0.2:
        return False
    # Single batches scatter, so their averages are compared.
    first = train.logs[: max(1, train.width // 3) if train.noise > risen else 1]
    error = train.noise * math.sqrt(1 / len(first) + 1 / train.width)
    return train.smooth[-1] - first.mean() > risen + SURE * error


def _has_relapsed(losses: Losses, train: CurveShape, given_back: float) -> bool:
    if train.rise < max(math.log(2), SURE * train.error) or train.ends_in_a_jump:
        return False
    if losses.validation and losses.validation.rise < 0.1:  # Early stopping went back, then.
        return False
    lowest = np.quantile(train.values, 0.05)
    return train.end - lowest > given_back * (train.values[0] - lowest)
