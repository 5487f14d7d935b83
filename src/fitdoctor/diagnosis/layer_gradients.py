"""Findings from the lengths of the layers' gradients, for one batch or one step of a run.

Only ratios between layers count, so the scale of the loss changes nothing.
"""

import math
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from fitdoctor.core.evidence import Finding
from fitdoctor.core.phrases import listing
from fitdoctor.diagnosis import layer_thresholds as limit

Sizes = Mapping[str, float | None]  # by layer, input layer first

VANISHING, EXPLODING = "vanishing-gradients", "exploding-gradients"
_ADVICE = {
    VANISHING: "Use ReLU or GELU with He initialisation (nn.init.kaiming_normal_), add "
    "normalisation or residual connections, or use fewer layers.",
    EXPLODING: "Start from smaller weights (nn.init.kaiming_normal_), add normalisation, or clip "
    "the gradients (nn.utils.clip_grad_norm_) and lower the learning rate.",
    "detached": "Look for .detach(), .data, .item(), NumPy or argmax on the way to the loss. If "
    "the cut is meant, freeze the layer with requires_grad_(False).",
    "dead-units": "Lower the learning rate, start the biases at zero, standardise the inputs, or "
    "use LeakyReLU.",
    "saturated-units": "Standardise the inputs, start from smaller weights "
    "(nn.init.xavier_normal_), or add normalisation.",
}


class Decline(NamedTuple):
    source: str  # where it begins
    faint: list[str]  # the layers past the threshold, in the order of travel
    ratio: float  # of the faintest to the source


def about(layer: str, code: str, message: str, **evidence: Any) -> Finding:
    return Finding(code, message, {"layer": layer, **evidence}, _ADVICE[code])


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def measured(sizes: Sizes) -> dict[str, float]:
    """An exact zero is no decline: it is what lies behind a layer that starts at zero."""
    return {name: size for name, size in sizes.items() if size and math.isfinite(size)}


def decline(sizes: Sizes) -> Decline | None:
    """The deepest fall over several layers in a row, in the order given, if it is too deep."""
    names, values = list(known := measured(sizes)), list(known.values())
    start, fall, deepest, span = 0, 1.0, limit.FADING, None
    for at in range(1, len(values)):
        fall *= max(values[at] / values[at - 1], limit.STEEPEST_FALL)
        if fall >= 1:
            start, fall = at, 1.0
        elif fall < deepest:
            deepest, span = fall, (start, at + 1)
    if span is None:
        return None
    source, *later = names[slice(*span)]
    ratio, line = known[later[-1]] / known[source], limit.FADING * known[source]
    faint = list(takewhile(lambda name: known[name] < line, reversed(later)))[::-1]
    # Attention's queries and keys are faint too, but they are few and the signal goes round them.
    is_bypassed = any(value >= line for value in values[span[1] :])
    is_long = len(faint) >= limit.FAINT_LAYERS or ratio < limit.HOPELESS_FADING
    if deepest < limit.HOPELESS_FADING or (is_long and not is_bypassed):
        return Decline(source, faint, ratio)
    return None


def vanishing(gradients: Sizes) -> Finding | None:
    if not (found := decline(dict(reversed(list(gradients.items()))))):
        return None
    source, faint, ratio = found
    return about(
        faint[0],
        VANISHING,
        f"Gradients vanish from layer {faint[0]!r} back: at layer {faint[-1]!r} they are "
        f"{ratio:.0e} times those at layer {source!r}, so the early layers barely learn.",
        layers=faint,
        ratio=ratio,
    )


def exploding(gradients: Sizes, growth: float = limit.SWELLING) -> Finding | None:
    known = measured(gradients)
    if len(known) < 2:
        return None
    # One of the last layers may sit behind a gate, so the largest of a few is the yardstick.
    source = max(list(known)[-min(3, len(known) // 2) :], key=known.__getitem__)
    if not (huge := [name for name in reversed(known) if known[name] > growth * known[source]]):
        return None
    worst = max(huge, key=known.__getitem__)
    ratio = known[worst] / known[source]
    return about(
        huge[0],
        EXPLODING,
        f"Gradients explode from layer {huge[0]!r} back: at layer {worst!r} they are {ratio:.0e} "
        f"times those at layer {source!r}, so no one learning rate suits both.",
        layers=huge,
        ratio=ratio,
    )


def not_finite(gradients: Sizes, values: Sizes, what: str) -> Finding | None:
    """`values` are the layers' outputs or weights, as `what` says. They spoil gradients first."""
    if spoilt := _not_finite(values):
        message = f"The {what} of layer {spoilt[0]!r} are the first that are not finite."
    elif spoilt := _not_finite(gradients)[::-1]:
        message = f"Gradients are not finite from layer {spoilt[0]!r} back."
    else:
        return None
    return about(spoilt[0], EXPLODING, message, layers=spoilt, finite=False)


def _not_finite(sizes: Sizes) -> list[str]:
    return [name for name, size in sizes.items() if size is not None and not math.isfinite(size)]


def detached(layers: list[str], cause: str = "The path to the loss is cut, not faint") -> Finding:
    """The cut is named by the last layer before it."""
    others = f", nor {listing(layers[-2::-1], 3, repr)}" if layers[:-1] else ""
    return about(
        layers[-1],
        "detached",
        f"No gradient reaches layer {layers[-1]!r}{others}. {cause}, so those weights never "
        "change.",
        layers=layers,
    )
