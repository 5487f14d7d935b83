"""How the models of one architecture are trained: by which engine, and in which layout."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from fitdoctor.backends.torch import stacking
from fitdoctor.backends.torch.batches import Batch, Loss
from fitdoctor.backends.torch.engine.alone import optimised
from fitdoctor.backends.torch.engine.fused import Perceptron
from fitdoctor.backends.torch.engine.plan import UpdateRule
from fitdoctor.backends.torch.engine.updates import rule_of
from fitdoctor.backends.torch.objective import Objective
from fitdoctor.backends.torch.perceptrons import as_perceptron
from fitdoctor.backends.torch.settings import ModuleSettings
from fitdoctor.backends.torch.user_model import UserModel

_FUSED_LOSSES = "classes", "logit", "mse"
_BYTES_PER_WEIGHT, _BYTES_PER_ACTIVATION = 20, 12  # with gradients, moments and temporaries


class Method(NamedTuple):
    why_alone: str | None  # None if they can be stacked
    rules: dict[str, UpdateRule]
    channels_last: bool
    bytes: int  # that one takes in training
    perceptron: Perceptron | None  # if the fused kernel can train it
    follows_schedule: bool  # whether the fast engines can follow the user's


def choose_method(user: UserModel, settings: ModuleSettings, objective: Objective) -> Method:
    settings, loss = replace(settings, dropout=None), objective.loss
    structure, model = user.structure(settings), user.model(settings, 1)
    batch = user.read(model, user.probe_rows)
    learning = stacking.gradients(model, batch, loss)
    rules: dict[str, Any] = dict.fromkeys(learning, UpdateRule())
    if user.factory.has_optimizer:
        optimizer = user.optimizer(model, settings)
        groups = optimised(model, optimizer)
        rules = {name: rule_of(optimizer, groups[name]) for name in learning if name in groups}
    slower, perceptron = stacking.why_slower(model, structure, user.device), None
    if user.examples.tensors is None:
        why: str | None = "its rows are read batch by batch"
    elif user.accumulation > 1 or user.loss_scale != 1 or user.training_loss:
        why = "it adds up the gradients of several batches, or trains on an altered loss"
    elif None in rules.values() or not rules:
        why = "only plain SGD, Adam and AdamW can be stacked"
    elif slower and (structure.convolves or objective.kind not in _FUSED_LOSSES):
        why = slower
    else:
        why = stacking.why_unsupported(model, batch, loss)
    if not why and objective.kind in _FUSED_LOSSES and objective.is_plain:
        make = partial(user.model, settings, 1)
        perceptron = as_perceptron(make, batch, loss, bool(objective.classes), rules)
    if not (why := why or slower):
        rules = {name: _for_l1(model, name, rule) for name, rule in rules.items()}
        other = user.read(model, (user.probe_rows + 1) % user.examples.count)
        why = stacking.why_unstackable(partial(user.model, settings), other, batch, loss)
    size = _BYTES_PER_WEIGHT * stacking.size_of(model)
    size += _BYTES_PER_ACTIVATION * structure.activations
    channels_last = structure.convolves and _takes_channels_last(model, batch, loss)
    follows = _is_plain_schedule(user, settings, model)
    return Method(why, rules, channels_last, size, perceptron, follows)


def _is_plain_schedule(user: UserModel, settings: ModuleSettings, model: nn.Module) -> bool:
    if not user.schedule:
        return True
    table = user.schedule.table(settings.epochs, user.per_epoch)
    is_plain = table.is_plain(user.optimizer(model, settings))
    return is_plain and not user.schedule.on_plateau(len(table.rates))


def _for_l1(model: nn.Module, name: str, rule: UpdateRule) -> UpdateRule:
    """The stack spares what `proximal_l1` does."""
    weight = model.get_parameter(name)
    tables = (x.weight for x in model.modules() if isinstance(x, nn.Embedding | nn.EmbeddingBag))
    is_table = any(table is weight for table in tables)
    return rule._replace(spares_unseen=True, row_size=weight.shape[1] if is_table else 0)


def _takes_channels_last(model: nn.Module, batch: Batch, loss: Loss) -> bool:
    """The faster layout for images, which a model that calls `view` may refuse."""
    with suppress(RuntimeError):
        moved = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        stacking.gradients(moved, batch, loss)
        return True
    return False
