"""Is the training wired as intended?"""

import numpy as np

from fitdoctor.checks.layers import Layers, LossInputs
from fitdoctor.checks.losses import LoggedLosses
from fitdoctor.checks.registry import Answers, Question, failed, not_checked
from fitdoctor.checks.shape import SURE, CurveShape, averaged
from fitdoctor.core.phrases import listing, number

QUESTION = Question("Is the training wired as intended?")


@QUESTION.check("miswired-loss", "an output that does not suit the loss", "broken")
def miswired_loss(loss: LossInputs) -> Answers:
    """The loss gets something other than it expects, such as probabilities in place of logits. The
    script may still run, but it trains the wrong thing.

    PyTorch's losses and operations are watched for the following faults, also inside your own loss
    function. The layers are not judged until the fault is fixed.

    A softmax or a sigmoid comes before a loss that expects logits. `log_softmax` before
    `cross_entropy` is no fault, since a second one changes nothing.

    `nll_loss` or `kl_div` gets logits or probabilities, or `binary_cross_entropy` or `log` gets
    logits.

    `cross_entropy` gets a single output, or `log_softmax` runs across the rows before `nll_loss`.

    The output and the target broadcast against each other, as (N, 1) and (N,) do.

    Make the change that the finding names: usually, remove the last softmax or sigmoid, or give the
    output and the target the same shape.
    """
    if not loss.fault:
        return None
    fault, repair = loss.fault
    return failed(f"The output of layer {loss.layer!r} {fault}.", repair, layer=loss.layer)


@QUESTION.check("non-finite-data", "NaN or infinity in the data", "broken")
def non_finite_data(loss: LossInputs) -> Answers:
    """The data holds NaN or infinity, which spreads to the loss and the weights.

    The loss is not finite, and the batch holds NaN or infinity.

    Fill in or drop the missing values.
    """
    if not loss.non_finite:
        return None
    return failed(
        f"The batch's {loss.non_finite} hold NaN or infinity, so the loss is not finite and "
        "nothing can be learned.",
        "Fill in or drop the missing values.",
        part=loss.non_finite,
    )


@QUESTION.check("detached", "a layer cut off from its gradient", "broken")
def detached(layers: Layers) -> Answers:
    """A layer gets no gradient, so it never learns.

    A trainable layer affects the loss but gets no gradient. A watched run cannot tell that from a
    layer that is not used, so there it does not change the verdict.

    Look for `.detach()`, `.data`, `.item()`, NumPy or `argmax` on the way to the loss. If the cut
    is meant, freeze the layer.
    """
    cut = [layer.name for layer in layers.readings if layer.status == "detached"]
    if not cut:
        return None
    others = f", nor {listing(cut[-2::-1], 3, repr)}" if cut[:-1] else ""
    cause = "The path to the loss is cut"
    if layers.step:
        cause += ", or the loss does not use it"
    return failed(
        f"No gradient reaches layer {cut[-1]!r}{others}. {cause}, so those weights never change.",
        "Look for .detach(), .data, .item(), NumPy or argmax on the way to the loss. If the cut is "
        "meant, freeze the layer with requires_grad_(False).",
        decides=not layers.step,
        layer=cut[-1],
        layers=cut,
    )


@QUESTION.check("rate-collapsed", "a learning rate that falls to nothing too soon", "broken")
def rate_collapsed(
    run: LoggedLosses, *, collapsed: float = 1e-4, within: float = 0.5, frozen: float = 0.03
) -> Answers:
    """The schedule takes the learning rate to nearly zero early in the run, and learning stops.

    Within the first {within:.0%} of the run, the learning rate falls for good below {collapsed:g}
    times its peak, and from then on the loss falls by less than {frozen:.0%}. It does not count if
    the loss stopped falling while the rate was still a tenth of its peak.

    Check whether a schedule that should step once an epoch is stepped after every batch.
    """
    rates = run.curves.rates.finite
    loss = (run.curves.validation if run.validation else run.curves.train).finite
    if len(rates) < 3 or len(loss) < 3:
        return not_checked("The learning rate was not recorded.")
    peak = rates.values.max()
    if peak < 0.01 and (rates.values.round(4) == rates.values).all() and not rates.values.all():
        return not_checked("The learning rate was logged with too few digits to tell it from zero.")
    # Below the floor, no rate moves a weight in single precision.
    alive = np.flatnonzero(rates.values > max(collapsed * peak, 1e-15))
    at = alive[-1] + 1 if len(alive) else 0
    first, last = rates.steps[0], rates.steps[-1]
    if at == len(rates) or rates.steps[at] - first > within * (last - first):
        return None
    after = loss.values[loss.steps >= rates.steps[at]]
    if len(after) < 2 or (rest := CurveShape(after)).fall > frozen + SURE * rest.noise:
        return None
    before = loss.values[loss.steps <= rates.steps[rates.values >= peak / 10].max(initial=0)]
    if not run.validation:  # Single batches scatter.
        before = averaged(before, 10)
    if at and len(before) > 3 and before[-2:].min() > (1 - frozen / 3) * before[:-2].min():
        return None
    change = f"falls from {number(peak)} to" if at else "is only"
    return failed(
        f"The learning rate {change} {number(rates.values[at])} by {run.at(rates.steps[at])} of "
        f"{last:,}, and the loss stands still from then on. "
        "Training stopped there, whether or not the model had learned all that it could.",
        "Check the schedule. The usual cause is one that is meant to step once an epoch, and is "
        "stepped after every batch.",
        step=int(rates.steps[at]),
        last_rate=float(rates.values[-1]),
    )
