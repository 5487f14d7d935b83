"""What one call of a loss function shows about the model's output."""

import math
import warnings
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from fitdoctor.checks.training import OutputRange
from fitdoctor.torch.observing.loss_calls import BCE, BCE_WITH_LOGITS, DISTANCES, LossCall
from fitdoctor.torch.wiring import Fault, Miswired, Wiring, last_operation

_RANGES = {
    "Relu": ("ReLU", 0.0, math.inf),
    "Softplus": ("softplus", 0.0, math.inf),
    "Sigmoid": ("sigmoid", 0.0, 1.0),
    "Softmax": ("softmax", 0.0, 1.0),
    "Tanh": ("tanh", -1.0, 1.0),
}


class LossReading(NamedTuple):
    fault: Fault | None
    output: OutputRange


def read_loss(call: LossCall) -> LossReading:
    """Before the backward pass, while the prediction still has its graph."""
    wiring = Wiring(call.target)
    with warnings.catch_warnings(action="ignore"), suppress(Miswired), wiring:
        call.criterion(call.prediction, call.target)
    return LossReading(wiring.fault, _range(call))


def _range(call: LossCall) -> OutputRange:
    name = call.criterion.name
    operation, node = last_operation(call.prediction.grad_fn)
    if name in DISTANCES:
        return OutputRange(*_RANGES.get(operation, ()))
    if (name, operation) in (("nll_loss", "LogSoftmax"), (BCE, "Sigmoid")):
        operation, _ = last_operation(node.next_functions[0][0])
    elif name not in ("cross_entropy", BCE_WITH_LOGITS):
        return OutputRange()
    # A sigmoid or a softmax before such a loss is a fault of its wiring.
    if operation not in ("Relu", "Tanh"):
        return OutputRange()
    return OutputRange(*_RANGES[operation], is_logits=True)


def against(output: OutputRange, targets: Tensor) -> OutputRange:
    """With how far the targets lie beyond its bounds."""
    if output.is_logits or not output.function:
        return output
    targets = targets.float()[targets.isfinite()]
    beyond = targets - targets.clamp(output.low, output.high)
    floor = beyond.square().mean() / targets.var().clamp(min=torch.finfo().tiny)
    outside = float((beyond != 0).float().mean())
    return OutputRange(output.function, output.low, output.high, False, outside, float(floor))
