"""Findings from one batch, passed forward and back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from fitdoctor.core.evidence import Evidence, Finding, Verdict
from fitdoctor.core.layers import LayerReading
from fitdoctor.core.phrases import listing
from fitdoctor.diagnosis import layer_gradients as rules
from fitdoctor.diagnosis import layer_thresholds as limit
from fitdoctor.diagnosis.layer_gradients import EXPLODING, VANISHING, about, finite

_STATUS = {
    VANISHING: "vanishing",
    EXPLODING: "exploding",
    "detached": "detached",
    "dead-units": "dead",
    "saturated-units": "saturated",
}


@dataclass(frozen=True)
class BatchPass:
    """The last two fields each cost another forward pass, so they are called only when needed."""

    layers: list[LayerReading]  # in the order in which they ran; may hold NaN and inf
    chain: set[str]  # the layers with a weight matrix: a gain's gradient is on another scale
    input_size: float | None  # root mean square, if the first layer takes real numbers
    loss: float
    loss_if_shrunk: Callable[[float], float]  # with the last layer's output times this factor
    loss_if_shuffled: Callable[[], float]  # with the rows of the last layer's output shuffled


def layer_findings(seen: BatchPass) -> list[Finding]:
    layers = seen.layers
    cut = [layer.name for layer in layers if layer.status == "detached"]
    findings = [rules.detached(cut)] if cut else []
    gradients = {layer.name: layer.gradient for layer in layers}
    outputs = {layer.name: layer.activation for layer in layers}
    # Masked outputs may be infinite on purpose, so it takes a spoilt gradient too.
    if rules.not_finite(gradients, {}, ""):
        return [*filter(None, [rules.not_finite(gradients, outputs, "outputs")]), *findings]

    gradients = {name: size for name, size in gradients.items() if name in seen.chain}
    outputs = {name: size for name, size in outputs.items() if name in seen.chain}
    flat = list(_flat_units(layers))
    saturated = any(finding.code == "saturated-units" for finding in flat)
    if swollen := _swelling_outputs(outputs, seen):
        return [swollen, *findings, *flat]
    uneven = (
        rules.vanishing(gradients)
        or rules.exploding(gradients, limit.AMPLIFYING if saturated else limit.SWELLING)
        or _fading_outputs(outputs)
    )
    if (uneven or flat) and 0 <= seen.loss < limit.FITTED * seen.loss_if_shuffled():
        return findings
    return [*filter(None, [uneven]), *findings, *flat]


def _swelling_outputs(outputs: rules.Sizes, seen: BatchPass) -> Finding | None:
    """Weights that are too large swell every gradient alike, so no ratio of gradients shows it."""
    if not (sizes := rules.measured(outputs)):
        return None
    start, peak = seen.input_size or next(iter(sizes.values())), max(sizes.values())
    if peak < limit.AMPLIFYING * start:
        return None
    # A network that was fitted to large targets needs its large outputs.
    if not seen.loss > limit.OVERSHOOT * seen.loss_if_shrunk(start / peak) > 0:
        return None
    huge = [name for name, size in sizes.items() if size >= limit.AMPLIFYING * start]
    return about(
        huge[0],
        EXPLODING,
        f"Outputs and gradients explode from layer {huge[0]!r} on: values grow from {start:.2g} "
        f"to {peak:.2g} on the way through, and the loss is {seen.loss:.3g}.",
        layers=huge,
        ratio=peak / start,
    )


def _fading_outputs(outputs: rules.Sizes) -> Finding | None:
    """Without biases, weights that are too small shrink every gradient alike."""
    if not (found := rules.decline(outputs)):
        return None
    source, faint, ratio = found
    return about(
        faint[0],
        VANISHING,
        f"Outputs and gradients vanish from layer {faint[0]!r} on: layer {faint[-1]!r} puts out "
        f"{ratio:.0e} times as much as layer {source!r}.",
        layers=faint,
        ratio=ratio,
    )


def _flat_units(layers: list[LayerReading]) -> Iterator[Finding]:
    # The units behind a dead layer see a constant, so only the first is to blame.
    for layer in [layer for layer in layers if (layer.dead or 0) >= limit.DEAD_SHARE][:1]:
        yield about(
            layer.name,
            "dead-units",
            f"{layer.dead:.0%} of the units after layer {layer.name!r} are off for every row of "
            "the batch, and pass no gradient.",
            share=layer.dead,
        )
    # A sure classifier saturates its own output.
    if flat := [x for x in layers[:-1] if (x.saturated or 0) >= limit.SATURATED_SHARE]:
        yield about(
            flat[0].name,
            "saturated-units",
            f"{flat[0].saturated:.0%} of the values after layer {flat[0].name!r} lie where the "
            "activation is flat, and pass almost no gradient.",
            layers=[layer.name for layer in flat],
            share=flat[0].saturated,
        )


def marked(layers: list[LayerReading], findings: list[Finding]) -> list[LayerReading]:
    """As a report shows them: each with what was found in it, and no NaN."""
    status = {
        name: _STATUS[finding.code]
        for finding in reversed(findings)
        if finding.code in _STATUS
        for name in finding.evidence.get("layers", [finding.evidence["layer"]])
    }
    return [
        replace(
            layer,
            activation=finite(layer.activation),
            gradient=finite(layer.gradient),
            status=status.get(layer.name, layer.status),
        )
        for layer in layers
    ]


def judge_batch(layers: list[LayerReading], findings: list[Finding]) -> Evidence:
    """Never `good`: one batch says nothing of unseen rows."""
    unstable = any(finding.code in (VANISHING, EXPLODING) for finding in findings)
    reached = sum(layer.gradient is not None for layer in layers)
    summary = f"Gradients were measured in {reached} of {len(layers)} layers"
    if findings:
        codes = listing([finding.code.replace("-", " ") for finding in findings], 4)
        summary += f". Found: {codes}, first at layer {findings[0].evidence['layer']!r}."
        next_step = f"{findings[0].advice} Then run the checkup again."
    else:
        summary += ", and no fault showed. One batch cannot show how the model generalises."
        next_step = "Train it under fitdoctor.torch.watch, or study it with fitdoctor.torch.treat."
    if unused := [layer.name for layer in layers if layer.status == "unused"]:
        summary += f" The loss does not depend on {listing(unused, 3, repr)}."
    verdict: Verdict = "unstable" if unstable else "unknown"
    return Evidence(verdict, summary, next_step, findings, subject="batch", layers=layers)
