"""What is worth knowing about the curves, and changes no verdict."""

import math

import numpy as np

from fitdoctor.checks.gains import NOTICEABLE
from fitdoctor.checks.generalisation import has_risen
from fitdoctor.checks.losses import LoggedLosses
from fitdoctor.checks.optimisation import diverged
from fitdoctor.checks.registry import Answers, Question, failed, not_checked
from fitdoctor.core.phrases import number, percent

QUESTION = Question("What else is worth knowing about the curves?")

_NO_VALIDATION = not_checked("There is no validation loss.")


@QUESTION.check("slight-rise", "a slight rise in the validation loss")
def slight_rise(run: LoggedLosses, *, rise: float = 0.03) -> Answers:
    """Overfitting may be beginning.

    The validation loss has risen steadily by {rise:.0%} of its lowest value, but by too little for
    a verdict.

    Use early stopping, since training for longer is unlikely to help.
    """
    if not (validation := run.validation):
        return _NO_VALIDATION
    if validation.rise <= rise or not validation.rises_steadily or validation.ends_in_a_jump:
        return None
    if has_risen(run) or (run.train and run.train.rises_steadily):
        return None
    return failed(
        f"The validation loss has crept up since {run.at(run.history.best_step)}. This may be the "
        "start of overfitting, though a small validation set can drift as far by chance.",
        "Use early stopping: training for longer is unlikely to help.",
        best_step=run.history.best_step,
    )


@QUESTION.check("non-finite-validation", "validation losses that are not finite")
def non_finite_validation(run: LoggedLosses) -> Answers:
    """Validation sometimes gave no usable loss.

    Some readings of the validation loss were NaN or infinite, and were left out.

    Validate in full precision, and make sure that NaN never counts as the best score.
    """
    if not len(curve := run.curves.validation):
        return _NO_VALIDATION
    steps = curve.steps[~np.isfinite(curve.values)]
    if not len(steps) or run.history.last_value is None:
        return None
    return failed(
        f"The validation loss was not finite in {len(steps):,} of {len(curve):,} readings, first "
        f"at {run.at(steps[0])}. They were left out.",
        "Validate in full precision, and make sure that NaN never counts as the best score.",
        step=int(steps[0]),
        readings=len(steps),
    )


@QUESTION.check("noisy-validation", "a noisy validation loss")
def noisy_validation(
    run: LoggedLosses, *, scatter: float = 0.05, of_first: float = 0.01
) -> Answers:
    """The best step was chosen partly by luck.

    From one reading to the next, the validation loss scatters by {scatter:.0%} of itself and
    {of_first:.0%} of the first loss.

    Lower or decay the learning rate, or validate on more rows.
    """
    if not (validation := run.validation):
        return _NO_VALIDATION
    noise = validation.noise
    if noise < scatter or run.swing < of_first:
        return None
    if diverged(run, None, None):
        return not_checked("The run diverged.")
    size, advice = percent(noise), "Lower or decay the learning rate, or validate on more examples."
    if noise > 0.5:
        size = f"a factor of {number(round(math.exp(min(noise, 15)), 1))}"
        advice += " Check batch normalisation too: its running statistics may lag."
    return failed(
        f"The validation loss scatters by about {size} from one reading to the next, so its lowest "
        "point is partly luck.",
        advice,
        scatter=noise,
    )


@QUESTION.check("train-above-validation", "a training loss above the validation loss")
def train_above_validation(run: LoggedLosses, *, above: float = 0.1) -> Answers:
    """The two losses are probably not measured alike, so their gap says little.

    The training loss ends {above:.0%} above the validation loss. That is usual for a running loss
    with dropout or augmentation, and is no fault.

    To see the real gap, score some training rows in evaluation mode, with the validation loss.
    """
    train, validation = run.train, run.validation
    if not (train and validation):
        return not_checked("This takes both losses.")
    if train.end - validation.end <= max(above * abs(validation.end), NOTICEABLE * run.to_learn):
        return None
    return failed(
        f"The training loss ({number(train.end)}) ends above the validation loss "
        f"({number(validation.end)}). That is usual for a running loss, which includes dropout, "
        "augmentation and penalties, and it can hide a real gap.",
        "To see the gap, score some training examples in evaluation mode, with the validation "
        "loss.",
        train=train.end,
        validation=validation.end,
    )
