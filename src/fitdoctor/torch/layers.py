"""The layers of a user's network that hold weights, and the norms of their tensors."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fitdoctor.core.errors import InputError

Norm = float | Tensor  # a tensor where reading it would make a GPU wait


class Layer(NamedTuple):
    name: str
    module: nn.Module
    weights: list[nn.Parameter]

    @property
    def has_matrix(self) -> bool:
        return any(weight.ndim > 1 for weight in self.weights)


def unwrapped(model: Any) -> nn.Module:
    """The user's own module, from within `torch.compile` and data-parallel wrappers."""
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module; got {type(model).__name__}.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if "_orig_mod" in model._modules else model


def layers_of(model: nn.Module) -> list[Layer]:
    """In the order of definition. The model's own parameters go by the name of its class."""
    layers = []
    for name, module in model.named_modules():
        weights = list(module.parameters(recurse=False))
        if computed_from := dict(module.named_children()).get("parametrizations"):
            weights += computed_from.parameters()
        if weights and "parametrizations" not in name.split("."):
            layers.append(Layer(name or type(module).__name__, module, weights))
    return layers


def is_plain_tensor(weight: Tensor) -> bool:
    """A subclass, such as a sharded weight, may not be readable."""
    return type(weight) in (nn.Parameter, Tensor)


def norm(tensor: Tensor) -> Norm:
    """In double precision if need be, where the square of a faint or huge value is a number."""
    values = tensor.coalesce().values() if tensor.is_sparse else tensor
    values = values.detach() if values.requires_grad else values
    if values.is_cpu and values.dtype is torch.float32:  # where widening costs a copy
        flat = values.reshape(-1)
        if 1e-25 < (square := flat.dot(flat).item()) < 1e35:
            return math.sqrt(square)
    wide = torch.float32 if values.is_mps else torch.float64
    return torch.linalg.vector_norm(values.abs() if values.is_complex() else values, dtype=wide)


def joint_norm(tensors: Iterable[Tensor | None]) -> Norm | None:
    norms = [norm(tensor) for tensor in tensors if tensor is not None]
    if not norms:
        return None
    if all(isinstance(size, float) or size.is_cpu for size in norms):
        return math.hypot(*norms)
    return torch.linalg.vector_norm(torch.stack([torch.as_tensor(size) for size in norms]))
