"""Measures a user's network as it runs, and leaves no trace in it."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fitdoctor.backends.torch.batches import tensor_leaves
from fitdoctor.checks.layers import FLAT_BEYOND, OFF_BELOW
from fitdoctor.torch.layers import Layer, norm

_FEWEST_ROWS = 16  # rows times positions, to call a unit dead
_FEWEST_UNITS = 8  # in a layer, for its share of dead units to mean much
_CHANNELS_FIRST = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)


def leaves_of(value: Tensor) -> list[Tensor]:
    """The tensors whose `.grad` a backward pass would change."""
    found: set[Any] = set()
    nodes: set[Any] = {value.grad_fn}
    while nodes := nodes - found - {None}:
        found |= nodes
        nodes = {earlier for node in nodes for earlier, _ in node.next_functions}
    return [node.variable for node in found if hasattr(node, "variable")]


@contextmanager
def gradients_set_aside(weights: Iterable[Tensor]) -> Iterator[None]:
    gradients = [(weight, weight.grad) for weight in weights]
    try:
        for weight, _ in gradients:
            weight.grad = None
        yield
    finally:
        for weight, gradient in gradients:
            weight.grad = gradient


@contextmanager
def model_state_kept(model: nn.Module) -> Iterator[None]:
    """For training passes that leave no trace. A copy would double the memory, and often fails."""
    states = [(module, dict(vars(module)), module.training) for module in model.modules()]
    buffers = [(m, k, v) for m in model.modules() for k, v in m._buffers.items()]
    # An embedding with `max_norm` rescales its rows as it reads them.
    tables = [m for m in model.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)]
    rows = [(table.weight, table.weight.data) for table in tables if table.max_norm]
    try:
        for weight, data in rows:
            weight.data = data.clone()
        for module, name, buffer in buffers:
            module._buffers[name] = None if buffer is None else buffer.clone()
        if not model.training:  # otherwise the user's mix of modes is meant
            model.train()
        with gradients_set_aside(model.parameters()), torch.enable_grad(), ExitStack() as stack:
            if "torch._dynamo" in sys.modules:  # compiled parts would not call new hooks
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            yield
    finally:
        for weight, data in rows:
            weight.data = data
        for module, name, buffer in buffers:
            module._buffers[name] = buffer
        for module, attributes, mode in states:
            vars(module).clear()
            vars(module).update(attributes)
            module.training = mode


@contextmanager
def hooked(layers: Iterable[Layer], hook: Callable[[Layer, Any, Any], Any]) -> Iterator[None]:
    """`hook` gets each layer with its inputs and output, and may return another output."""

    def call(layer: Layer, module: nn.Module, inputs: Any, output: Any) -> Any:
        return hook(layer, inputs, output)

    with ExitStack() as stack:
        for layer in layers:
            if not isinstance(layer.module, torch.jit.ScriptModule):  # which takes no hooks
                stack.enter_context(layer.module.register_forward_hook(partial(call, layer)))
        yield


def _typical_size(values: Any) -> float | None:
    """The root mean square of the first real-valued tensor."""
    for value in tensor_leaves(values):
        if value.is_floating_point() and value.numel():
            return float(norm(value)) / value.numel() ** 0.5
    return None


class Probe(TorchFunctionMode):
    """Sees activation functions, as modules or not, and files each under the layer before it."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs: dict[str, float | None] = {}  # in the order in which layers first ran
        self.dead: dict[str, float] = {}
        self.narrow: set[str] = set()  # too few units for their share to mean much
        self.saturated: dict[str, float] = {}
        self.without_grad: set[str] = set()
        self.input_size: float | None = None
        self.last: Layer | None = None

    def saw(self, layer: Layer, inputs: Any, output: Any) -> None:
        if not self.outputs:
            self.input_size = _typical_size(inputs)
        if not torch.is_grad_enabled():
            self.without_grad.add(layer.name)
        self.outputs[layer.name] = _typical_size(output)
        if not layer.module._modules.keys() - {"parametrizations", "out_proj"}:
            self.last = layer  # not a container that has a parameter of its own
        self.last = self.last or layer

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "").rstrip("_")
        is_activation = name in OFF_BELOW or name in FLAT_BEYOND
        if is_activation and self.last and args and args[0].ndim > 1 and args[0].numel():
            self._activation(name, args[0].detach(), self.last)
        return func(*args, **(kwargs or {}))

    def _activation(self, name: str, values: Tensor, layer: Layer) -> None:
        """Where a layer feeds several, as in a recurrent cell, the most active counts."""
        if name in FLAT_BEYOND:
            share = float((values.abs() > FLAT_BEYOND[name]).float().mean())
            self.saturated[layer.name] = min(share, self.saturated.get(layer.name, 1.0))
            return
        axis = 1 if isinstance(layer.module, _CHANNELS_FIRST) else -1
        units = values.movedim(axis, 0).flatten(1)
        if units.shape[1] >= _FEWEST_ROWS:
            share = float((units.amax(1) <= OFF_BELOW[name]).float().mean())
            self.dead[layer.name] = min(share, self.dead.get(layer.name, 1.0))
            if len(units) < _FEWEST_UNITS:
                self.narrow.add(layer.name)
