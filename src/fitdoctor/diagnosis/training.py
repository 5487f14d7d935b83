"""Findings from the curves of one model's training."""

import math
from typing import Any

from fitdoctor.core.evidence import Finding, History
from fitdoctor.diagnosis import thresholds as limit
from fitdoctor.diagnosis.verdict import Cure, Examination, is_sure

_GRADIENT_REPAIRS = {"initialisation", "activation", "normalisation", "clipping"}


def divergence(history: History, constant: float, failed: bool) -> Finding | None:
    """`failed` says that a fold ended with weights that are not finite."""
    errors = [math.inf if error is None else error for error in history.train]
    worst = max(errors)
    blew_up = worst > limit.BLOW_UP * max(errors[0], constant / limit.BLOW_UP)
    if not (failed or (blew_up and errors[-1] > limit.STALLED * constant)):
        return None
    epoch = history.steps[errors.index(worst)]
    evidence = {"epoch": epoch, "first_error": history.train[0], "last_error": history.train[-1]}
    cause = "The steps were too large; the data is not at fault."
    return diverged(f"epoch {epoch}", "training error", worst, cause, evidence)


def diverged(when: str, what: str, value: float, cause: str, evidence: dict[str, Any]) -> Finding:
    ending = f"reached {value:.3g}" if math.isfinite(value) else "was no longer a finite number"
    return Finding(
        "diverged",
        f"Training diverged: by {when} the {what} {ending}. {cause}",
        evidence,
        "Lower the learning rate, or clip the gradients.",
    )


def gradient_trouble(history: History) -> Finding | None:
    """From the gradients before the first step."""
    norms = [math.inf if norm is None else norm for norm in history.gradient_norms[0]]
    layers = range(len(norms), 0, -1)  # in the order in which a gradient travels
    evidence = {"gradient_norms": history.gradient_norms[0]}
    if len(norms) < 3:
        return None
    if huge := [layer for layer in layers if norms[layer - 1] > limit.EXPLODING]:
        return Finding(
            "exploding-gradients",
            f"Gradients explode: before the first step, layer {huge[-1]} of {len(norms)} has a "
            f"gradient of length {norms[huge[-1] - 1]:.2g}, where about 1 is usual.",
            evidence | {"layer": huge[-1]},
            'Use init="matched" with init_scale=1, or layer_norm=True.',
        )
    if faint := [layer for layer in layers if norms[layer - 1] < limit.VANISHING * norms[-1]]:
        return Finding(
            "vanishing-gradients",
            f"Gradients vanish from layer {faint[0]} of {len(norms)} back: the first layer's is "
            f"{norms[0] / norms[-1]:.1g} times the last layer's, so early layers barely learn.",
            evidence | {"layer": faint[0]},
            'Use init="matched", layer_norm=True, or fewer layers.',
        )
    return None


def what_matters(
    trouble: list[Finding], history: History, constant: float, cures: list[Cure]
) -> list[Finding]:
    """Odd gradients are no alarm in a model that learns, and that repairs do not improve."""
    stalled = history.train[-1] is None or history.train[-1] > limit.STALLED * constant
    repaired = any(cure.remedy in _GRADIENT_REPAIRS and is_sure(cure) for cure in cures)
    return [finding for finding in trouble if stalled or repaired or finding.code == "diverged"]


def large_gap(exam: Examination) -> Finding:
    return Finding(
        "large-gap",
        f"The start's error is {exam.validation:.3g} on unseen rows but {exam.train:.3g} on "
        "training rows, though no regulariser that was tried clearly helps.",
        {"train": exam.train, "validation": exam.validation},
        "More rows are the likeliest cure.",
    )


def overconfidence(history: History) -> Finding | None:
    """Validation log loss that rises while accuracy holds."""
    best, last = history.best_value, history.last_value
    if history.metric != "log_loss" or not history.best_step or not best or last is None:
        return None
    then, now = history.mistakes[history.steps.index(history.best_step)], history.mistakes[-1]
    if then is None or now is None or not holds(1 - then, 1 - now):
        return None
    advice = "Stop early, or calibrate its probabilities, as the search does for its own models."
    return overconfident(history, "The start", "accuracy", 1 - then, 1 - now, advice)


def holds(then: float, now: float) -> bool:
    """Whether a score such as accuracy is as good now as it was then."""
    return then - now <= limit.ACCURACY_KEPT


def overconfident(
    history: History, who: str, score: str, then: float, now: float, advice: str
) -> Finding | None:
    """For a score that holds: it was `then` at the best step, and is `now` at the end."""
    best, last = history.best_value, history.last_value
    if best is None or last is None or last - best < limit.OVERCONFIDENT_RISE * abs(best):
        return None
    return Finding(
        "overconfident",
        f"{who} grows overconfident: after {history.unit} {history.best_step} its validation "
        f"{history.metric.replace('_', ' ')} rises from {best:.3g} to {last:.3g}, while {score} "
        f"holds ({then:.1%}, then {now:.1%}).",
        {"best_step": history.best_step, "accuracy_at_best": then, "last_accuracy": now},
        advice,
    )
