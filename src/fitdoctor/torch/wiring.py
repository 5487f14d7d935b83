"""Watches what a loss does with the model's output, for mismatches that are certain."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fitdoctor.torch.observing.loss_calls import DISTANCES

Fault = tuple[str, str]  # what is wrong with the output, and the repair

_TOLERANCE = 0.01  # how far from 1 probabilities may sum
_RESHAPING = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Permute", "Transpose")
_COPYING = ("TBackward", "Clone", "ToCopy", "Alias", "Select", "Slice", "Index")
_DIFFERENCES = {"sub", "subtract", "__sub__", "__rsub__"}


class Miswired(Exception):
    """Ends the loss where PyTorch would fail, which on a GPU ends the whole process."""


class Wiring(TorchFunctionMode):
    """Sees PyTorch's losses wherever they are called, in a user's own function too."""

    def __init__(self, target: Any) -> None:
        super().__init__()
        self.target = target
        self.fault: Fault | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if not self.fault and args and isinstance(args[0], Tensor) and args[0].numel():
            with torch.no_grad():
                self.fault = self._fault(name, *args[:2])
            if self.fault and name == "binary_cross_entropy":
                raise Miswired
        return func(*args, **(kwargs or {}))

    def _fault(self, name: str, given: Tensor, other: Any = None) -> Fault | None:
        if isinstance(other, Tensor) and name in DISTANCES:
            return _broadcast(given, other)
        if isinstance(other, Tensor) and name in _DIFFERENCES:
            output, target = (given, other) if given.requires_grad else (other, given)
            # Losses on pairs of rows broadcast on purpose, but not against the target as it came.
            is_target = target.shape == getattr(self.target, "shape", None)
            if output.requires_grad and is_target and not target.requires_grad:
                return _broadcast(output, target)
        elif given.requires_grad and name in _CHECKS:
            return _CHECKS[name](given, name)
        return None


def last_operation(node: Any) -> tuple[str, Any]:
    """The last one in a graph that changed the values, such as "Softmax", and its node."""
    while node and node.name().startswith(_RESHAPING + _COPYING):
        node = node.next_functions[0][0]
    return node.name().partition("Backward")[0] if node else "", node


def _made_by(tensor: Tensor) -> str:
    return last_operation(tensor.grad_fn)[0]


def _sums_to_one(values: Tensor, axis: int) -> bool:
    return bool(((values.float().sum(axis) - 1).abs() < _TOLERANCE).all())


def _wants_logits(given: Tensor, name: str) -> Fault | None:
    """Log-softmax twice is no fault: the second changes nothing."""
    classes = min(1, given.ndim - 1)
    squash = _made_by(given)
    if name == "cross_entropy" and given.ndim:
        if given.shape[classes] == 1:
            return (
                "is one score a row, so cross_entropy is zero whatever the model predicts",
                "Use BCEWithLogitsLoss for one score, or give the model one output for each class.",
            )
        if 0 <= given.min() < given.max() and given.numel() > 4 and _sums_to_one(given, classes):
            squash = "Softmax"
    if squash not in ("Softmax", "Sigmoid"):
        return None
    return (
        f"goes through a {squash.lower()} and then into {name}, which expects logits. Squashed "
        "twice, predictions can never become sure",
        f"Remove the {squash.lower()} from the end of the model.",
    )


def _wants_logs(given: Tensor, name: str) -> Fault | None:
    if given.max() > _TOLERANCE:
        kind = "probabilities" if _made_by(given) in ("Softmax", "Sigmoid") else "raw scores"
        return (
            f"reaches {name} as {kind}, but it expects log-probabilities",
            "End the model with log_softmax, or pass logits to CrossEntropyLoss.",
        )
    if name == "nll_loss" and given.ndim == 2 and _made_by(given) == "LogSoftmax":
        probabilities = given.exp()
        if _sums_to_one(probabilities, 0) and not _sums_to_one(probabilities, 1):
            return "goes through log_softmax across rows, not classes", "Give log_softmax dim=1."
    return None


def _wants_probabilities(given: Tensor, name: str) -> Fault | None:
    if given.min() < 0 or (name != "log" and given.max() > 1):
        kind = "log-probabilities" if _made_by(given) == "LogSoftmax" else "raw scores"
        return (
            f"reaches {name} as {kind}, outside the range where it is defined",
            "Pass logits to CrossEntropyLoss or BCEWithLogitsLoss, which take the log themselves.",
        )
    return None


def _broadcast(output: Tensor, target: Tensor) -> Fault | None:
    pairs = zip(reversed(output.shape), reversed(target.shape), strict=False)
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None  # PyTorch's own message is clear
    shape = torch.broadcast_shapes(output.shape, target.shape)
    if math.prod(shape) <= max(output.numel(), target.numel()):
        return None
    return (
        f"has shape {tuple(output.shape)} and the target {tuple(target.shape)}. They broadcast to "
        f"{tuple(shape)}, so each prediction is compared with every row's target",
        "Give both one shape, for example with output.view_as(target).",
    )


_CHECKS = {
    "cross_entropy": _wants_logits,
    "log_softmax": _wants_logits,
    "binary_cross_entropy_with_logits": _wants_logits,
    "nll_loss": _wants_logs,
    "kl_div": _wants_logs,
    "binary_cross_entropy": _wants_probabilities,
    "log": _wants_probabilities,
}
