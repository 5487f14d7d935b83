"""What is observed in a network's layers: on one batch, or at a step of a run.

Only ratios between layers count, so the scale of the loss changes nothing.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from fitdoctor.checks.registry import Observation
from fitdoctor.core.difference import finite
from fitdoctor.core.evidence import Finding
from fitdoctor.core.layers import LayerReading
from fitdoctor.core.traces import Trace

Sizes = Mapping[str, float | None]  # by layer, input layer first

# By activation: the input below which it is off, or beyond which it has 2% of its slope.
OFF_BELOW = {"relu": 0, "relu6": 0} | dict.fromkeys(
    ["gelu", "silu", "mish", "elu", "softplus", "hardswish"], -6
)
FLAT_BEYOND = {"tanh": 2.65, "sigmoid": 5.3}
OVERSHOOT = 5  # the loss over what it would be with small outputs, if large ones spoil it
FITTED = 0.5  # the loss over that of shuffled predictions, below which learning has not suffered
PROGRESS = 0.2  # the fall in a run's loss, as a share of its first value, that shows learning
GRACE_STEPS = 50  # before which a loss that has not fallen says nothing
_LARGE_GAIN = 100  # by which a run's first weights would scale its inputs
_HUGE = 1e3  # a loss or a gradient, where the weights too are large
_FAINT = 1e-4  # the largest gradient over the first loss, where the weights too are small
_FEWEST_LAYERS = 4  # for the weights to show how outputs grow or fade
_STATUS = {
    "vanishing-gradients": "vanishing",
    "exploding-gradients": "exploding",
    "detached": "detached",
    "dead-units": "dead",
    "saturated-units": "saturated",
}


@dataclass(frozen=True, eq=False)
class Layers(Observation):
    """The functions may each cost a forward pass, so they are called only when needed."""

    missing = "The model's layers were not measured."

    readings: Sequence[LayerReading]  # in the order in which they ran; may hold NaN and inf
    matrices: Collection[str]  # the layers that have one: a gain's gradient is on another scale
    input_size: float | None  # root mean square, if the first layer takes real numbers
    overshoots: Callable[[float], bool]  # whether outputs that are so many times too large hurt
    learns: Callable[[], bool | None]  # None where the run cannot yet tell
    step: int = 0  # of the optimiser

    def sizes(self, measure: str) -> dict[str, float]:
        """An exact zero is no decline: it is what lies behind a layer that starts at zero."""
        sizes = {x.name: getattr(x, measure) for x in self.readings if x.name in self.matrices}
        return {name: size for name, size in sizes.items() if size and math.isfinite(size)}


def on_one_batch(
    readings: Sequence[LayerReading],
    matrices: Collection[str],
    input_size: float | None,
    loss: float,
    loss_if_scaled: Callable[[float], float],
    loss_if_shuffled: Callable[[], float],
) -> Layers:
    """The other two losses are with the last layer's output times a factor, or shuffled."""
    return Layers(
        readings,
        matrices,
        input_size,
        # A network that was fitted to large targets needs its large outputs.
        lambda growth: loss > OVERSHOOT * loss_if_scaled(1 / growth) > 0,
        lambda: 0 <= loss < FITTED * loss_if_shuffled(),
    )


class StepReading(NamedTuple):
    """Lengths by layer at one step, for the layers that the optimiser trains."""

    step: int
    gradients: Sizes
    weights: Sizes
    updates: Sizes
    matrices: list[str]
    widths: dict[str, int]  # outputs of each; empty unless all are plain, unnormalised layers

    @property
    def largest_gradient(self) -> float:
        return max((self.gradients[name] or 0 for name in self.matrices), default=0)

    @property
    def gains(self) -> dict[str, float]:
        """How much the weights up to each layer would scale random inputs, with ReLU between."""
        if len(self.widths) < _FEWEST_LAYERS:
            return {}
        each = [(self.weights[name] or 0) / math.sqrt(2 * n) for name, n in self.widths.items()]
        return dict(zip(self.widths, accumulate(each, mul), strict=True))


def in_a_run(
    first: StepReading, latest: StepReading, reached: Collection[str], loss: Trace, is_over: bool
) -> Layers:
    """Outputs are not measured. The weights stand in for them, where the gradients agree."""
    first_loss = abs(loss.totals[0]) if loss.readings else 0.0
    # Weights that grow large later on may be what large targets need.
    began_huge = first.step < GRACE_STEPS and max(first.largest_gradient, first_loss) > _HUGE
    is_faint = latest.largest_gradient < _FAINT * first_loss
    is_oversized = began_huge and max(first.gains.values(), default=0) > _LARGE_GAIN
    gains = latest.gains if is_faint or is_oversized else {}

    def learns() -> bool | None:
        if not loss.readings or not math.isfinite(lately := loss.lately()):
            return None
        # A loss that starts absurdly high falls by any share without the model learning.
        is_absurd = is_oversized and latest.largest_gradient > _HUGE
        if lately < loss.totals[0] - PROGRESS * first_loss and not is_absurd:
            return True
        return False if is_over or latest.step >= GRACE_STEPS else None

    readings = [
        LayerReading(name, "", gains.get(name), size, status="" if name in reached else "detached")
        for name, size in latest.gradients.items()
    ]
    return Layers(readings, set(latest.matrices), 1, lambda _: is_oversized, learns, latest.step)


def marked(readings: Sequence[LayerReading], findings: Sequence[Finding]) -> list[LayerReading]:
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
        for layer in readings
    ]


@dataclass(frozen=True)
class LossInputs(Observation):
    missing = "The loss was not watched as it ran on a batch."

    layer: str  # that gives the output
    fault: tuple[str, str] | None  # what the loss does wrong with it, and the repair
    non_finite: str = ""  # "inputs" or "targets", if they make the loss so


class StepEvent(NamedTuple):
    step: int
    layer: str
    amount: float


@dataclass
class OptimizerSteps(Observation):
    missing = "The optimiser's steps were not watched."

    spike: StepEvent | None = None  # the gradient that rose furthest above its usual size
    skips: StepEvent | None = None  # the most steps that were skipped within a short stretch
    non_finite: StepReading | None = None  # the first with such gradients or weights


def first_non_finite(gradients: Sizes, values: Sizes, what: str) -> tuple[str, list[str]] | None:
    """A sentence and the layers. `values` are outputs or weights, which spoil gradients first."""

    def non_finite(sizes: Sizes) -> list[str]:
        return [name for name, size in sizes.items() if not math.isfinite(size or 0)]

    if layers := non_finite(values):
        return f"The {what} of layer {layers[0]!r} are the first that are not finite.", layers
    if layers := non_finite(gradients)[::-1]:
        return f"Gradients are not finite from layer {layers[0]!r} back.", layers
    return None
