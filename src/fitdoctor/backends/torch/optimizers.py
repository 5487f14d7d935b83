"""Reads a user's optimiser."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor
from torch.optim import Optimizer


def held_by(*optimizers: Optimizer) -> set[int]:
    """The ids of their weights."""
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return {id(weight) for group in groups for weight in group["params"]}


def holds(optimizer: Optimizer, weights: Iterable[Tensor]) -> bool:
    """Whether it has any of them."""
    return not held_by(optimizer).isdisjoint(map(id, weights))


def options_of(group: Mapping[str, Any]) -> dict[str, Any]:
    """A parameter group without its weights."""
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}


def arguments_for(kind: type[Optimizer], options: Mapping[str, Any]) -> dict[str, Any]:
    """Those options that its constructor takes."""
    accepted = inspect.signature(kind).parameters
    return {key: value for key, value in options.items() if key in accepted}


def momentum_of(group: Mapping[str, Any]) -> float:
    return float(group["betas"][0] if "betas" in group else group.get("momentum", 0))
