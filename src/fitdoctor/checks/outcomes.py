"""The rules for signal, underfitting and overfitting in a script whose rows were seen."""

from fitdoctor.checks import fit, generalisation, signal
from fitdoctor.checks.losses import WIDE_GAP, LoggedLosses
from fitdoctor.checks.registry import Answer, Answers, failed, inconclusive, not_checked, passed
from fitdoctor.checks.training import FinalLosses, ReferenceModel
from fitdoctor.core.phrases import number

_MARGIN = 0.2
_LEARNED = 0.97  # the validation loss over the constant's
_BY_CURVES = not_checked("This takes the curves.")  # so the entry's own rule answers
_NO_VALIDATION = not_checked("No validation loss was seen.")


@signal.QUESTION.also("no-signal")
def no_signal(outcome: FinalLosses, reference: ReferenceModel | None, *, rows: int = 200) -> Answer:
    """In a script, the reference model is trained on a sample of at least {rows} of its rows."""
    if outcome.lowest_validation is None:
        return _NO_VALIDATION
    if outcome.lowest_validation < _LEARNED * outcome.constant:
        return passed("The model predicts the validation rows better than a constant guess.")
    if outcome.rows < rows:
        return not_checked(f"With {outcome.rows} training rows, a signal may be too faint to find.")
    if not (score := reference and reference.score()):
        return not_checked(ReferenceModel.missing)
    if score.share < _LEARNED:
        return passed("A reference model predicts the validation rows better than a constant.")
    return failed(
        f"Neither your model nor a reference model, trained on {score.rows:,} of the same rows, "
        "predicts the validation rows clearly better than a constant guess, whose loss is "
        f"{number(outcome.constant)}.",
        "Check that the targets belong to their rows: shuffling or sorting one without the other "
        "does this. Then look for more informative inputs.",
    )


@fit.QUESTION.also("improving")
def improving(outcome: FinalLosses, reference: ReferenceModel | None) -> Answers:
    """In a script, a wide gap or a far better reference model is reported in its place."""
    if _has_gap(outcome, WIDE_GAP) or underfit(outcome, reference).outcome == "failed":
        return passed("More training is not what the model lacks most.")
    return _BY_CURVES


@fit.QUESTION.also("underfit")
def underfit(
    outcome: FinalLosses, reference: ReferenceModel | None, *, margin: float = _MARGIN
) -> Answer:
    """In a script, a reference model's validation loss lies below both of the model's losses, by
    {margin:.0%} of the loss of a constant guess."""
    if outcome.lowest_validation is None:
        return _NO_VALIDATION
    level = min(outcome.share(outcome.train), outcome.share(outcome.lowest_validation))
    if level < margin:
        return passed("The loss is so near zero that no model could do much better.")
    if not (score := reference and reference.score()):
        if min(outcome.lowest_validation, outcome.train) > _LEARNED * outcome.constant:
            return inconclusive(
                "The model does no better than a constant guess, even on its training rows. "
                f"{ReferenceModel.missing}",
                "Make sure that the model can memorise one batch. If it can, check the targets.",
            )
        return not_checked(ReferenceModel.missing)
    if level - outcome.share(score.loss) < margin:
        return passed(
            f"A reference model, trained on {score.rows:,} of the same rows, does not do much "
            f"better: its validation loss is {number(score.loss)}."
        )
    return failed(
        f"The model underfits: its loss is {number(outcome.train)} on its own training rows, and "
        f"{number(outcome.lowest_validation)} at best on the validation rows. A reference model, "
        f"trained on {score.rows:,} of the same rows, reaches {number(score.loss)} there.",
        "Make the model larger or more flexible, regularise it less, or train it for longer.",
    )


@generalisation.QUESTION.also("overfit")
def overfit(outcome: FinalLosses, losses: LoggedLosses, *, gap: float = WIDE_GAP) -> Answer:
    """In a script both losses are computed alike, so one validation is enough to judge their gap.
    Squared losses are compared by their roots."""
    if outcome.validation is None or generalisation.has_risen(losses):
        return _BY_CURVES
    both = (
        f"{number(outcome.train)} on its training rows and {number(outcome.validation)} on the "
        f"validation rows, against {number(outcome.constant)} for a constant guess"
    )
    if _has_gap(outcome, gap):
        return failed(
            f"The model overfits: its loss is {both}. The validation loss does not clearly rise, "
            "so stopping early would not cure this.",
            "Try more data or augmentation, weight decay, dropout, or a smaller model.",
        )
    if outcome.validation > _LEARNED * outcome.constant:
        return _BY_CURVES
    return passed(
        f"The model's loss is {both}. It shows no clear sign of overfitting.",
        f"Keep the weights of {losses.at(losses.history.best_step)}.",
    )


def _has_gap(outcome: FinalLosses, gap: float) -> bool:
    if outcome.validation is None:
        return False
    return outcome.share(outcome.validation) - outcome.share(outcome.train) > gap
