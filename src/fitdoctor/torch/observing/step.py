"""One training step as it was recorded, and which of its tensors are inputs, output and target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fitdoctor.torch.observing.loss_calls import NAMES, LossCall, signature
from fitdoctor.torch.observing.operations import DATA, Node, OperationLog, Slot, ancestors
from fitdoctor.torch.observing.tensors import inputs_in

_TAKE_TARGETS = {"sub", "rsub", "getitem", "gather", *NAMES}


@dataclass(eq=False)
class Step:
    nodes: dict[int, Node]
    data: dict[int, Tensor]  # copies, by their position
    loss: Slot
    output: Slot  # of the model, before the loss works on it
    entry: int  # the node that takes the inputs
    target: Tensor | None
    signature: tuple[str, ...]  # of the loss functions, if PyTorch's own make up the loss
    number: int = 0
    other_calls: Sequence[LossCall] = ()  # of a loss that is a sum of several
    rate: float | None = None

    @property
    def modules(self) -> list[nn.Module]:
        calls = (node.call for node in self.nodes.values())
        return list({id(call): call for call in calls if isinstance(call, nn.Module)}.values())

    @property
    def arguments(self) -> tuple[Any, Any]:
        """The batch, as the model gets it."""
        node = self.nodes[self.entry]
        if not node.is_module:
            return tuple(self.data[s.position] for s in node.data_slots), {}
        return tree_map_only(
            Slot,
            lambda slot: self.data[slot.position] if slot.node == DATA else None,
            node.arguments,
        )

    @property
    def model_nodes(self) -> dict[int, Node]:
        """From the batch to the model's output."""
        return ancestors(self.nodes, [self.output])

    @property
    def loss_nodes(self) -> dict[int, Node]:
        """From there to the loss."""
        model = self.model_nodes
        return {at: node for at, node in self.nodes.items() if at not in model}

    @cached_property
    def inputs(self) -> list[Tensor]:
        return inputs_in(*self.arguments)

    @cached_property
    def target_position(self) -> int | None:
        return next((at for at, tensor in self.data.items() if tensor is self.target), None)

    def replacing(self, old: Tensor, new: Tensor) -> Self:
        data = {at: new if tensor is old else tensor for at, tensor in self.data.items()}
        return replace(self, data=data, target=new if self.target is old else self.target)


def recorded_step(log: OperationLog, loss: Tensor, calls: Sequence[LossCall]) -> Step | None:
    """None if the log does not hold the way from a batch to this loss."""
    if not (end := log.slot_of(loss)) or end.node == DATA:
        return None
    nodes = ancestors(log.nodes, [end])
    predicted = log.slot_of(calls[0].prediction) if calls else None
    if not (output := _output(log, nodes, end, predicted)):
        return None
    model = ancestors(nodes, [output])
    takers = [at for at, node in model.items() if node.data_slots]
    if not takers:
        return None
    entry = next((at for at in takers if model[at].is_module), takers[0])
    used = {slot.position for node in nodes.values() for slot in node.data_slots}
    data = {at: log.data[at].clone() for at in sorted(used)}
    step = Step(nodes, data, end, output, entry, None, signature(calls))
    step.other_calls = [
        call._replace(
            prediction=call.prediction[:1].detach().clone(),
            target=call.target.detach().clone(),
            value=call.value.detach(),
        )
        for call in calls[1 : len(step.signature)]
    ]
    if not calls:
        step.target = _target(step)
    elif (slot := log.slot_of(calls[0].target)) and slot.node == DATA:
        step.target = data.get(slot.position)
    if calls and step.target is None:
        step.target = calls[0].target.detach().clone()
    return step


def _output(
    log: OperationLog, nodes: dict[int, Node], end: Slot, predicted: Slot | None
) -> Slot | None:
    before = ancestors(nodes, [predicted]) if predicted and predicted.node in nodes else nodes
    if modules := [at for at, node in before.items() if node.is_module]:
        last = next((at for at in reversed(modules) if nodes[at].has_grad), modules[-1])
        used = [slot for node in nodes.values() for slot in node.slots if slot.node == last]
        return used[0] if used else end
    if predicted:
        return predicted
    # With bare tensors, the model ends where a second tensor with as many rows comes in.
    rows = None
    for node in nodes.values():
        data = [log.data[slot.position] for slot in node.data_slots]
        lengths = [len(tensor) for tensor in data if tensor.ndim]
        if rows in lengths and node.name in _TAKE_TARGETS:
            return next((slot for slot in node.slots if slot.node != DATA), None)
        rows = rows or next(iter(lengths), None)
    return None


def _target(step: Step) -> Tensor | None:
    """Of a loss that the user wrote: the first tensor in it with a value for each row."""
    rows = {size for tensor in step.inputs[:1] for size in tensor.shape[:2]}
    for node in step.loss_nodes.values():
        data = [step.data[slot.position] for slot in node.data_slots]
        # In `scores[arange(n), labels]`, the labels come last.
        for tensor in reversed(data):
            if tensor.ndim and len(tensor) in rows and tensor.dtype is not torch.bool:
                return tensor
    return None
