"""Follows each weight through the first steps: its gradient, and whether it then changes."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fitdoctor.backends.torch.optimizers import held_by
from fitdoctor.checks.training import LeftOut, Updates
from fitdoctor.torch.layers import Layer, is_plain_tensor, layers_of, norm
from fitdoctor.torch.observing.initial_weights import look_untrained

_ENOUGH_UPDATES, _MOST_PASSES = 8, 64


@dataclass(eq=False)
class _Followed:
    weight: Tensor
    size: float
    gradients: int = 0  # backward passes that gave it one other than zero
    updates: int = 0
    stale_updates: int = 0  # with gradients that an earlier update had used
    lost: int = 0  # optimiser steps that came after its gradient was cleared
    is_cleared: bool = True  # since the last update
    is_pending: bool = False  # it has a gradient that no step has used


class FirstUpdate:
    """Made after the first backward pass, to see what an update by hand does with its gradient."""

    def __init__(self, weight: Tensor) -> None:
        assert weight.grad is not None
        self.weight, self.before = weight, weight.detach().clone()
        self.gradient = weight.grad.to_dense().flatten().float().clone()

    def rate(self) -> float | None:
        """None unless the weight has moved straight down its gradient."""
        move = (self.before - self.weight.detach()).flatten().float()
        distance, gradient = float(move.norm()), float(self.gradient.norm())
        is_straight = float(move @ self.gradient) > 0.99 * distance * gradient > 0
        return distance / gradient if is_straight else None


class UpdateLog:
    def __init__(self) -> None:
        self.followed: dict[int, _Followed] = {}
        self.held: set[int] = set()  # by the optimisers that take steps
        self.passes = self.optimizer_steps = 0
        self.is_done = False
        self._early: Updates | None = None

    def before_backward(self, leaves: Iterable[Tensor]) -> None:
        for weight in leaves:
            if id(weight) not in self.followed and is_plain_tensor(weight):
                self.followed[id(weight)] = _Followed(weight, _fingerprints([weight])[0])
        self._note_changes()
        followed = list(self.followed.values())
        for each, size in zip(followed, self._gradient_sizes(), strict=True):
            each.is_cleared |= size == 0
        self.passes += 1
        most = max((each.updates for each in followed), default=0)
        most = max(most, min(self.optimizer_steps, self.passes) // 2)
        self.is_done = most >= _ENOUGH_UPDATES or self.passes >= _MOST_PASSES

    def after_backward(self) -> None:
        for each, size in zip(self.followed.values(), self._gradient_sizes(), strict=True):
            each.is_pending = size != 0
            each.gradients += each.is_pending

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        held = held_by(optimizer)
        self.held |= held
        self.optimizer_steps += 1
        if has_closure or self.is_done:
            return
        for (key, each), size in zip(self.followed.items(), self._gradient_sizes(), strict=True):
            if key in held:
                each.lost += each.is_pending and size == 0
                each.is_pending = False

    def has_gradient(self, weight: Tensor) -> bool:
        return id(weight) in self.followed

    def observed(self, whole: nn.Module, is_over: bool, is_first: bool = False) -> Updates:
        """At the end it looks again, since an optimiser may have joined later.

        `is_first` says that this process has trained nothing before.
        """
        if is_over:
            self._note_changes(is_late=True)
        elif self.is_done and self._early:
            return self._early
        stale, lost, left_out = [], [], []
        for layer in layers_of(whole):
            followed = [self.followed[id(w)] for w in layer.weights if id(w) in self.followed]
            if any(each.stale_updates > max(2, each.updates / 2) for each in followed):
                stale.append(layer.name)
            if any(each.lost > max(2, each.gradients / 2) for each in followed):
                lost.append(layer.name)
            # Behind a matrix that stays at zero, as an adapter's does, no gradient arrives.
            is_unmoved = not any(each.updates or id(each.weight) in self.held for each in followed)
            if is_unmoved and any(each.gradients > 2 for each in followed):
                left_out.append(layer)
        moving = sum(each.updates > 0 for each in self.followed.values())
        names = [layer.name for layer in left_out]
        untrained = [
            x.name for x in left_out if _is_bare(x) or _is_zero(x) or look_untrained([x], is_first)
        ]
        updates = Updates(
            self.passes,
            self.optimizer_steps,
            stale,
            lost,
            LeftOut(names, not moving, untrained),
            is_over,
        )
        self._early = updates if self.is_done else None
        return updates

    def _note_changes(self, is_late: bool = False) -> None:
        followed = list(self.followed.values())
        for each, size in zip(followed, _fingerprints([f.weight for f in followed]), strict=True):
            if size != each.size:
                each.updates += 1
                each.stale_updates += not (each.is_cleared or is_late)
                each.size, each.is_cleared = size, False

    def _gradient_sizes(self) -> list[float]:
        gradients = [each.weight.grad for each in self.followed.values()]
        return _numbers([0.0 if each is None else norm(each) for each in gradients])


def _is_bare(layer: Layer) -> bool:
    """A plain tensor asks for its gradient only to be trained."""
    return not isinstance(layer.weights[0], nn.Parameter)


def _is_zero(layer: Layer) -> bool:
    return any(weight.ndim > 1 and not weight.any() for weight in layer.weights)


def _fingerprints(weights: list[Tensor]) -> list[float]:
    """In double precision, where even a tiny step shows."""
    with torch.no_grad():
        samples = [w.flatten()[:: (w.numel() >> 16) | 1] for w in weights]
        wide = [each.abs() if each.is_mps else each.abs().double() for each in samples]
        return _numbers([each.sum() for each in wide])


def _numbers(values: list[Tensor | float]) -> list[float]:
    """With one wait for the device."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    read = iter(torch.stack([t.to(tensors[0]) for t in tensors]).tolist() if tensors else [])
    return [next(read) if isinstance(value, Tensor) else value for value in values]
