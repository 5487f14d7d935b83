"""`checkup`: one batch, forward and back."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fitdoctor.backends.torch.batches import Batch, Loss, as_batch, for_loss, tensor_leaves
from fitdoctor.backends.torch.randomness import random_state_kept, seed_everything
from fitdoctor.checks.layers import Layers, LossInputs, marked, on_one_batch
from fitdoctor.checks.registry import Observation
from fitdoctor.checks.verdict import judge
from fitdoctor.core.errors import InputError
from fitdoctor.core.layers import LayerReading
from fitdoctor.core.phrases import listing
from fitdoctor.report.report import Report
from fitdoctor.torch.layers import Layer, joint_norm, layers_of, unwrapped
from fitdoctor.torch.observing.one_batch import observe_batch
from fitdoctor.torch.probing import Probe, gradients_set_aside, hooked, leaves_of, model_state_kept
from fitdoctor.torch.wiring import Miswired, Wiring


class Inspection(NamedTuple):
    readings: list[LayerReading]  # in the order in which the layers ran
    loss: LossInputs
    layers: Layers | None  # None if the loss is miswired or the data are not finite


def checkup(model: nn.Module, batch: Any, loss: Loss) -> Report:
    """Each layer's output and gradient on one batch, and the faults that they show.

    `batch` is `(inputs, targets)` or a dict, and `loss(output, targets)` gives one number. The
    model, its gradients, modes and buffers, and the random state are left as they were.

    The verdict is "broken" for a fault in the wiring or the batch, "unstable" if gradients vanish
    or explode or units are dead, and otherwise "unknown". Layers have the names that
    `model.named_modules()` gives them.
    """
    given = as_batch(batch, unwrapped(model))
    readings, loss_inputs, seen = inspect_batch(model, given, loss)
    evidence = judge(loss_inputs, seen, *(probe_batch(model, given, loss) if seen else []))
    summary, next_step = evidence.summary, f"{evidence.next_step} Then run the checkup again."
    if not evidence.findings:
        reached = sum(layer.gradient is not None for layer in readings)
        summary = (
            f"Gradients were measured in {reached} of {len(readings)} layers, and no fault showed. "
            "One batch cannot show how the model generalises."
        )
        next_step = "Train it under fitdoctor.torch.watch, or study it with fitdoctor.torch.treat."
    elif evidence.verdict == "unknown":
        first = evidence.findings[0]
        summary, next_step = first.message, f"{first.advice} Then run the checkup again."
    if unused := [layer.name for layer in readings if layer.status == "unused"]:
        summary += f" The loss does not depend on {listing(unused, 3, repr)}."
    layers = marked(readings, evidence.findings)
    return Report(
        replace(evidence, summary=summary, next_step=next_step, subject="batch", layers=layers)
    )


def inspect_batch(model: nn.Module, batch: Batch, loss: Loss) -> Inspection:
    """One pass forward and back. The checks of `layers` may run the model again."""
    model = unwrapped(model)
    if isinstance(loss, type) or not callable(loss):
        raise InputError("The loss must be a function or an instance, such as nn.MSELoss().")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        model = copy.deepcopy(model)  # a first pass would fix its shapes for good
    if not any(weight.requires_grad for weight in model.parameters()):
        raise InputError("The model has no parameter with requires_grad=True, so none can learn.")
    with _undisturbed():
        return _Inspector(model, batch, loss).run()


def probe_batch(model: nn.Module, batch: Batch, loss: Loss) -> list[Observation | None]:
    """The range of the output, and which rows and tokens affect a prediction."""
    with _undisturbed():
        return observe_batch(unwrapped(model), batch, loss)


@contextmanager
def _undisturbed() -> Iterator[None]:
    with random_state_kept(), torch.inference_mode(False), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using a target size")  # a finding says it better
        yield


class _Inspector:
    def __init__(self, model: nn.Module, batch: Batch, loss: Loss) -> None:
        self.model, self.batch, self.loss = model, batch, loss
        self.layers = layers_of(model)
        self.probe, self.wiring = Probe(), Wiring(batch.target)
        self.value, self.has_graph = math.nan, False

    def run(self) -> Inspection:
        gradients = self._gradients()
        readings = self._readings(gradients)
        last = self.probe.last or self.layers[-1]
        if self.wiring.fault:
            return Inspection(readings, LossInputs(last.name, self.wiring.fault), None)
        if not math.isfinite(self.value) and (part := self._non_finite_part()):
            return Inspection(readings, LossInputs(last.name, None, part), None)
        layers = on_one_batch(
            readings,
            {layer.name for layer in self.layers if layer.has_matrix},
            self.probe.input_size,
            self.value,
            lambda factor: self._loss_if([last], lambda output: output * factor),
            lambda: self._loss_if([last], lambda output: output[torch.randperm(len(output))]),
        )
        return Inspection(readings, LossInputs(last.name, None), layers)

    def _forward(
        self,
        around_model: AbstractContextManager[Any],
        around_loss: AbstractContextManager[Any],
    ) -> Tensor:
        """With the same dropout each time, on a copy that the model may change in place."""
        seed_everything(0)
        batch = self.batch.copied_to(next(self.model.parameters()).device)
        with around_model:
            output = batch.through(self.model)
        with around_loss:
            value = self.loss(for_loss(output, self.loss), batch.target)
        if not isinstance(value, Tensor):
            raise InputError(f"The loss must return a tensor; it returned {type(value).__name__}.")
        return value.mean()

    def _gradients(self) -> dict[str, float | None]:
        with model_state_kept(self.model), suppress(Miswired):
            try:
                with hooked(self.layers, self.probe.saw):
                    value = self._forward(self.probe, self.wiring)
            except InputError:
                raise
            except (RuntimeError, ValueError, TypeError, IndexError) as error:
                raise InputError(
                    f"loss(model(inputs), targets) fails on this batch: {error}\n"
                    "Pass the batch and the loss as your training loop does."
                ) from error
            self.value, self.has_graph = float(value.detach()), value.requires_grad
            # The loss may have parameters of its own, whose gradients are the user's too.
            with gradients_set_aside(leaves_of(value)):
                if value.requires_grad:
                    value.backward()
                norms = {x.name: joint_norm(w.grad for w in x.weights) for x in self.layers}
            return {name: None if size is None else float(size) for name, size in norms.items()}
        return {}

    def _loss_if(self, layers: Iterable[Layer], change: Callable[[Tensor], Tensor]) -> float:
        """The loss with these layers' outputs changed; NaN if the model cannot take that."""

        def changed(layer: Layer, inputs: Any, output: Any) -> Any:
            return tree_map_only(Tensor, lambda t: change(t) if t.requires_grad else t, output)

        with (
            _undisturbed(),
            model_state_kept(self.model),
            hooked(layers, changed),
            suppress(RuntimeError, ValueError),
        ):
            return float(self._forward(nullcontext(), nullcontext()).detach())
        return math.nan

    def _readings(self, gradients: dict[str, float | None]) -> list[LayerReading]:
        probe = self.probe
        readings: list[LayerReading] = []
        for layer in self._in_running_order():
            name, dead = layer.name, probe.dead.get(layer.name)
            # A few units can all be off by chance. That matters if nothing gets past them.
            if name in probe.narrow and any(reading.gradient for reading in readings):
                dead = None
            reading = LayerReading(
                name,
                type(layer.module).__name__,
                probe.outputs.get(name),
                gradients.get(name),
                dead,
                probe.saturated.get(name),
                self._status(layer, gradients[name], readings) if gradients else "",
            )
            readings.append(reading)
        return readings

    def _in_running_order(self) -> list[Layer]:
        """A layer that was never called, such as attention's projection, keeps its place."""
        ranks = {name: rank for rank, name in enumerate(self.probe.outputs)}
        rank = -1
        for layer in self.layers:
            parts = [f"{layer.name}.{name}" for name, _ in layer.module.named_children()]
            is_container = any(part in ranks for part in parts)
            if is_container or layer.module is self.model:
                ranks[layer.name] = rank  # it ends after its parts, but its weights come first
            rank = ranks.setdefault(layer.name, rank)
        return sorted(self.layers, key=lambda layer: ranks[layer.name])

    def _status(self, layer: Layer, gradient: float | None, before: list[LayerReading]) -> str:
        if gradient is not None:
            return "zero" if gradient == 0 else ""
        if layer.name in self.probe.without_grad or not any(w.requires_grad for w in layer.weights):
            return "frozen"
        if not self.has_graph:
            return "detached"
        if layer.name not in self.probe.outputs or layer.module is self.model:
            return "unused"
        if before and before[-1].status == "detached":
            return "detached"
        # A spare head, such as BERT's pooler, gets no gradient either, but changes nothing.
        changed = self._loss_if([layer], lambda output: 1 - 3 * output)
        return "unused" if changed == self.value else "detached"

    def _non_finite_part(self) -> str:
        parts = {"inputs": self.batch.input_tensors, "targets": tensor_leaves(self.batch.target)}
        for part, tensors in parts.items():
            if not all(tensor.isfinite().all() for tensor in tensors):
                return part
        return ""
