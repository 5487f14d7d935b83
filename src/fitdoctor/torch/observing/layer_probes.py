"""Runs `checkup` on a recorded step."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from fitdoctor.backends.torch.batches import Batch
from fitdoctor.backends.torch.optimizers import holds
from fitdoctor.checks.layers import Layers
from fitdoctor.checks.training import Frozen
from fitdoctor.core.layers import LayerReading
from fitdoctor.torch.checking import Inspection, inspect_batch
from fitdoctor.torch.layers import layers_of
from fitdoctor.torch.observing.fit import FitRecord
from fitdoctor.torch.observing.initial_weights import look_untrained
from fitdoctor.torch.observing.replica import Replica, Values, data_of
from fitdoctor.torch.observing.step import Step
from fitdoctor.torch.probing import leaves_of


def inspect_step(fit: FitRecord, replica: Replica, step: Step) -> Inspection:
    originals = {*map(id, fit.weights)}

    def forward() -> Values:
        replica.execute(step.model_nodes, values := data_of(step))
        return values

    def loss(values: Values, target: Any) -> Tensor:
        replica.execute(step.loss_nodes, values)
        if not originals.isdisjoint(map(id, leaves_of(values[step.loss]))):
            raise RuntimeError("the copy still refers to the model's own weights")
        return values[step.loss]

    vars(replica.whole)["forward"] = forward
    return inspect_batch(replica.whole, Batch((), {}, step.target), loss)


def as_trained(fit: FitRecord, replica: Replica, layers: Layers) -> Layers:
    """A cut is a fault only where no step gave a gradient, and the layer was meant to learn."""
    own = {layer.name: layer for layer in layers_of(fit.whole)}
    first = {layer.name: layer for layer in layers_of(replica.whole)}

    def judged(reading: LayerReading) -> LayerReading:
        if reading.status not in ("detached", "frozen") or not (layer := own.get(reading.name)):
            return reading
        if any(map(fit.updates.has_gradient, layer.weights)):
            return replace(reading, status="")
        if not any(weight.requires_grad for weight in first[reading.name].weights):
            return reading
        is_held = not fit.updates.held.isdisjoint(map(id, layer.weights))
        is_random = look_untrained([first[reading.name]])
        is_cut = (is_held or is_random) if reading.status == "detached" else (is_held and is_random)
        return replace(reading, status="detached" if is_cut else "frozen")

    # A part that is called on its own is in no graph, if the cut comes after it.
    cut = [
        _detached(f"{type(part).__name__}.{x.name}", x.module)
        for part in fit.unreached
        if part not in fit.modules
        for x in layers_of(part)
        if any(w.requires_grad and holds(o, [w]) for w in x.weights for o in fit.optimizers)
    ]
    return replace(layers, readings=[*cut, *map(judged, layers.readings)])


def cut_off(fit: FitRecord) -> Layers:
    """Where the loss has no path to any weight."""
    readings = [_detached(layer.name, layer.module) for layer in layers_of(fit.whole)]
    return Layers(readings, (), None, lambda _: False, lambda: False)


def _detached(name: str, module: nn.Module) -> LayerReading:
    return LayerReading(name, type(module).__name__, None, None, status="detached")


def frozen_in(fit: FitRecord, replica: Replica, readings: list[LayerReading]) -> Frozen:
    ran = {x.name for x in readings if x.status == "frozen" and x.activation is not None}
    own = {layer.name: layer for layer in layers_of(fit.whole)}
    layers = layers_of(replica.whole)
    # Layers that were unfrozen later have been trained, whatever they began as.
    frozen = [x for x in layers if x.name in ran and x.has_matrix and x.name in own]
    has_adapter = any(
        weight.requires_grad and weight.ndim > 1 and not weight.any()
        for layer in layers
        for weight in layer.weights
    )
    if has_adapter or not look_untrained(own[layer.name] for layer in frozen):
        return Frozen([])
    return Frozen([layer.name for layer in frozen])
