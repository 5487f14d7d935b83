"""Turns tensors into numbers without making a GPU wait at every step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fitdoctor.core.errors import InputError

MOST_WAITING = 128
_PLAIN = {int, float, bool, type(None)}


class Readout:
    """Calls are made in the order in which they were put, with numbers in place of tensors."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []

    def put(self, call: Callable[..., Any], *values: Any) -> None:
        """At once if all is on the CPU. Nobody may change the tensors afterwards."""
        if not self._waiting and _PLAIN.issuperset(map(type, values)):
            call(*values)
        elif self._waiting or any(isinstance(v, Tensor) and not self.is_on_cpu(v) for v in values):
            self._waiting.append((call, values))
            if len(self._waiting) >= MOST_WAITING:
                self.flush()
        else:
            call(*[v.item() if isinstance(v, Tensor) else v for v in values])

    @staticmethod
    def is_on_cpu(tensor: Tensor) -> bool:
        return tensor.is_cpu

    def flush(self) -> None:
        """One transfer for each device and type."""
        waiting, self._waiting = self._waiting, []
        groups: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
        for tensor in (v for _, values in waiting for v in values if isinstance(v, Tensor)):
            groups.setdefault((tensor.device, tensor.dtype), []).append(tensor.reshape(()))
        numbers = {key: iter(torch.stack(group).tolist()) for key, group in groups.items()}
        for call, values in waiting:
            call(
                *[next(numbers[v.device, v.dtype]) if isinstance(v, Tensor) else v for v in values]
            )


def as_reading(value: Any, name: str) -> Tensor | float:
    """A copy, since a running total may be changed in place before a GPU's readings are fetched."""
    try:
        if isinstance(value, Tensor):
            return value.item() if Readout.is_on_cpu(value) else value.detach().reshape(()).clone()
        return float(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be one number, such as a batch's mean: {error}") from error
