"""Records the calls from a batch to its loss, so that a step can be run again on a copy.

A call of a model is one node, and so is each tensor operation outside the models.
"""

import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, _pop_mode, _push_mode
from torch.utils._device import DeviceContext
from torch.utils._pytree import tree_map_only

from fitdoctor.checks.places import Place
from fitdoctor.torch.observing.places import here
from fitdoctor.torch.observing.tensors import bytes_of, is_weight, tensors_in

DATA = -1  # the node of a tensor that no weight has a part in
_MOST_NODES, _MOST_BYTES = 4096, 128 << 20


@dataclass(frozen=True)
class Slot:
    node: int
    position: int  # among the node's tensors


class Node(NamedTuple):
    call: Callable[..., Any]
    arguments: tuple[Any, Any]  # positional and by keyword, with slots for all but the weights
    slots: list[Slot]
    weights: list[Tensor]
    has_grad: bool
    place: Place | None

    @property
    def is_module(self) -> bool:
        return isinstance(self.call, nn.Module)

    @property
    def data_slots(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.node == DATA]

    @property
    def name(self) -> str:
        return operation_name(self.call)

    def evaluating(self) -> "Node":
        """With dropout off, if this is a call of it between two modules."""
        args, kwargs = self.arguments
        if not drops_out(self.call, kwargs):
            return self
        return self._replace(arguments=(args, kwargs | {"training": False}))


def operation_name(function: Any) -> str:
    """The same for `sub`, `sub_` and `__sub__`."""
    return getattr(function, "__name__", "").strip("_")


def drops_out(call: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether this is dropout that is switched on, as a module's or the user's own call."""
    is_dropout = "dropout" in getattr(call, "__name__", "")
    return is_dropout and bool(kwargs.get("training") and kwargs.get("p"))


def results_of(args: Any, result: Any) -> list[Tensor]:
    """An assignment to a slice returns nothing, and changes its first argument."""
    return tensors_in(args[:1] if result is None else result)


def ancestors(nodes: Mapping[int, Node], slots: Iterable[Slot]) -> dict[int, Node]:
    """In the order in which they ran."""
    needed = {slot.node for slot in slots}
    for index, node in reversed(list(nodes.items())):
        if index in needed:
            needed.update(slot.node for slot in node.slots)
    return {index: node for index, node in nodes.items() if index in needed}


class OperationLog:
    """It refers to results weakly, so it keeps no graph alive."""

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        self.data: list[Tensor] = []
        self._slots: dict[int, tuple[weakref.ref[Tensor], Slot]] = {}
        self._bytes = 0

    def clear(self) -> None:
        self.nodes, self.data, self._slots, self._bytes = {}, [], {}, 0

    def slot_of(self, tensor: Tensor) -> Slot | None:
        known = self._slots.get(id(tensor))
        return known[1] if known and known[0]() is tensor else None

    def is_computed(self, tensor: Tensor) -> bool:
        """From the weights."""
        slot = self.slot_of(tensor)
        return slot.node != DATA if slot else is_weight(tensor)

    def add(self, call: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> None:
        """Operations on data alone are not recorded."""
        if not (results := results_of(args, result)):
            return
        is_module = isinstance(call, nn.Module)
        # `1 - target`, in a loss that has already used the target, must change with it.
        is_reversed = getattr(call, "__name__", "") == "__rsub__"
        is_followed = self.slot_of if is_reversed else self.is_computed
        if not is_module and not any(map(is_followed, tensors_in((args, kwargs)))):
            return
        if len(self.nodes) >= _MOST_NODES or self._bytes > _MOST_BYTES:
            self.clear()
        slots: list[Slot] = []
        weights: list[Tensor] = []

        def stand_in(tensor: Tensor) -> Tensor | Slot:
            slot = self.slot_of(tensor)
            # An input that asks for its gradient is data all the same.
            if not slot and is_weight(tensor) and not is_module:
                weights.append(tensor)
                return tensor
            slots.append(slot or self._add_data(tensor))
            return slots[-1]

        arguments = tree_map_only(Tensor, stand_in, (args, kwargs))
        index = len(self.nodes)
        self.nodes[index] = Node(call, arguments, slots, weights, torch.is_grad_enabled(), here())
        for position, tensor in enumerate(results):
            if not is_weight(tensor) or self.slot_of(tensor):
                self._slots[id(tensor)] = weakref.ref(tensor), Slot(index, position)

    def _add_data(self, tensor: Tensor) -> Slot:
        slot = Slot(DATA, len(self.data))
        self.data.append(tensor.detach())
        self._bytes += bytes_of([tensor])
        self._slots[id(tensor)] = weakref.ref(tensor), slot
        return slot


class Listener(TorchFunctionMode):
    """Tells of each tensor operation. It goes on and off in the middle of the user's own blocks."""

    def __init__(self, on_operation: Callable[[Any, Any, Any, Any], object]) -> None:
        super().__init__()
        self.on_operation, self.is_on = on_operation, False
        self.is_lifted = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_compiling():
            return func(*args, **(kwargs or {}))
        self.is_lifted = True  # off the stack, where PyTorch will put it back whatever we do
        try:
            result = func(*args, **(kwargs or {}))
        finally:
            self.is_lifted = False
        self.on_operation(func, args, kwargs or {}, result)
        return result

    def switch(self, on: bool) -> None:
        if on == self.is_on or self.is_lifted:
            return
        self.is_on = on
        stack = [_pop_mode() for _ in range(torch._C._len_torch_function_stack())][::-1]
        stack = [mode for mode in stack if mode is not self]
        if on:  # beneath the modes that their blocks will pop, but a default device stays lowest
            stack.insert(1 if stack and isinstance(stack[0], DeviceContext) else 0, self)
        for mode in stack:
            _push_mode(mode)
