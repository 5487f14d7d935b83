"""How the models of one architecture are trained: stacked or alone, and in which layout."""

from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import nn

from fitdoctor.core.regimen import Regimen
from fitdoctor.torch.batches import Batch, Loss
from fitdoctor.torch.engine.alone import optimised
from fitdoctor.torch.engine.course import Rule
from fitdoctor.torch.engine.updates import rule_of
from fitdoctor.torch.treatment import stacking
from fitdoctor.torch.treatment.case import Case

_BYTES_PER_WEIGHT, _BYTES_PER_ACTIVATION = 20, 12  # with gradients, moments and temporaries


class Method(NamedTuple):
    """How models of one architecture are trained."""

    why_alone: str | None  # None if they are stacked
    rules: dict[str, Rule]
    channels_last: bool
    bytes: int  # that one takes in training


def choose_method(case: Case, regimen: Regimen, loss: Loss) -> Method:
    anatomy, model = case.anatomy(regimen), case.model(regimen, 1)
    batch = case.read(model, case.probe_rows)
    learning = stacking.gradients(model, batch, loss)
    rules: dict[str, Any] = dict.fromkeys(learning, Rule())
    if case.factory.has_optimizer:
        optimizer = case.factory.optimizer(model)
        groups = optimised(model, optimizer)
        rules = {name: rule_of(optimizer, groups[name]) for name in learning if name in groups}
    why = stacking.why_slower(model, anatomy, case.device)
    if case.examples.tensors is None:
        why = "its rows are read batch by batch"
    elif None in rules.values():
        why = "only plain SGD, Adam and AdamW can be stacked"
    if not why:
        other = case.read(model, (case.probe_rows + 1) % case.examples.count)
        models = [case.model(regimen, seed) for seed in (1, 2)]
        why = stacking.why_unstackable(models, other, batch, loss)
    size = _BYTES_PER_WEIGHT * stacking.size_of(model)
    size += _BYTES_PER_ACTIVATION * anatomy.activations
    return Method(why, rules, anatomy.convolves and _takes_channels_last(model, batch, loss), size)


def _takes_channels_last(model: nn.Module, batch: Batch, loss: Loss) -> bool:
    """The faster layout for images, which a model that calls `view` may refuse."""
    with suppress(RuntimeError):
        moved = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        stacking.gradients(moved, batch, loss)
        return True
    return False
