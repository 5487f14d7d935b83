"""The verdict on a training run, from its curves alone."""

import math
from dataclasses import replace

import numpy as np

from fitdoctor.core.evidence import Evidence, Finding, Verdict
from fitdoctor.core.phrases import number
from fitdoctor.core.runs import Curve, Run, RunCurves
from fitdoctor.diagnosis import run_findings as find
from fitdoctor.diagnosis import run_thresholds as limit
from fitdoctor.diagnosis.run_findings import Case
from fitdoctor.diagnosis.run_history import history_of
from fitdoctor.diagnosis.run_shape import (
    Shape,
    ends_on_a_swing,
    forecast_gain,
    has_turned_up,
    is_improving,
)

Ruling = tuple[Verdict, str, str]  # with its summary and the next step

_REGULARISE = "more data or augmentation, weight decay, dropout, or a smaller model."
_LOG_VALIDATION = (
    "Log the loss on held-out data after each epoch, under a name such as val_loss, or say which "
    "series it is."
)


def judge_run(curves: RunCurves, run: Run) -> Evidence:
    """Pure, and cheap enough to call after every validation."""
    metrics = [replace(metric, curve=metric.curve.finite) for metric in curves.metrics]
    curves = replace(
        curves,
        validation=_without_padding(curves.validation),
        metrics=tuple(metric for metric in metrics if len(metric.curve)),
    )
    losses = curves.train.finite.values, curves.validation.finite.values
    train, validation = (Shape(values) if len(values) else None for values in losses)
    case = Case(curves, history_of(curves), train, validation)

    findings: list[Finding | None]
    if diverged := find.divergence(case):
        verdict, summary, next_step = _unstable(case, diverged)
        findings = [diverged]
    elif guessing := find.at_chance(case):
        verdict, summary, next_step = _at_chance(case)
        findings = [guessing]
    else:
        verdict, summary, next_step = _by_loss(case, validation) if validation else _by_metric(case)
        findings = [find.confidence(case), find.relapse(case)] if verdict == "overfit" else []
        findings += [find.slight_rise(case)] if verdict == "good" else []
        findings += [find.lapses(case), find.scatter(case)]
        if verdict != "overfit":
            findings.append(find.gap(case))
    found = [finding for finding in findings if finding]
    return Evidence(verdict, summary, next_step, found, case.history, subject="log", run=run)


def _without_padding(curve: Curve) -> Curve:
    """A loop that validates at regular intervals may log NaN in between."""
    measured = np.flatnonzero(~np.isnan(curve.values))
    intervals = np.diff(measured)
    if len(intervals) < 2 or np.median(intervals) < 2:
        return curve
    return curve[measured] if len(curve) - measured[-1] <= intervals.max() else curve


def _best(case: Case) -> str:
    return f"{number(case.history.best_value)} at {case.at(case.history.best_step)}"


def _unstable(case: Case, diverged: Finding) -> Ruling:
    step = diverged.evidence["step"]
    summary = f"The run had diverged by {case.at(step)}."
    if case.history.best_step is not None:
        summary += f" Its lowest validation loss was {_best(case)}."
    retry = "Train again with a tenth of the learning rate, a warm-up and gradient clipping."
    return "unstable", summary, retry


def _at_chance(case: Case) -> Ruling:
    if case.far_apart and case.train and case.train.fall > limit.STILL_LEARNING:
        summary = "The training loss falls, but on held-out data the model only guesses."
        return "no-signal", summary, "Check that the labels match their inputs in both sets."
    next_step = "Check the labels, the loss and the learning rate before you enlarge the model."
    return (
        "underfit",
        "The model has learned next to nothing: it does as well as guessing.",
        next_step,
    )


def _by_loss(case: Case, validation: Shape) -> Ruling:
    history, train = case.history, case.train
    assert history.best_value is not None and history.last_value is not None
    best, last, keep = _best(case), number(history.last_value), case.at(history.best_step)
    if has_turned_up(validation, train):
        summary = f"The validation loss was lowest, {best}, and has since risen to {last}"
        if 0 < history.best_value < history.last_value < 10 * history.best_value:
            summary += f" ({history.last_value / history.best_value - 1:+.0%})"
        return (
            "overfit",
            summary + ".",
            f"Stop at {keep}, and keep those weights. Then try {_REGULARISE}",
        )

    state = f"The validation loss ends at its lowest, {best}."
    if history.last_value > history.best_value:
        state = f"The validation loss ends at {last}; its lowest is {best}."
    if len(validation) < limit.FEWEST_READINGS:
        summary = f"There are too few readings ({len(validation)}) to show a trend. {state}"
        more = f"Validate more often or train longer, for {limit.FEWEST_READINGS} readings or more."
        return "unknown", summary, more
    if validation.noise > limit.ERRATIC:
        summary = f"The validation loss swings too widely to show a trend. {state}"
        return "unknown", summary, "Steady it with a lower learning rate, then diagnose again."
    if validation.ends_in_a_jump:
        summary = f"The last reading jumps, and one bad reading is not a trend. {state}"
        return "unknown", summary, f"Keep the weights of {keep}, and see whether the loss returns."
    if ends_on_a_swing(validation, train):
        summary = f"The run ends worse than it was: both losses swing up and down together. {state}"
        return "overfit", summary, f"Keep the weights of {keep}. Then lower or decay the rate."
    gain = forecast_gain(validation, train)
    if is_improving(validation, train):
        summary = f"{state} Training as long again may lower it by roughly {gain:.0%}."
        return (
            "improving",
            summary,
            "Train for longer, with early stopping. Stretch any schedule of the rate to match.",
        )
    if ruling := _short_of_target(case, history.best_value):
        return ruling
    if max(validation.fall, train.fall if train else 0) < limit.LEARNED:
        summary = f"The loss has hardly moved, so the model may not be learning at all. {state}"
        next_step = (
            "Log the loss before the first step too, and a metric such as accuracy. If nothing is "
            "learned, try a rate ten times higher, and check that gradients reach the weights."
        )
        return "unknown", summary, next_step
    if train and train.creeps:
        return _creeping(history.best_value, train, state)
    summary = f"The run has levelled off, with no clear sign of overfitting. {state}"
    next_step = f"Keep the weights of {keep}."
    if gain > limit.IMPROVING_GAIN:
        next_step += " Noise may hide a further gain from training for longer."
    if case.curves.target_loss is None:
        next_step += " Curves cannot show whether a larger model would do better: try one."
    return "good", summary, next_step


def _creeping(best: float, train: Shape, state: str) -> Ruling:
    summary = (
        f"The training loss creeps down, by {-math.expm1(-train.fall):.1%} in all, so training as "
        f"long again at this rate would change little. {state}"
    )
    next_step = "Try a learning rate ten times higher."
    for classes in limit.CLASS_COUNTS:
        if abs(best / math.log(classes) - 1) < limit.BARELY_BETTER:
            summary += f" That is about the cross-entropy of guessing among {classes} classes."
            return "unknown", summary, f"{next_step} Log a metric such as accuracy too."
    return "good", summary, f"Unless you are fine-tuning, {next_step.lower()}"


def _short_of_target(case: Case, best: float) -> Ruling | None:
    target = case.curves.target_loss
    if target is None or best - target <= limit.SHORT_OF_TARGET * abs(target):
        return None
    summary = f"The validation loss has levelled off, {_best(case)}, above the target of {target:g}"
    if case.train and case.train.end < target:
        return "overfit", f"{summary}, which the training loss has passed.", f"Try {_REGULARISE}"
    return "underfit", f"{summary}.", "Try a larger model, better inputs, or less regularisation."


def _by_metric(case: Case) -> Ruling:
    """With no validation loss, only a plain and lasting fall in a metric is a verdict."""
    summary = "There is no validation loss, so nothing shows how the model does on unseen data."
    if metric := case.metric:
        steps, values = metric.curve.steps, metric.curve.values
        top = int(values.argmax() if metric.higher_is_better else values.argmin())
        best = f"{number(values[top])} at {case.at(steps[top])}"
        state = f"{metric.name} ends at {number(values[-1])}; its best is {best}."
        if values[top] == values[-1]:
            state = f"{metric.name} ends at its best, {best}."
        shape = Shape(values)
        lost = shape.smooth.max() - shape.smooth[-1] if metric.higher_is_better else shape.rise
        sure = lost > max(-math.log1p(-limit.LOST_SCORE), limit.SURE * shape.error)
        if sure and len(values) >= limit.FEWEST_READINGS:
            stop = f"Stop at {case.at(steps[top])}, and keep those weights."
            return "overfit", state, f"{stop} Then try {_REGULARISE}"
        summary = f"There is no validation loss to judge the run by. {state}"
    if case.train and len(case.train) == 1:
        summary += f" The training loss has one reading, {number(case.train.end)}."
    elif case.train:
        first, last = number(case.train.values[0]), number(case.train.end)
        summary += f" The training loss goes from {first} to {last}."
    return "unknown", summary, _LOG_VALIDATION
