"""Does the optimisation stay sound? The part of that question that the layers answer."""

from itertools import pairwise, takewhile
from typing import NamedTuple

from fitdoctor.checks.layers import Layers, OptimizerSteps, first_non_finite
from fitdoctor.checks.registry import Answer, Answers, Question, failed, not_checked, passed
from fitdoctor.core.phrases import times

QUESTION = Question("Does every layer get a usable gradient?")

_STEEPEST_FALL = 0.03  # the most that one layer counts toward a decline: a lone drop is a gate
_SATURATED = 0.6  # of a layer's values, where a sigmoid or tanh is flat


class Decline(NamedTuple):
    source: str  # where it begins
    faint: list[str]  # the layers past the threshold, in the order of travel
    ratio: float  # of the source to the faintest


@QUESTION.check("exploding-gradients", "exploding gradients", "unstable")
def exploding_gradients(
    layers: Layers | None,
    steps: OptimizerSteps | None,
    *,
    growth: float = 1e3,
    output_growth: float = 30,
    extreme: float = 1e5,
    spike: float = 30,
) -> Answers:
    """Gradients grow on their way through the layers, or leap in one step, so that updates undo
    what was learned.

    In a model that does not learn, a layer's gradient is {growth:,.0f} times that of the last
    layers, or {output_growth} times beside saturated units; or the outputs grow
    {output_growth}-fold and spoil the loss; or gradients are not finite. A watched run is warned at
    once from {extreme:,.0f} times.

    One step's gradient {spike} times the largest recent one is reported too, but does not change
    the verdict.

    Start from smaller weights, add normalisation, or clip the gradients and lower the learning
    rate.
    """
    if layers and (found := _explosion(layers, growth, output_growth)):
        message, huge, ratio = found
        advice = (
            "Start from smaller weights (He initialisation), add normalisation, or clip the "
            "gradients and lower the learning rate."
        )
        failure = failed(message, advice, layer=huge[0], layers=huge, ratio=ratio)
        return _if_harmful(layers, failure, is_extreme=not ratio or ratio > extreme)
    if not (steps and steps.spike and steps.spike.amount > spike):
        return None
    step, layer, ratio = steps.spike
    return failed(
        f"Gradients spiked at step {step:,}: at layer {layer!r} they were {times(ratio)} the "
        "largest of the steps just before.",
        "Look at that step's batch. Clip the gradients, and lower the learning rate if it recurs.",
        decides=False,
        layer=layer,
        ratio=ratio,
        step=step,
    )


@QUESTION.check("vanishing-gradients", "vanishing gradients", "unstable")
def vanishing_gradients(
    layers: Layers, *, shrinkage: float = 1e4, steady: float = 2, extreme: float = 1e8
) -> Answers:
    """Gradients shrink on their way back through the layers, so the first layers hardly learn.

    In a model that does not learn, the gradients or the outputs fall {shrinkage:,.0f}-fold over
    several layers in a row, with no stronger layer beyond them. Either three layers are that faint,
    or each is {steady} times weaker than the last. A watched run is warned at once from
    {extreme:,.0f}-fold. In a study, a model also counts as not learning if a repair clearly helps
    it.

    Use ReLU or GELU with He initialisation, add normalisation or residual connections, or use fewer
    layers.
    """
    backward = dict(reversed(layers.sizes("gradient").items()))
    if found := _decline(backward, shrinkage, steady, extreme):
        message = (
            f"Gradients vanish from layer {found.faint[0]!r} back: at layer {found.faint[-1]!r} "
            f"they are {times(found.ratio)} smaller than at layer {found.source!r}, so the early "
            "layers barely learn."
        )
    # Without biases, weights that are too small shrink every gradient alike.
    elif found := _decline(layers.sizes("activation"), shrinkage, steady, extreme):
        message = (
            f"Outputs and gradients vanish from layer {found.faint[0]!r} on: the output of layer "
            f"{found.faint[-1]!r} is {times(found.ratio)} smaller than that of {found.source!r}."
        )
    else:
        return None
    advice = (
        "Use ReLU or GELU with He initialisation, add normalisation or residual connections, or "
        "use fewer layers."
    )
    failure = failed(message, advice, layer=found.faint[0], layers=found.faint, ratio=found.ratio)
    return _if_harmful(layers, failure, is_extreme=found.ratio > extreme)


@QUESTION.check("dead-units", "dead units", "unstable")
def dead_units(layers: Layers, *, share: float = 0.9) -> Answers:
    """Most units of a layer are off for every row, so no gradient passes them.

    In a model that does not learn, {share:.0%} of a layer's ReLU, GELU or similar units are off for
    every row. In a watched run, the first layers' gradients are exactly zero.

    Lower the learning rate, start the biases at zero, standardise the inputs, or use `LeakyReLU`.
    """
    reached = [layer for layer in layers.readings if layer.gradient is not None]
    zero = [layer.name for layer in takewhile(lambda layer: layer.gradient == 0, reached)]
    # The units behind a dead layer see a constant, so only the first is to blame.
    if dead := next((layer for layer in layers.readings if (layer.dead or 0) >= share), None):
        name, which = dead.name, f"{dead.dead:.0%} of the units after layer {dead.name!r} are off"
    # Before the first steps, zeros are also what lies behind a layer that starts at zero.
    elif layers.step > 1 and 0 < len(zero) < len(reached):
        name, which = zero[-1], f"The units after layer {zero[-1]!r} are off, or saturated,"
    else:
        return None
    advice = (
        "Lower the learning rate, start the biases at zero, standardise the inputs, or use "
        "LeakyReLU."
    )
    message = f"{which} for every row of the batch, so no gradient passes them."
    return _if_harmful(layers, failed(message, advice, layer=name))


@QUESTION.check("saturated-units", "saturated units")
def saturated_units(layers: Layers, *, share: float = _SATURATED) -> Answers:
    """Sigmoid or tanh units are pushed to their flat ends, where little gradient passes.

    In a model that does not learn, {share:.0%} of a hidden layer's sigmoid or tanh values lie where
    the function is flat.

    Standardise the inputs, start from smaller weights, or add normalisation.
    """
    if layers.step:
        return not_checked("The activations of a watched run are not measured.")
    # A sure classifier saturates its own output.
    flat = [layer for layer in layers.readings[:-1] if (layer.saturated or 0) >= share]
    if not flat:
        return None
    failure = failed(
        f"{flat[0].saturated:.0%} of the values after layer {flat[0].name!r} lie where the "
        "activation is flat, and pass almost no gradient.",
        "Standardise the inputs, start from smaller weights (Xavier initialisation), or add "
        "normalisation.",
        layer=flat[0].name,
        layers=[layer.name for layer in flat],
        share=flat[0].saturated,
    )
    return _if_harmful(layers, failure)


@QUESTION.check("skipped-steps", "a collapsing loss scale", "unstable")
def skipped_steps(steps: OptimizerSteps, *, skips: int = 24) -> Answers:
    """Under mixed precision the gradients keep overflowing, so the optimiser's steps are skipped.

    A `GradScaler` skips {skips} steps within a short stretch. Each skip halves its scale.

    Train in bfloat16 or float32, or find the operation that gives infinity or NaN.
    """
    if not steps.skips or steps.skips.amount < skips:
        return None
    step, layer, count = steps.skips
    return failed(
        f"By step {step:,} the optimiser had skipped {count} recent steps, as seen at layer "
        f"{layer!r}. Under a GradScaler, gradients keep overflowing and the scale is collapsing.",
        "Train in bfloat16 or float32, or find the operation that gives infinity or NaN.",
        layer=layer,
        skipped=count,
        step=step,
    )


def _if_harmful(layers: Layers, failure: Answer, is_extreme: bool = False) -> Answer:
    learns = layers.learns()
    if learns or (learns is None and not is_extreme):
        return passed("Some layers look uneven, but the model learns all the same.")
    return failure


def _explosion(
    layers: Layers, growth: float, output_growth: float
) -> tuple[str, list[str], float | None] | None:
    """A message, the layers, and the ratio of their gradients if that is what shows it."""
    readings = layers.readings
    everything = {layer.name: layer.gradient for layer in readings}
    # Masked outputs may be infinite on purpose, so it takes such a gradient too.
    if first_non_finite(everything, {}, "") and (
        non_finite := first_non_finite(
            everything, {x.name: x.activation for x in readings}, "outputs"
        )
    ):
        return *non_finite, None

    # Weights that are too large swell every gradient alike, so no ratio of gradients shows it.
    if outputs := layers.sizes("activation"):
        first, peak = layers.input_size or next(iter(outputs.values())), max(outputs.values())
        huge = [name for name, size in outputs.items() if size >= output_growth * first]
        if huge and layers.overshoots(peak / first):
            message = (
                f"Outputs and gradients explode from layer {huge[0]!r} on: the weights are so "
                f"large that values grow to about {times(peak / first)} their first size."
            )
            return message, huge, None

    if len(gradients := layers.sizes("gradient")) < 2:
        return None
    is_saturated = any((layer.saturated or 0) >= _SATURATED for layer in readings[:-1])
    # One of the last layers may sit behind a gate, so the largest of a few is the reference.
    source = max(list(gradients)[-min(3, len(gradients) // 2) :], key=gradients.__getitem__)
    bar = (output_growth if is_saturated else growth) * gradients[source]
    if not (huge := [name for name in reversed(gradients) if gradients[name] > bar]):
        return None
    worst = max(huge, key=gradients.__getitem__)
    ratio = gradients[worst] / gradients[source]
    message = (
        f"Gradients explode from layer {huge[0]!r} back: at layer {worst!r} they are "
        f"{times(ratio)} those at layer {source!r}, so no one learning rate suits both."
    )
    return message, huge, ratio


def _decline(
    sizes: dict[str, float], shrinkage: float, steady: float, extreme: float
) -> Decline | None:
    """The deepest fall over several layers in a row, in the order given, if it is too deep."""
    names, values = list(sizes), list(sizes.values())
    start, fall, deepest, span = 0, 1.0, 1 / shrinkage, None
    for at in range(1, len(values)):
        fall *= max(values[at] / values[at - 1], _STEEPEST_FALL)
        if fall >= 1:
            start, fall = at, 1.0
        elif fall < deepest:
            deepest, span = fall, (start, at + 1)
    if span is None:
        return None
    source, *later = names[slice(*span)]
    ratio, line = sizes[source] / sizes[later[-1]], sizes[source] / shrinkage
    faint = list(takewhile(lambda name: sizes[name] < line, later[::-1]))[::-1]
    # Attention's queries and keys are faint too, but they are few and the signal goes round them.
    is_bypassed = any(value >= line for value in values[span[1] :])
    is_steady = len(later) > 3 and all(a > steady * b for a, b in pairwise(values[slice(*span)]))
    is_long = len(faint) > 2 or is_steady or ratio > extreme
    if deepest < 1 / extreme or (is_long and not is_bypassed):
        return Decline(source, faint, ratio)
    return None
