"""Scores any outputs with the loss that the script trains on."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from fitdoctor.torch.observing.loss_calls import (
    BCE,
    BINARY,
    OF_CLASSES,
    LossCall,
    LossSpy,
    total,
)
from fitdoctor.torch.observing.operations import DATA, Slot
from fitdoctor.torch.observing.replica import data_of, execute
from fitdoctor.torch.observing.step import Step
from fitdoctor.torch.observing.tensors import same_values, tensors_in

Task = Literal["classes", "binary", "values"]
_SHAPE_ERRORS = RuntimeError, ValueError, IndexError, KeyError, TypeError, FloatingPointError
_MOST_CHUNKS = 32


class Scorer:
    """Made from the first step, with what the model returned in it."""

    def __init__(self, step: Step, returned: Any, calls: Sequence[LossCall]) -> None:
        self.step, self.criterion = step, calls[0].criterion if calls else None
        tensors = tensors_in(returned)
        output = tensors[step.output.position]
        prediction = calls[0].prediction if calls else output
        is_returned = any(same_values(prediction, tensor) for tensor in tensors)
        # A model that computes its own loss may return its scores only when it gets no targets.
        is_inside = not any(tensor.ndim for tensor in tensors)
        self.is_direct = len(step.signature) == 1 and (is_returned or is_inside)
        self.shape = prediction.shape  # of what the loss gets
        self.output_shape = self.shape if self.is_direct else output.shape
        self.is_probability = bool(calls) and calls[0].criterion.name == BCE
        self.outputs_probability = self.is_probability and self.is_direct

    @cached_property
    def task(self) -> Task | None:
        target, name = self.step.target, self.criterion.name if self.criterion else ""
        if target is None or not self.shape:
            return None
        has_classes = len(self.shape) > 1 and self.shape[1] > 1
        if name in OF_CLASSES:
            return "classes" if has_classes else None
        if not name and not target.is_floating_point() and len(self.shape) == 2 and has_classes:
            return "classes" if target.numel() == self.shape[0] else None
        if name in BINARY:
            return "binary" if target.numel() == self.shape[0] else None
        return "values" if target.numel() == self.shape.numel() else None

    @property
    def classes(self) -> int:
        if self.task == "classes":
            return self.shape[1]
        return 2 if self.task == "binary" else 0

    @cached_property
    def is_squared(self) -> bool:
        if self.criterion:
            return self.criterion.name == "mse_loss"
        return any(node.name in ("pow", "square") for node in self.step.nodes.values())

    @cached_property
    def _target_use(self) -> tuple[Any, int] | None:
        """The first operation that takes the target, and which of its tensors that is."""
        if self.step.signature or self.step.target_position is None:
            return None
        slot = Slot(DATA, self.step.target_position)
        for node in self.step.nodes.values():
            if slot in node.slots and not node.weights:
                return node.call, node.slots.index(slot)
        return None

    def target_in(self, function: Any, tensors: list[Tensor]) -> Tensor | None:
        """If this is the operation by which a loss that the user wrote takes its target."""
        if not self._target_use or (like := self.step.target) is None:
            return None
        operation, at = self._target_use
        if function != operation or len(tensors) <= max(at, 1):
            return None
        target, other = tensors[at], tensors[0 if at else 1]
        is_alike = (target.dtype, target.shape[1:]) == (like.dtype, like.shape[1:])
        is_beside = other.is_floating_point() and other.shape[:1] == target.shape[:1]
        return target if is_alike and is_beside and not target.requires_grad else None

    def output_in(self, returned: Any) -> Tensor | None:
        tensors = tensors_in(returned)
        if not self.is_direct:
            at = self.step.output.position
            return tensors[at] if at < len(tensors) else None
        width = self.shape[1] if len(self.shape) > 1 else 1
        real = [tensor for tensor in tensors if tensor.is_floating_point() and tensor.ndim]
        return next((t for t in real if width == 1 or width in (t.shape[-1], *t.shape[1:2])), None)

    def labels(self, target: Tensor) -> Tensor:
        """One class for each prediction; negative where it is ignored."""
        if self.task == "binary":
            return (target.flatten() > 0.5).long()
        if target.is_floating_point() and target.ndim > 1 and target.shape[1] == self.classes:
            target = target.argmax(1)
        labels = target.flatten().long()
        ignored = self.criterion.kwargs.get("ignore_index", -1) if self.criterion else -1
        return labels.masked_fill(labels == ignored, -1) if ignored >= 0 else labels

    def predicted(self, scores: Tensor, is_probability: bool) -> Tensor:
        if self.task == "binary":
            return (scores.flatten() > (0.5 if is_probability else 0)).long()
        return scores.argmax(1 if scores.ndim == len(self.shape) else -1).flatten()

    def loss(self, output: Tensor, target: Tensor | None) -> float | None:
        """None if the recorded loss cannot take them."""
        with suppress(*_SHAPE_ERRORS), torch.no_grad():
            if (like := self.step.target) is not None:
                if target is None:
                    return None
                target = shaped_like(target, like.shape).to(like)
            if self.is_direct and self.criterion and target is not None:
                output = shaped_like(output, self.shape).to(target.device)
                return total([self.criterion(output, target)])
            return self._in_chunks(output, target)
        return None

    def _in_chunks(self, output: Tensor, target: Tensor | None) -> float | None:
        """The size of the training batch may be written into the loss, as in `sum() / n`."""
        if not output.ndim or target is None:
            return self._replayed(output, None) if self.step.target is None else None
        if self.step.target_position is None or self.step.target is None:
            return None
        size = self.output_shape[0]
        output, target = output.to(target.device), target.reshape(len(output), -1)
        chunks = min(math.ceil(len(output) / size), _MOST_CHUNKS)
        rows = torch.arange(chunks * size, device=output.device) % len(output)
        losses = [
            self._replayed(output[part], target[part].reshape(self.step.target.shape))
            for part in rows.split(size)
        ]
        return sum(losses) / len(losses)

    @cached_property
    def _has_other_rows(self) -> bool:
        """Such as a mask or weights, which would stay those of the first batch."""
        step = self.step
        slots = {slot for node in step.loss_nodes.values() for slot in node.data_slots}
        others = [step.data[slot.position] for slot in slots]
        return any(
            tensor is not step.target
            and tensor.shape[:1] == self.output_shape[:1] != ()
            and not same_values(tensor, torch.arange(len(tensor)))
            for tensor in others
        )

    def _replayed(self, output: Tensor, target: Tensor | None) -> float:
        step, tail = self.step, self.step.loss_nodes
        if any(node.is_module for node in tail.values()):
            raise ValueError("The loss runs a model.")
        if self._has_other_rows:
            raise ValueError("The loss takes more from the batch than its target.")
        values = data_of(step) | {step.output: output}
        if target is not None and step.target_position is not None:
            values[Slot(DATA, step.target_position)] = target
        with LossSpy() as spy:
            execute(tail, values)
        return total(spy.calls) if step.signature else values[step.loss].mean().item()


def shaped_like(tensor: Tensor, like: torch.Size) -> Tensor:
    """A batch of longer sequences keeps its shape."""
    if tensor.ndim == len(like) or not like:
        return tensor
    return tensor.reshape(-1, *like[1:])
