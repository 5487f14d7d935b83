"""A recorded step as a module and a loss, which the study can train like any other."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fitdoctor.backends.torch.batches import Loss
from fitdoctor.backends.torch.own_loss import own_loss
from fitdoctor.backends.torch.randomness import seed_everything
from fitdoctor.torch.observing.fit import FitRecord
from fitdoctor.torch.observing.loss_calls import NAMES, Criterion, LossSpy
from fitdoctor.torch.observing.operations import DATA, Node, Slot, ancestors, drops_out
from fitdoctor.torch.observing.replica import Replica, data_of, execute, parts_of
from fitdoctor.torch.observing.scoring import shaped_like
from fitdoctor.torch.observing.tensors import tensors_in
from fitdoctor.torch.observing.transcript import by_row, resized
from fitdoctor.torch.rebuilding.rows import RowLayout

_TOLERANCE = 1e-4


@dataclass(frozen=True)
class StepGraph:
    """Recorded operations, from the fields of a batch to one result."""

    nodes: dict[int, Node]
    end: Slot
    fields: dict[int, tuple[int, bool]]  # by position: the field, and whether it was flattened
    constants: dict[int, Tensor]
    rows: int  # that the constants were made for

    def ending(self, end: Slot) -> Self:
        return replace(self, nodes=ancestors(self.nodes, [end]), end=end)

    def values(self, batch: Sequence[Tensor | None], rows: int) -> dict[Slot, Any]:
        values: dict[Slot, Any] = {
            Slot(DATA, at): resized(tensor, self.rows, rows)
            for at, tensor in self.constants.items()
        }
        for at, (field, is_flat) in self.fields.items():
            tensor = batch[field] if field < len(batch) else None
            values[Slot(DATA, at)] = (
                tensor.flatten(0, 1) if is_flat and tensor is not None else tensor
            )
        return values


class ScriptModel(nn.Module):
    """`returns` is the graph's end, the scores among its last results, or the script's own loss."""

    def __init__(self, replica: Replica, graph: StepGraph, modes: list[bool]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(replica.modules)
        listed = {*self.parts.modules()}
        self.unlisted = nn.ModuleDict(
            {name: x for name, x in replica.whole.named_children() if x not in listed}
        )
        self.graph, self.groups = graph, list[list[Tensor]]()  # the optimiser's weights
        self.returns: Literal["end", "scores", "loss"] = "loss"
        self.scores_loss_calls = False
        pairs = zip(parts_of(replica.modules), modes, strict=False)
        self._evaluating = [part for part, is_training in pairs if not is_training]
        self._drops_out = any(drops_out(n.call, n.arguments[1]) for n in graph.nodes.values())

    def train(self, mode: bool = True) -> Self:
        """Layers that the script kept in evaluation mode stay there."""
        super().train(mode)
        for part in self._evaluating:
            part.training = False
        return self

    def forward(self, *batch: Tensor) -> Tensor:
        graph, rows = self.graph, len(batch[0])
        values, nodes = graph.values(batch, rows), graph.nodes
        if self._drops_out and not self.training:
            nodes = {at: node.evaluating() for at, node in nodes.items()}
        if self.returns == "loss" and self.scores_loss_calls and not self.training:
            with LossSpy() as spy:  # as the curves count it, without any penalty
                execute(nodes, values)
            return torch.stack([call.value / call.divisor for call in spy.calls]).sum()
        last = execute(nodes, values)
        if self.returns == "scores":
            return next(t for t in tensors_in(last) if t.ndim and t.is_floating_point())
        end = values[graph.end]
        return end.mean() if self.returns == "loss" else by_row(end, rows)


@dataclass(frozen=True)
class _CriterionLoss:
    """One of PyTorch's losses, with outputs and targets in the shapes that the script gave it."""

    criterion: Criterion
    shapes: tuple[torch.Size, torch.Size]

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        return self.criterion.value(*map(shaped_like, (output, target), self.shapes))


@dataclass(frozen=True)
class _WrittenLoss:
    """The operations that follow the model."""

    graph: StepGraph
    output: Slot
    fields: int

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        values = self.graph.values([*[None] * (self.fields - 1), target], len(output))
        values[self.output] = output
        execute(self.graph.nodes, values)
        return values[self.graph.end].mean()


def rebuilt(fit: FitRecord, layout: RowLayout) -> tuple[ScriptModel, Loss, float]:
    """The model, its loss, and the factor that makes that the loss which the script trained on."""
    assert fit.initial
    model = ScriptModel(fit.initial, _graph(fit.initial, layout), fit.first_modes)
    whole, device = model.graph, fit.weights[0].device
    batches = [[field.to(device) for field in chunk] for chunk in layout.training()[:2]]
    buffers = [(each, each.clone()) for each in model.buffers()]
    wanted = [_gradient(model, batch) for batch in batches]
    try:
        for returns, graph, loss in _forms(fit, layout, whole):
            model.returns, model.graph = returns, graph
            with suppress(Exception):  # Without its targets, a user's model may fail in any way.
                ours = [_gradient(model, batch, loss) for batch in batches]
                if scale := _factor(torch.cat(wanted), torch.cat(ours)):
                    return model, loss, scale
    finally:
        for buffer, first in buffers:
            buffer.copy_(first)
    model.returns, model.graph, model.scores_loss_calls = "loss", whole, bool(layout.step.signature)
    return model, own_loss, 1.0


def validation_loss(loss: Loss, criterion: Criterion | None) -> Loss:
    """A script may train with smoothed labels or class weights, and validate without them."""
    if not (criterion and isinstance(loss, _CriterionLoss)):
        return loss
    return loss if repr(criterion) == repr(loss.criterion) else replace(loss, criterion=criterion)


def _graph(replica: Replica, layout: RowLayout) -> StepGraph:
    step, rows = layout.step, len(layout.step.inputs[0])
    values, nodes = data_of(step), {}
    with torch.no_grad():
        replica.clone().execute(step.nodes, values)
    for at, node in step.nodes.items():
        args, kwargs = tree_map_only(Tensor, replica.copy_of, node.arguments)
        # The size of a batch may be written into a shape.
        shape = values[Slot(at, 0)].shape
        if node.name in ("view", "reshape") and shape and _first_size(args[1:]) != -1:
            args = args[0], (-1, *shape[1:])
        nodes[at] = node._replace(
            call=replica.copy_of(node.call), arguments=(args, kwargs), weights=[]
        )
    fields = {p: (f, len(step.data[p]) != rows) for p, f in layout.field_of.items()}
    constants = {p: tensor for p, tensor in step.data.items() if p not in fields}
    return StepGraph(nodes, step.loss, fields, constants, rows)


def _first_size(sizes: Sequence[Any]) -> Any:
    """They are given one by one, or as one tuple."""
    return next(iter(sizes[0] if sizes and isinstance(sizes[0], Sequence) else sizes), None)


def _forms(
    fit: FitRecord, layout: RowLayout, whole: StepGraph
) -> Iterator[tuple[Any, StepGraph, Loss]]:
    """Ways to part the model from its loss, since the study can then do more."""
    step, scorer = layout.step, fit.scorer
    if not (layout.has_target and scorer and step.target is not None):
        return
    if len(step.signature) == 1 and scorer.criterion:
        loss = _CriterionLoss(scorer.criterion, (scorer.shape, step.target.shape))
        calls = [node for node in step.nodes.values() if node.name in NAMES]
        if computed := [slot for node in calls[:1] for slot in node.slots if slot.node != DATA]:
            yield "end", whole.ending(computed[0]), loss
        yield "scores", whole.ending(step.output), loss
    elif not step.signature and step.output != step.loss:
        model = whole.ending(step.output)
        tail = {at: node for at, node in whole.nodes.items() if at not in model.nodes}
        if not any(step.nodes[at].weights or node.is_module for at, node in tail.items()):
            written = _WrittenLoss(replace(whole, nodes=tail), step.output, len(layout.fields))
            yield "end", model, written


def _gradient(model: nn.Module, batch: list[Tensor], loss: Loss | None = None) -> Tensor:
    """A sample of it. Without `loss`, the model returns its own."""
    seed_everything(0)
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    with torch.enable_grad():
        value = loss(model(*batch[:-1]), batch[-1]) if loss else model(*batch)
        gradients = torch.autograd.grad(value, weights, materialize_grads=True)
    samples = [g.to_dense().flatten()[:: g.numel() // 10_000 + 1].cpu().double() for g in gradients]
    return torch.cat(samples)


def _factor(wanted: Tensor, ours: Tensor) -> float:
    """Zero unless one is a multiple of the other."""
    factor = float(f"{float(wanted @ ours / (ours @ ours)):.5g}")
    is_multiple = (wanted - factor * ours).norm() <= _TOLERANCE * wanted.norm()
    return factor if is_multiple and factor > 0 else 0.0
