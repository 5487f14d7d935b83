"""Is the score a fair measurement? The part of that question that a running script answers."""

import numpy as np

from fitdoctor.checks import measurement
from fitdoctor.checks.registry import Answer, Answers, Question, failed, not_checked, passed
from fitdoctor.checks.training import (
    BatchOrder,
    ClassCounts,
    FinalLosses,
    InputScales,
    Modes,
    NextTokens,
    ReferenceModel,
    Scale,
    SharedWindows,
)
from fitdoctor.core.phrases import listing, number, percent

QUESTION = Question("Are the validation rows treated like the training rows?")


@QUESTION.check("classes-differ", "classes that only one side of the split has", "broken")
def classes_differ(counts: ClassCounts, *, share: float = 0.1, expected: int = 12) -> Answers:
    """Some classes occur only in the training rows or only in the validation rows, as happens when
    sorted data is cut in two.

    Classes that make up {share:.0%} of the training rows, or of the validation rows, are missing
    from the other side, although a random split would have put {expected} rows of each there.

    Shuffle the rows before you split them, or split them with `stratify=labels`.
    """
    sides = [("training", counts.train), ("validation", counts.validation)]
    for (side, many), (other_side, few) in sides, sides[::-1]:
        if other_side == "training" and not counts.is_representative:
            continue
        missing = np.flatnonzero((few == 0) & (many / many.sum() * few.sum() >= expected))
        if (part := many[missing].sum() / many.sum()) >= share:
            classes = missing.tolist()
            verb = "makes" if len(classes) == 1 else "make"
            return failed(
                f"The {other_side} rows hold no example of class {listing(classes, 6)}, which "
                f"{verb} up {percent(part)} of the {side} rows. That "
                "happens when rows that are sorted by class are cut in two.",
                "Shuffle the rows before you split them, or split them with stratify=labels.",
                classes=classes,
                missing_from=other_side,
                share=float(part),
            )
    return None


@QUESTION.check("preprocessing-differs", "validation inputs on another scale", "broken")
def preprocessing_differs(
    inputs: InputScales, *, ratio: float = 1.5, shift: float = 0.5, gain: float = 0.25
) -> Answers:
    """The validation rows were scaled or encoded differently from the training rows, so the model
    is scored on inputs that it cannot read.

    The validation inputs are {ratio} times wider or narrower than the training inputs, or lie
    {shift} standard deviations away, and putting them on the training scale lowers the validation
    loss by {gain:.0%}.

    Learn the scaling, the vocabulary and the order of the columns once, from the training rows, and
    use the same for validation.
    """
    if inputs.validation is None:
        return not_checked("No validation rows were seen.")
    pooled = inputs.train.pooled, inputs.validation.pooled
    for train, validation in pooled, (inputs.train, inputs.validation):
        varies = (train.std > 0) & (validation.std > 0)
        with np.errstate(all="ignore"):
            widths = np.abs(np.log(validation.std / train.std)) / np.log(ratio)
            moves = np.abs(validation.mean - train.mean) / train.std / shift
        distances = np.where(varies, np.fmax(widths, moves), 0)
        if not distances.max() > 1:
            continue
        if not (losses := inputs.rescaled(validation, train)):
            return not_checked("The two scales differ, but their effect could not be measured.")
        if losses[1] < (1 - gain) * losses[0]:
            at = int(distances.argmax())
            which = f"input column {at}" if len(distances) > 1 else "the inputs"
            return failed(
                f"The validation inputs are not prepared like the training inputs: for {which}, "
                f"the mean and the standard deviation are {_mean_and_std(validation, at)} in "
                f"validation, and {_mean_and_std(train, at)} in training. On the training scale, "
                f"the validation loss falls from {number(losses[0])} to {number(losses[1])}.",
                "Scale the validation rows with the same steps and the same numbers as the "
                "training rows.",
                column=at if len(distances) > 1 else None,
                loss=losses[0],
                rescaled_loss=losses[1],
            )
    return None


@QUESTION.also("preprocessing-differs")
def encoding_differs(
    outcome: FinalLosses,
    reference: ReferenceModel,
    counts: ClassCounts,
    inputs: InputScales | None,
    *,
    learned: float = 0.6,
    lost: float = 0.9,
) -> Answers:
    """Or a classifier and a reference model stay above {lost:.0%} of a constant guess's loss on
    the validation rows, while the reference reaches {learned:.0%} on unseen training rows."""
    undecided = not_checked(InputScales.missing)
    if (outcome.lowest_validation or 0) < lost * outcome.constant or outcome.unlearned > learned:
        return undecided
    if classes_differ(counts) or (inputs and _has_failed(preprocessing_differs(inputs))):
        return undecided
    if not (outside := reference.score()) or outside.share < lost:
        return undecided
    if not (within := reference.within()) or within.share > learned:
        return undecided
    return failed(
        "The validation rows are not encoded like the training rows. A reference model predicts "
        f"training rows that it has not seen well, with {percent(within.share)} of the loss of a "
        "constant guess, yet it fails on the validation rows as your model does.",
        "Build the vocabulary, the label numbers and the order of the columns once, from the "
        "training rows, and use the same for validation.",
        training_share=within.share,
        validation_share=outside.share,
    )


def _has_failed(answer: Answers) -> bool:
    return isinstance(answer, Answer) and answer.outcome == "failed"


@QUESTION.check("wrong-mode", "a model in the wrong mode", "broken")
def wrong_mode(
    modes: Modes,
    outcome: FinalLosses | None,
    order: BatchOrder | None,
    *,
    gain: float = 0.4,
    of_constant: float = 0.05,
) -> Answers:
    """Dropout or batch normalisation is in the wrong mode, or the statistics of batch normalisation
    are out of date.

    Dropout or batch normalisation works in validation as it does in training; or the whole model
    stays in evaluation mode while it trains; or measuring the batch statistics anew lowers the
    validation loss by {gain:.0%}, and by {of_constant:.0%} of the loss of a constant guess.

    Call `model.eval()` before validation and `model.train()` after it. If the statistics lag, leave
    their momentum at its default.
    """
    if active := modes.active_in_validation:
        return failed(
            f"The model is validated with {active} in training mode, so the validation score is "
            "not that of the model you would use.",
            "Call model.eval() before validation and model.train() after it. Give F.dropout "
            "training=self.training.",
            mode="training",
            layer=active,
        )
    if idle := modes.idle_in_training:
        return failed(
            f"The model is in evaluation mode while it trains, which switches {idle} off.",
            "Call model.train() at the start of each epoch, after the validation.",
            mode="evaluation",
            layer=idle,
        )
    # Sorted batches, or a training that fails, spoil the statistics too.
    if not outcome or outcome.unlearned > 0.5 or (order and order.alike > 2 * order.by_chance):
        return None
    is_gap = (outcome.validation or 0) - outcome.train > of_constant * outcome.constant
    if is_gap and (losses := modes.refreshed()):
        before, after = losses
        if before - after > max(gain * before, of_constant * outcome.constant):
            return failed(
                "The running statistics of batch normalisation do not match the weights. With "
                f"statistics measured anew, the validation loss falls from {number(before)} to "
                f"{number(after)}.",
                "Leave the momentum of batch normalisation at its default of 0.1, or call "
                "torch.optim.swa_utils.update_bn before validation.",
                loss=before,
                refreshed_loss=after,
            )
    return passed("The model trains in training mode, and is validated in evaluation mode.")


@measurement.QUESTION.also("leak")
def later_tokens(tokens: NextTokens) -> Answers:
    """In a model that predicts the next token, an early prediction changes with a later token, or
    each target is the input in its own place."""
    if tokens.sees_later:
        return failed(
            "The model sees the tokens that it is meant to predict: changing the second half of "
            "each sequence changed its predictions for the first half.",
            "Give the attention a causal mask, and use no layer that reads backwards or that pads "
            "on the right.",
        )
    if tokens.is_unshifted:
        return failed(
            "Each target is the very token that the model is given in that place, so it only has "
            "to copy it.",
            "Shift the targets by one: inputs = tokens[:, :-1] and targets = tokens[:, 1:].",
        )
    return None


@measurement.QUESTION.also("test-overlap")
def overlapping_windows(windows: SharedWindows) -> Answers:
    """Or most validation rows are windows of a series that overlap a training window."""
    return failed(
        f"{windows.shared:,} of the {windows.rows:,} validation rows are windows of a series that "
        "overlap a training window, which flatters the score.",
        "Split the series by time first, and then cut the windows from each part.",
        rows=windows.shared,
    )


def _mean_and_std(scale: Scale, at: int) -> str:
    return f"{number(float(scale.mean[at]))} and {number(float(scale.std[at]))}"
