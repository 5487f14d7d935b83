"""Finds where the first NaN or infinity of a run came from."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fitdoctor.backends.torch.randomness import seed_everything
from fitdoctor.checks.places import Place
from fitdoctor.checks.training import NonFiniteOperation
from fitdoctor.torch.observing.fit import FitRecord, NonFiniteStep
from fitdoctor.torch.observing.operations import operation_name
from fitdoctor.torch.observing.places import here
from fitdoctor.torch.observing.replica import Replica
from fitdoctor.torch.observing.step import Step
from fitdoctor.torch.observing.tensors import inputs_in, tensors_in

_ORDINARY = 1e6  # above which a value has blown up already, and the operation is not to blame
_BLOWN_UP = 4  # the loss of the step before, over the first
_SEEDS = 3  # since dropout decides whether it happens
_FILLING = ("fill", "full", "where", "empty", "triu", "tril", "tensor")  # of masks, on purpose


def non_finite_part(fit: FitRecord) -> str:
    """Which of "inputs" and "targets" holds NaN or infinity, in a run that is not finite."""
    if fit.non_finite_step:
        forward = fit.non_finite_step.forward
        inputs = inputs_in(*forward.arguments)
        targets = [call.target for call in forward.calls]
        if not targets and (step := _step_of(fit, fit.non_finite_step)) and step.target is not None:
            targets = [step.target]
    elif fit.loss.readings and not math.isfinite(fit.loss.last):
        inputs = [tensor for step in fit.samples for tensor in step.inputs[:1]]
        targets = [step.target for step in fit.samples if step.target is not None]
    else:
        return ""
    if any(t.isnan().any() or not (t.isfinite().all() or _is_mask(t)) for t in inputs):
        return "inputs"
    return "" if all(tensor.isfinite().all() for tensor in targets) else "targets"


def _is_mask(tensor: Tensor) -> bool:
    """An attention mask holds minus infinity on purpose, beside one other value."""
    return len(tensor.unique()) <= 2


def first_operation(fit: FitRecord) -> tuple[NonFiniteOperation, Place | None] | None:
    """None where the step that went wrong was not kept."""
    failed = fit.non_finite_step
    if not failed:
        is_finite = math.isfinite(sum(fit.loss.totals))
        return (NonFiniteOperation(), None) if is_finite else None
    first = abs(fit.loss.totals[0]) if fit.loss.readings else 0
    if non_finite_part(fit) or failed.earlier_loss > _BLOWN_UP * first:
        return NonFiniteOperation(), None
    if not (step := _step_of(fit, failed)):
        return None
    for seed in range(_SEEDS):
        seed_everything(seed)
        with torch.enable_grad(), _Tracer(failed.replica) as tracer:
            loss = failed.replica.run(step).loss
        if loss.isfinite():
            tracer.found = None
            weights = [w for w in failed.replica.whole.parameters() if w.requires_grad]
            torch.autograd.grad(loss, weights, allow_unused=True)
        if tracer.found:
            name, is_in_gradient, place = tracer.found
            return NonFiniteOperation(failed.step, name, is_in_gradient), place
    return NonFiniteOperation(), None


def _step_of(fit: FitRecord, failed: NonFiniteStep) -> Step | None:
    """As it was recorded, or else an earlier one with this batch in its place."""
    for step in fit.all_samples:
        if step.number == failed.step:
            return step
    inputs, calls = inputs_in(*failed.forward.arguments), failed.forward.calls
    for step in fit.samples if calls else []:
        if [t.shape for t in step.inputs] == [t.shape for t in inputs] and step.target is not None:
            pairs = *zip(step.inputs, inputs, strict=True), (step.target, calls[0].target)
            for old, new in pairs:
                step = step.replacing(old, new.detach())
            return replace(step, number=failed.step)
    return None


class _Tracer(TorchFunctionMode):
    def __init__(self, replica: Replica) -> None:
        super().__init__()
        self.replica = replica
        self.found: tuple[str, bool, Place | None] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, given = operation_name(func), tensors_in((args, kwargs))
        # A softmax is not harmed by minus infinity, unless a whole row is masked.
        is_sound = all(map(_is_ordinary, given)) or (
            ("softmax" in name or "attention" in name)
            and (all(_is_ordinary(t.nan_to_num(math.nan, math.inf, 0)) for t in given))
        )
        result = func(*args, **(kwargs or {}))
        if not is_sound or any(word in name for word in _FILLING) or name in ("get", "setitem"):
            return result
        place = self._place()
        for tensor in tensors_in(result):
            is_non_finite = (
                tensor.isnan().any() if "softmax" in name else not tensor.isfinite().all()
            )
            if is_non_finite and not self.found:
                self.found = name, False, place
            if tensor.grad_fn:
                tensor.grad_fn.register_hook(partial(self._on_gradient, name, place))
        return result

    def _place(self) -> Place | None:
        """Inside the user's `forward`, or else where the recorded operation first ran."""
        inner = here(up_to=Replica.execute.__code__)
        return inner or self.replica.place

    def _on_gradient(self, name: str, place: Place | None, passed_on: Any, received: Any) -> None:
        is_non_finite = not all(tensor.isfinite().all() for tensor in tensors_in(passed_on))
        if is_non_finite and not self.found and all(map(_is_ordinary, tensors_in(received))):
            self.found = name, True, place


def _is_ordinary(tensor: Tensor) -> bool:
    if not tensor.is_floating_point() or tensor.is_sparse or not tensor.numel():
        return True
    return bool(tensor.detach().abs().max() < _ORDINARY)
