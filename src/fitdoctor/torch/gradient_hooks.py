"""Measures gradients and updates around an optimiser's steps.

Nothing is hooked to the model's modules, so it pickles, copies and compiles as before. One small
parameter, the sentinel, is measured in every backward pass: that is before any clipping, and also
on steps that a GradScaler skips. Every layer is measured only now and then.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from fitdoctor.backends.torch.optimizers import held_by
from fitdoctor.checks.layers import StepReading
from fitdoctor.torch.layers import Layer, Norm, is_plain_tensor, joint_norm, layers_of, norm
from fitdoctor.torch.readout import Readout
from fitdoctor.torch.recording import Recorder

SAMPLE_EVERY = 128  # steps, after steps 1, 4, 16 and 64
SMALL = 16_384  # values: the most in a sentinel, or copied from a tensor to estimate its update


class GradientHooks:
    def __init__(
        self, model: nn.Module, optimizer: Optimizer, record: Recorder, readout: Readout
    ) -> None:
        self.optimizer, self.record, self.readout = optimizer, record, readout
        self.layers = layers_of(model)
        self.steps = 0
        self.was_logged = False  # whether a training loss came since the last backward pass
        self._next_sample = 0
        self._sample_hook: RemovableHandle | None = None
        self._sentinel = ""
        self._sentinel_hook: RemovableHandle | None = None
        self._gradient: Tensor | None = None  # the sentinel's, if no step has used it yet
        self._version = 0
        self.size: Norm | None = None  # of the sentinel's latest gradient
        self._choose_sentinel(self._trained())
        self._untraced_on_step = torch.compiler.disable(self._on_step)
        self._step_hook = optimizer.register_step_pre_hook(self._on_step)

    def remove(self) -> None:
        for hook in filter(None, [self._step_hook, self._sentinel_hook, self._sample_hook]):
            hook.remove()
        self._gradient = None

    def _trained(self) -> list[Layer]:
        """Asked anew each time, since layers get unfrozen."""
        held = held_by(self.optimizer)

        def is_trained(weight: Tensor) -> bool:
            return id(weight) in held and weight.requires_grad and is_plain_tensor(weight)

        layers = [x._replace(weights=list(filter(is_trained, x.weights))) for x in self.layers]
        return [layer for layer in layers if layer.weights]

    def _choose_sentinel(self, layers: list[Layer]) -> None:
        """Near the input, where trouble from any layer arrives. A bias may have no gradient."""
        choices = [(layer.name, weight) for layer in layers for weight in layer.weights]
        if not choices:
            return
        self._sentinel, weight = min(
            choices, key=lambda choice: (max(choice[1].numel(), SMALL), choice[1].ndim < 2)
        )
        if self._sentinel_hook:
            self._sentinel_hook.remove()
        self._sentinel_hook = weight.register_post_accumulate_grad_hook(self._after_backward)

    def _after_backward(self, weight: Tensor) -> None:
        gradient, before = weight.grad, self._gradient
        if gradient is None:
            return
        # Accumulation adds to the same tensor, once. Anything else means that it was cleared.
        if before is not None and (gradient is not before or gradient._version > self._version + 1):
            was_a_try = self.was_logged and gradient is not before
            self.readout.put(self._on_unused, self.steps + 1, self.size, was_a_try)
        self._gradient, self._version, self.was_logged = gradient, gradient._version, False
        self.size = norm(gradient)

    def _on_unused(self, step: int, size: float, was_a_try: bool) -> None:
        """Adversarial and two-network training also throw gradients away, but finite ones."""
        if was_a_try or not math.isfinite(size):
            self.record.skipped(step, self._sentinel, not math.isfinite(size))

    def _on_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # `optimizer.step` was compiled
            return self._untraced_on_step(optimizer, args, kwargs)
        if self._sample_hook:  # which cannot remove itself while hooks are being called
            self._sample_hook.remove()
            self._sample_hook = None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            return self._before_update()
        step = self.steps

        def measured() -> Any:
            """Lightning and L-BFGS compute the gradients inside `step`."""
            loss = closure()
            if self.steps == step:
                self._before_update()
            return loss

        if len(args) > 1:
            return (args[0], measured, *args[2:]), kwargs
        return args, kwargs | {"closure": measured}

    def _before_update(self) -> None:
        self.steps += 1
        gradient, self._gradient = self._gradient, None
        size = changed = None
        if gradient is not None:
            size = self.size
            if gradient._version != self._version:  # as by clipping or unscaling
                changed = norm(gradient)
        # A GradScaler leaves unscaling and skipping to a fused optimiser, through these two.
        settings = vars(self.optimizer)
        overflow, scale = settings.get("found_inf"), settings.get("grad_scale")
        self.readout.put(self._on_update, self.steps, size, changed, overflow)
        if self.steps >= self._next_sample:
            self._next_sample = self.steps + min(3 * self.steps, SAMPLE_EVERY)
            layers = self._trained()
            if gradient is None:
                self._choose_sentinel([x for x in layers if x.weights[0].grad is not None])
            finish = torch.compiler.disable(self._start_sample(layers, overflow, scale))
            self._sample_hook = self.optimizer.register_step_post_hook(finish)

    def _on_update(
        self, step: int, size: float | None, changed: float | None, overflow: float | None
    ) -> None:
        if overflow:
            self.record.skipped(step, self._sentinel, True)
            return
        if size is not None and changed is not None and not changed <= size:
            size = changed
        if self.record.stepped(step, self._sentinel, size):
            self._next_sample = 0

    def _start_sample(self, layers: list[Layer], overflow: Any, scale: Any) -> Callable[..., None]:
        gradients = [joint_norm(w.grad for w in layer.weights) for layer in layers]
        weights = [joint_norm(layer.weights) for layer in layers]
        before = [[_some_of(weight).clone() for weight in layer.weights] for layer in layers]
        report = partial(self._on_sample, self.steps, layers)
        if isinstance(scale, Tensor):
            scale = scale.clone()

        def finish(*_: Any) -> None:
            if not before:  # an optimiser that calls its parent's `step` runs the hooks twice
                return
            updates = [
                joint_norm(map(_moved, layer.weights, old))
                for layer, old in zip(layers, before, strict=True)
            ]
            before.clear()
            self.readout.put(report, overflow, scale, *gradients, *weights, *updates)

        return finish

    def _on_sample(
        self, step: int, layers: list[Layer], overflow: Any, scale: Any, *sizes: float | None
    ) -> None:
        if overflow:
            self._next_sample = min(self._next_sample, step + 1 + step // SAMPLE_EVERY)
            return
        names, values = [layer.name for layer in layers], iter(sizes)
        scaled, weights, updates = ({name: next(values) for name in names} for _ in range(3))
        gradients = {name: size and size / (scale or 1) for name, size in scaled.items()}
        chain = [layer.name for layer in layers if layer.has_matrix]
        is_plain = all(
            isinstance(x.module, nn.Linear | nn.modules.conv._ConvNd) for x in self.layers
        )
        widths = {layer.name: len(layer.weights[0]) for layer in layers if is_plain}
        self.record.sampled(StepReading(step, gradients, weights, updates, chain, widths))


def _some_of(weight: Tensor) -> Tensor:
    """Copying every weight could fill a GPU. An odd stride meets every column of most matrices."""
    if weight.numel() <= SMALL:
        return weight.detach()
    return weight.detach().flatten()[:: (weight.numel() // SMALL + 1) | 1]


def _moved(weight: Tensor, before: Tensor) -> Tensor:
    change = _some_of(weight) - before
    return change if weight.numel() <= SMALL else change * (weight.numel() / len(change)) ** 0.5
