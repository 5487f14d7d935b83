"""Replays a step on the CPU from a record of its operations, as a CUDA graph does on a GPU.

The record holds the tensors of the first step, and later steps write into them. So views, autograd,
`vmap` and the model's Python all run once, and only arithmetic is left.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from fitdoctor.backends.torch.batches import tensor_leaves


class CpuReplay:
    """`step`, whose arguments keep their shapes, and whose work is the same for any values."""

    def __init__(self, step: Callable[..., None]) -> None:
        self._step, self._arguments = step, list[Tensor]()
        self._recording = _Recording()

    def __call__(self, *arguments: Tensor) -> None:
        if not self._arguments:
            self._arguments = [argument.clone() for argument in arguments]
            with self._recording:
                self._step(*self._arguments)
            return
        with torch.no_grad():
            torch._foreach_copy_(self._arguments, arguments)
            for operation in self._recording.operations:
                operation()


class _Recording(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Callable[[], Any]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing here is compiled, and the guard's import takes over a second.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        # Aliases, in case the originals are later reshaped in place.
        args, kwargs, kept = tree_map_only(Tensor, Tensor.detach, (args, kwargs, result))
        inputs, outputs = tensor_leaves((args, kwargs)), tensor_leaves(kept)
        if func._schema.is_mutable:
            if torch.Tag.inplace_view not in func.tags:
                self.operations.append(partial(func, *args, **kwargs))
        elif {*map(_memory, outputs)} - {*map(_memory, inputs)}:
            writer, names = _writing_form(func)
            if len(names) == len(outputs):
                buffers = dict(zip(names, outputs, strict=True))
                self.operations.append(partial(writer, *args, **kwargs, **buffers))
            else:
                self.operations.append(partial(_copy, outputs, partial(func, *args, **kwargs)))
        return result


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _copy(buffers: list[Tensor], compute: Callable[[], Any]) -> None:
    result = compute()
    torch._foreach_copy_(buffers, [result] if isinstance(result, Tensor) else tensor_leaves(result))


@cache
def _writing_form(func: Any) -> tuple[Any, list[str]]:
    """The overload that writes into given tensors, and their names; no names if there is none."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in overload._schema.arguments if not a.is_out]

    if all(str(each.type) == "Tensor" for each in func._schema.returns):
        for name in func.overloadpacket.overloads():
            overload = getattr(func.overloadpacket, name)
            outs = [argument.name for argument in overload._schema.arguments if argument.is_out]
            if outs and inputs(overload) == inputs(func):
                return overload, outs
    return None, []
