"""Whether a user's module can be stacked, and is faster so. The answer never depends on a clock."""

import copy
import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fitdoctor.backends.torch.batches import Batch, Loss
from fitdoctor.backends.torch.engine.plan import (
    StepBlock,
    Strengths,
    TrainingPlan,
    UpdateRule,
    training_loss,
)
from fitdoctor.backends.torch.engine.stack import Stack
from fitdoctor.backends.torch.introspection import Structure

# Stacking saves the interpreter's time. Past these sizes a CPU spends its time on arithmetic.
_MOST_WEIGHTS, _MOST_ACTIVATIONS = 100_000, 200_000
_IDLE_STEPS = 3  # at a rate of zero, by which time any device has recorded its step
PLAIN_DESCENT = UpdateRule(adam=False, momentum=0.0)
_REGISTERED = "_parameters", "_buffers"
_HOOKS = [f"_{way}_{when}hooks" for way in ("forward", "backward") for when in ("", "pre_")]
_HOOKS += ["_post_accumulate_grad_hooks"]


def size_of(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())


def why_slower(model: nn.Module, structure: Structure, device: torch.device) -> str | None:
    if device.type == "cuda":
        return None
    if (
        structure.convolves
        or size_of(model) > _MOST_WEIGHTS
        or structure.activations > _MOST_ACTIVATIONS
    ):
        return "that is faster for this model on this device"
    return None


def gradients(model: nn.Module, batch: Batch, loss: Loss) -> dict[str, Tensor]:
    """Of the parameters that get one."""
    batch = copy.deepcopy(batch)
    model.zero_grad()
    training_loss(batch.through(model.train()), batch.target, loss, None, None).backward()
    return {name: w.grad for name, w in model.named_parameters() if w.grad is not None}


def why_unsupported(model: nn.Module, batch: Batch, loss: Loss) -> str | None:
    """What a trial step cannot vouch for: a hook may act only later, and dropout is random."""
    for layer in model.modules():
        if isinstance(layer, nn.modules.dropout._DropoutNd) and not _is_plain_dropout(layer):
            return f"{type(layer).__name__} cannot be stacked"
    with _HookSpotter() as spotter:
        gradients(model, batch, loss)
    owners = [*model.modules(), *model.parameters()]
    hooks = [getattr(owner, name, None) for owner in owners for name in _HOOKS]
    hooks += [getattr(nn.modules.module, f"_global{name}", None) for name in _HOOKS]
    hooks += [_global_optimizer_pre_hooks, _global_optimizer_post_hooks]
    return "it has hooks" if spotter.saw_hook or any(hooks) else None


def _is_plain_dropout(layer: nn.Module) -> bool:
    """PyTorch's, or ours in its inverted form."""
    is_ours = layer.forward.__module__ == "fitdoctor.torch.dropout" and layer.inverted
    return bool(is_ours) or getattr(layer.forward, "__func__", None) is nn.Dropout.forward


class _HookSpotter(TorchFunctionMode):
    """For hooks that a model puts on its activations as it runs."""

    saw_hook = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_hook |= func is Tensor.register_hook
        return func(*args, **kwargs or {})


def why_unstackable(
    make: Callable[[int], nn.Module], other: Batch, batch: Batch, loss: Loss
) -> str | None:
    """Records a step of two stacked models on `other`, replays it on `batch`, and compares."""
    # Built afresh, since a copy would share the stack's own faults, such as stale closures.
    models, alone = ([make(seed) for seed in (1, 2)] for _ in range(2))
    for model in *models, *alone:
        switch_off_dropout(model)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")
            for model in alone * _IDLE_STEPS:  # for their buffers
                gradients(model, other, loss)
            # In every pass, since a first one may import a library that draws some.
            expected, draws = zip(*(_watched(model, batch, loss) for model in alone), strict=True)
            blocks = [one_step(other, rate=0)] * _IDLE_STEPS + [one_step(batch, rate=1)]
            rules = dict.fromkeys(expected[0], PLAIN_DESCENT)
            plans = [
                TrainingPlan(m, iter(blocks), iter([len(blocks)]), Strengths(), rules)
                for m in models
            ]
            Stack(plans, loss).train()
    except Exception as error:  # Whatever a user's model raises here, the loop may yet run it.
        return f"vmap cannot run it ({str(error).splitlines()[0].split('. ')[0][:120]})"
    if _attributes(alone[0]) != _attributes(models[0].train()):
        return "it keeps count of something as it runs"
    if all(draws):
        return "it draws random numbers outside PyTorch"
    tolerance = 1e-2 if next(models[0].parameters()).is_cuda else 1e-4  # A GPU may use TF32.
    for stacked, reference, wanted in zip(models, alone, expected, strict=True):
        if not has_descended(stacked, reference, wanted, tolerance):
            return "stacking changes its gradients"
        for ours, theirs in zip(stacked.buffers(), reference.buffers(), strict=True):
            if not torch.allclose(ours, theirs, tolerance, tolerance, equal_nan=True):
                return "stacking changes its buffers"
    return None


def one_step(batch: Batch, rate: float) -> StepBlock:
    zero = torch.zeros(1, dtype=torch.float64)
    return StepBlock(batch, zero + rate, zero, zero.long())


def switch_off_dropout(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.forward = torch.clone  # type: ignore[method-assign]


def has_descended(
    moved: nn.Module, original: nn.Module, wanted: dict[str, Tensor], tolerance: float
) -> bool:
    """Whether one step of plain descent, at a rate of 1, has followed the wanted gradients."""
    scale = max(float(each.abs().max()) for each in wanted.values())
    for name, gradient in wanted.items():
        before = original.get_parameter(name).detach()
        miss = (before - gradient - moved.get_parameter(name).detach()).abs().max()
        if miss > tolerance * scale + 1e-6 * before.abs().max():
            return False
    return True


def hidden_state(model: nn.Module) -> object:
    """What a pass may change or draw on outside PyTorch."""
    return _attributes(model), _other_random_states()


def _watched(model: nn.Module, batch: Batch, loss: Loss) -> tuple[dict[str, Tensor], bool]:
    """The gradients, and whether finding them drew from Python's or NumPy's generator."""
    states = _other_random_states()
    return gradients(model, batch, loss), _other_random_states() != states


def _attributes(model: nn.Module) -> list[object]:
    """Plain Python state, which a recorded step would not advance."""
    own = [v for x in model.modules() for k, v in vars(x).items() if k not in _REGISTERED]
    values = [v.detach().sum().item() if isinstance(v, Tensor) else v for v in tree_leaves(own)]
    return [value for value in values if isinstance(value, int | float | str)]


def _other_random_states() -> object:
    _, keys, position, *_ = np.random.get_state()  # noqa: NPY002
    return random.getstate(), bytes(keys), position  # type: ignore[arg-type]
