"""What a run's curves show besides the verdict, and the faults that decide one outright."""

import math
from dataclasses import dataclass

import numpy as np

from fitdoctor.core.evidence import Finding, History
from fitdoctor.core.phrases import number
from fitdoctor.core.runs import Curve, MetricCurve, RunCurves
from fitdoctor.diagnosis import run_thresholds as limit
from fitdoctor.diagnosis import training
from fitdoctor.diagnosis.run_history import as_shares
from fitdoctor.diagnosis.run_shape import Shape, is_improving
from fitdoctor.diagnosis.thresholds import ACCURACY_KEPT, LARGE_GAP

_CAUSES = "Steps that are too large are the usual cause."


@dataclass(frozen=True)
class Case:
    """A run as the rules see it. A shape is None where its loss has no finite reading."""

    curves: RunCurves
    history: History
    train: Shape | None
    validation: Shape | None

    def at(self, step: int | None) -> str:
        return f"{self.curves.unit} {step}"

    @property
    def metric(self) -> MetricCurve | None:
        return next(iter(self.curves.metrics), None)

    @property
    def far_apart(self) -> bool:
        train, validation = self.train, self.validation
        return bool(train and validation and 0 <= LARGE_GAP * train.end < validation.end)


def divergence(case: Case) -> Finding | None:
    def finding(curve: Curve, index: int, what: str, cause: str) -> Finding:
        step = int(curve.steps[index])
        evidence = {"step": step, case.curves.unit: step}
        return training.diverged(case.at(step), what, curve.values[index], cause, evidence)

    train, validation = case.curves.train, case.curves.validation
    if (failed := ~np.isfinite(train.values)).any():
        cause = f"{_CAUSES} NaN in the inputs and the logarithm of zero are others."
        return finding(train, int(failed.argmax()), "training loss", cause)
    if len(validation) and not np.isfinite(validation.values[-1]):
        last_good = np.flatnonzero(np.isfinite(validation.values)).max(initial=-1)
        cause = f"{_CAUSES} Half precision and NaN in the validation data are others."
        return finding(validation, last_good + 1, "validation loss", cause)
    if case.train and _ends_above_its_start(case, case.train):
        cause = f"It began at {train.values[0]:.3g}. {_CAUSES}"
        return finding(train, -1, "training loss", cause)
    if case.train and _has_collapsed(case.train):
        cause = f"It had been as low as {case.train.values.min():.3g}. {_CAUSES}"
        return finding(train, -1, "training loss", cause)
    return None


def _ends_above_its_start(case: Case, train: Shape) -> bool:
    # A growing penalty or stronger augmentation can lift the training loss of a sound run.
    if len(train) < 3 or (case.validation and case.validation.fall > limit.STILL_LEARNING):
        return False
    if len(case.curves.train) <= len(case.curves.validation) + 1:
        return train.logs[-1] - train.logs[0] > limit.RISEN
    # Single batches scatter, so their averages are compared.
    start = train.logs[: max(1, train.width // 3)]
    error = train.noise * math.sqrt(1 / len(start) + 1 / train.width)
    return train.smooth[-1] - start.mean() > limit.RISEN + limit.SURE * error


def _has_collapsed(train: Shape) -> bool:
    if train.rise < max(math.log(limit.COLLAPSE), limit.SURE * train.error) or train.ends_in_a_jump:
        return False
    lowest = np.quantile(train.values, limit.SMOOTHING / 2)
    return train.end - lowest > limit.LOST_PROGRESS * (train.values[0] - lowest)


def at_chance(case: Case) -> Finding | None:
    """From a metric whose chance level is known, or from a loss that stays at ln(classes)."""
    metric, validation, best = case.metric, case.validation, case.history.best_value
    classes = round(math.exp(min(best, 20))) if best else 0
    guessing = math.log(classes) if classes > 1 else math.inf

    def finding(message: str, chance: float) -> Finding:
        advice = (
            "Check that labels match their inputs and that the loss gets what it expects, such as "
            "logits. Then try rates ten times lower and higher, and make sure that the model can "
            "memorise one batch."
        )
        return Finding("at-chance", message, {"chance": chance}, advice)

    if metric and metric.higher_is_better:
        scores, chance = metric.curve.values, metric.chance
        if metric.classifies:
            scores = as_shares(scores)
            chance = chance / 100 if chance and chance > 1 else chance
        if chance is None and metric.classifies and best and best > (1 - limit.GUESSING) * guessing:
            chance = 1 / classes if np.median(scores) > 0.5 / classes else None
        if chance is not None:
            shape = Shape(scores)
            top = np.sort(shape.values)[-shape.width :].mean()
            if top > chance + limit.NEAR_CHANCE * (1 - chance):
                return None
            message = f"{metric.name} ends at {shape.end:.3g}, and guessing scores {chance:.3g}."
            return finding(f"The model is no better than chance: {message}", chance)
    if validation is None or len(validation) < limit.FEWEST_READINGS:
        return None
    if is_improving(validation, case.train):  # only passing that level
        return None
    ends = [shape.end for shape in (validation, case.train) if shape]
    if classes in limit.CLASS_COUNTS and np.allclose([*ends, best or 0], guessing, limit.GUESSING):
        message = (
            f"The loss is stuck at {guessing:.3g}, which is ln {classes}: the cross-entropy of "
            f"guessing among {classes} classes."
        )
        return finding(message, 1 / classes)
    return None


def confidence(case: Case) -> Finding | None:
    """For a validation loss that has risen: whether the predictions got worse, or only surer."""
    metric, history = case.metric, case.history
    if not (
        metric and metric.higher_is_better and metric.classifies and history.best_step is not None
    ):
        return None
    steps, scores = metric.curve.steps, as_shares(metric.curve.values)
    shape = Shape(scores)
    then, now = float(np.interp(history.best_step, steps, scores)), float(scores[-1])
    slack = min(limit.SURE * shape.noise * abs(shape.end), ACCURACY_KEPT)
    top = f"{case.at(steps[scores.argmax()])} ({scores.max():.1%})"
    advice = (
        f"If only {metric.name} matters, keep {top}. If the probabilities matter, keep "
        f"{case.at(history.best_step)}, or calibrate them by temperature scaling."
    )
    # One poor last score is no more a trend than one poor last loss.
    slack += max(0, shape.end - now)
    if training.holds(then, now + slack):
        return training.overconfident(history, "The model", metric.name, then, now, advice)
    return Finding(
        "lost-accuracy",
        f"The predictions got worse, not only surer: {metric.name} falls from {then:.1%} at "
        f"{case.at(history.best_step)} to {now:.1%}.",
        {"accuracy_at_best": then, "last_accuracy": now},
        f"{metric.name} is highest at {top}.",
    )


def gap(case: Case) -> Finding | None:
    train, validation = case.train, case.validation
    if not (train and validation):
        return None
    evidence = {"train": train.end, "validation": validation.end}
    compare = "score some training examples in evaluation mode, with the validation loss."
    if case.far_apart:
        return Finding(
            "large-gap",
            f"The validation loss ends at {number(validation.end)} and the training loss at "
            f"{number(train.end)}. A gap alone is not overfitting: the two may be measured "
            "differently.",
            evidence,
            f"To find out, {compare} If the gap stays, regularise or add data.",
        )
    if train.end - validation.end > limit.TRAIN_ABOVE * abs(validation.end):
        return Finding(
            "train-above-validation",
            f"The training loss ({number(train.end)}) ends above the validation loss "
            f"({number(validation.end)}). That is usual for a running loss, which includes "
            "dropout, augmentation and penalties, and it can hide a real gap.",
            evidence,
            f"To see the gap, {compare}",
        )
    return None


def scatter(case: Case) -> Finding | None:
    validation = case.validation
    if validation is None or validation.noise < limit.NOISY:
        return None
    erratic = validation.noise > limit.ERRATIC
    size = f"a factor of {math.exp(min(validation.noise, 50)):.2g}"
    return Finding(
        "noisy-validation",
        f"The validation loss scatters by about {size if erratic else f'{validation.noise:.0%}'} "
        "from one reading to the next, so its lowest point is partly luck.",
        {"scatter": validation.noise},
        "Lower or decay the learning rate, or validate on more examples."
        + " Check batch normalisation too: its running statistics may lag." * erratic,
    )


def lapses(case: Case) -> Finding | None:
    """Readings that were not finite, in a validation loss that came back."""
    curve = case.curves.validation
    failed = curve.steps[~np.isfinite(curve.values)]
    if not len(failed) or case.history.last_value is None:
        return None
    return Finding(
        "non-finite-validation",
        f"The validation loss was not finite in {len(failed):,} of {len(curve):,} readings, first "
        f"at {case.at(failed[0])}. They were left out.",
        {"step": int(failed[0]), "readings": len(failed)},
        "Validate in full precision, and make sure that NaN never counts as the best score.",
    )


def slight_rise(case: Case) -> Finding | None:
    validation = case.validation
    if not (validation and validation.rises_steadily and validation.rise > limit.SLIGHT_RISE):
        return None
    return Finding(
        "slight-rise",
        f"The validation loss has crept up since {case.at(case.history.best_step)}. This may be "
        "the start of overfitting, though a small validation set can drift as far by chance.",
        {"best_step": case.history.best_step},
        "Use early stopping: training for longer is unlikely to help.",
    )


def relapse(case: Case) -> Finding | None:
    train = case.train
    if train is None or train.rise < limit.RELAPSE + limit.SURE * train.error:
        return None
    if train.rise < limit.LOST_PROGRESS * (case.validation.rise if case.validation else 0):
        return None
    return Finding(
        "training-loss-rose",
        f"The training loss has risen too, to {number(train.end)} from "
        f"{number(train.values.min())}, which overfitting alone does not do.",
        {"lowest": float(train.values.min()), "last": train.end},
        "Lower or decay the learning rate.",
    )
