"""Does the optimisation stay sound? The part of that question that the data's scale answers."""

from fitdoctor.checks.registry import Answers, Question, failed, not_checked, passed
from fitdoctor.checks.training import (
    FinalLosses,
    InputScales,
    Scale,
    TargetScale,
    Trials,
    Variation,
)
from fitdoctor.core.phrases import number, percent

QUESTION = Question("Are the inputs and the targets on a scale that suits training?", ("broken",))

_LARGE, _SMALL = 20, 0.02  # root mean squares
_GAIN, _FITTED = 0.3, 0.02
_UNTRIED = not_checked("The scale is unusual, but its effect could not be measured.")
_HARMLESS = passed("The scale is unusual, but standardising does not help.")


@QUESTION.check("unscaled-inputs", "inputs on a scale that hinders training", "underfit")
def unscaled_inputs(
    inputs: InputScales,
    targets: TargetScale | None,
    outcome: FinalLosses | None,
    trials: Trials | None,
    *,
    large: float = _LARGE,
    small: float = _SMALL,
    gain: float = _GAIN,
    fitted: float = _FITTED,
) -> Answers:
    """The inputs are so large or so small that training makes poor progress.

    An input column's size is above {large:g}, or that of all is below {small:g}. The loss ends
    above {fitted:.0%} of a constant guess's, and the first steps lower it by {gain:.0%} more with
    standardised inputs.

    Standardise each column with the mean and the standard deviation of the training rows.
    """
    if not _is_badly_scaled(inputs.train, large, small):
        return None
    if not (outcome and trials):
        return _UNTRIED
    control = Variation(
        scales_targets=bool(targets and _is_badly_scaled(targets.scale, large, small))
    )
    change = control._replace(scales_inputs=True)
    if outcome.worse_share < fitted:
        return _HARMLESS
    if not trials.losses(change):
        return _UNTRIED
    if not trials.helps(change, 1 - gain, control):
        return _HARMLESS
    at = int(inputs.train.sizes.argmax())
    return failed(
        f"The inputs are not scaled: the largest, in column {at}, has "
        f"{_mean_and_std(inputs.train, at)}. {_effect(trials, change, outcome, 'inputs')}",
        "Standardise each input column: subtract its mean in the training rows, and divide by its "
        "standard deviation there.",
        column=at,
        size=float(inputs.train.sizes[at]),
    )


@QUESTION.check("unscaled-targets", "targets on a scale that hinders training", "underfit")
def unscaled_targets(
    targets: TargetScale,
    inputs: InputScales | None,
    outcome: FinalLosses | None,
    trials: Trials | None,
    *,
    large: float = _LARGE,
    small: float = _SMALL,
    gain: float = 0.5,
    fitted: float = _FITTED,
) -> Answers:
    """The targets are so large or so small that training makes poor progress.

    The targets' size is above {large:g} or below {small:g}. The loss ends above {fitted:.0%} of a
    constant guess's, and with standardised targets the first steps alone leave {gain:.0%} less of
    it than the whole run did.

    Train on standardised targets, and scale the predictions back.
    """
    if not _is_badly_scaled(targets.scale, large, small):
        return None
    if not (outcome and trials):
        return _UNTRIED
    control = Variation(scales_inputs=bool(inputs and _is_badly_scaled(inputs.train, large, small)))
    change = control._replace(scales_targets=True)
    if outcome.worse_share < fitted:
        return _HARMLESS
    if not trials.losses(change):
        return _UNTRIED
    is_better = trials.end(change) < (1 - gain) * min(outcome.unlearned, 1.5)
    if not (is_better and trials.helps(change, 1 - gain / 2, control)):
        return _HARMLESS
    at = int(targets.scale.sizes.argmax())
    return failed(
        f"The targets are not scaled: they have {_mean_and_std(targets.scale, at)}. "
        f"{_effect(trials, change, outcome, 'targets')}",
        "Train on (target - mean) / std, with both numbers from the training rows, and scale the "
        "predictions back.",
        size=float(targets.scale.sizes[at]),
    )


def result_of(outcome: FinalLosses) -> str:
    """As a clause."""
    if outcome.unlearned >= 10:
        return "your run diverged"
    return f"your whole run ended at {percent(outcome.unlearned)}"


def _is_badly_scaled(scale: Scale, large: float, small: float) -> bool:
    return bool(scale.sizes.max() > large or 0 < scale.sizes.max() < small)


def _mean_and_std(scale: Scale, at: int) -> str:
    mean, std = number(float(scale.mean[at])), number(float(scale.std[at]))
    return f"a mean of {mean} and a standard deviation of {std}"


def _effect(trials: Trials, change: Variation, outcome: FinalLosses, what: str) -> str:
    return (
        f"With standardised {what}, {len(trials.losses(change)):,} steps on a copy brought the "
        f"loss to {percent(trials.end(change))} of that of a constant guess; {result_of(outcome)}."
    )
