"""Checks what a user handed to `treat`, and makes its trainer."""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from fitdoctor.backends.torch.allowance import COSTLY_SECONDS, estimated_seconds
from fitdoctor.backends.torch.augmenting import find_numeric_input
from fitdoctor.backends.torch.batches import Loss, for_loss
from fitdoctor.backends.torch.factory import DEFAULT_RATE
from fitdoctor.backends.torch.recognition import recognise
from fitdoctor.backends.torch.settings import ModuleSettings
from fitdoctor.backends.torch.trainer import ModuleTrainer
from fitdoctor.backends.torch.user_metric import function_metric
from fitdoctor.backends.torch.user_model import UserModel
from fitdoctor.core.arrays import Ints
from fitdoctor.core.errors import InputError
from fitdoctor.core.folds import spaced
from fitdoctor.core.metrics import find_metric
from fitdoctor.core.repeats import bind_copies
from fitdoctor.execution.options import values_by_name

FEWEST_ROWS = 10


def sizes_to_try(capacity: object) -> dict[str, list[object]]:
    sizes = values_by_name(capacity, "capacity", '{"width": [16, 256]}')
    if taken := sizes.keys() & {field.name for field in fields(ModuleSettings)}:
        raise InputError(f"capacity= cannot name {min(taken)!r}, which is a remedy's setting too.")
    return sizes


def make_trainer(
    user: UserModel,
    model: nn.Module,
    loss: Loss,
    epochs: int,
    metric: str | Callable[[Any, Any], Any] | None = None,
    sizes: Iterable[str] = (),
    groups: object = None,
    time: object = None,
) -> tuple[ModuleTrainer, int]:
    """The trainer, and how many rows are copies of others. `model` is untrained."""
    features = find_numeric_input(user.read(model, user.probe_rows), len(user.probe_rows))
    objective, data = recognise(loss, user)
    measure = objective.metric
    if callable(metric):
        with torch.no_grad():
            batch = user.read(model, spaced(np.arange(user.examples.count), user.at_once))
            sample = for_loss(batch.through(model.eval()), loss), batch.target
            objective, measure = function_metric(metric, objective, sample)
    elif metric is not None and objective.kind == "loss":
        raise InputError(
            "A metric by name needs a loss on one class or one number for each row. Pass a "
            "function of the output and the targets."
        )
    elif metric is not None:
        measure = find_metric(metric, objective.classes)
    if groups is not None:
        codes, added = _codes(groups, "groups", user), len(data) - user.examples.count
        data = replace(data, groups=np.append(codes, codes.max() + 1 + np.arange(added)))
    if time is not None:
        if user.valid:
            raise InputError("Give either time= or valid=, not both.")
        data = replace(data, times=_codes(time, "time", user).astype(float))
    data, copies = (data, 0) if user.valid else bind_copies(data)
    baseline = ModuleSettings(
        _peak_rate(user, model, epochs, objective.classes),
        user.batch_size,
        epochs,
        "yours" if user.schedule else "constant",
        arguments=user.factory.defaults(list(sizes)),
    ).changed(user.given)
    trainer = ModuleTrainer(data, measure, user, objective, features, baseline)
    trainer.is_costly = estimated_seconds(trainer, model) >= COSTLY_SECONDS
    return trainer, copies


def _peak_rate(user: UserModel, model: nn.Module, epochs: int, classes: int) -> float:
    rate = DEFAULT_RATE
    if user.schedule:
        per_epoch = user.per_epoch
        rate = float(user.schedule.table(epochs, per_epoch).rates[:, 0].max())
        user.schedule.table(2 * epochs, per_epoch)  # A fixed length is refused now, not later.
        plateau = user.schedule.on_plateau(epochs * per_epoch)
        if plateau and (not user.valid or (plateau.mode == "max" and not classes)):
            raise InputError(
                "ReduceLROnPlateau needs valid=, since it must not follow the rows that score a "
                'fold. It gets their loss after each epoch, or with mode="max" their accuracy.'
            )
    elif user.factory.has_optimizer:
        rate = float(user.factory.optimizer(model).param_groups[0]["lr"])
    if not rate > 0:
        raise InputError("The optimiser's learning rate must be above 0.")
    return rate


def _codes(given: Any, name: str, user: UserModel) -> Ints:
    """For times, in their order."""
    values = np.asarray(given.cpu() if isinstance(given, torch.Tensor) else given)
    if values.shape != (user.examples.count,):
        raise InputError(
            f"`{name}` needs one value for each of the {user.examples.count:,} rows; its shape is "
            f"{values.shape}."
        )
    if name == "time" and (pd.isna(values).any() or isinstance(values[0], str)):
        raise InputError("`time` needs a number or a date for every row, and no text.")
    return pd.factorize(values, sort=name == "time", use_na_sentinel=False)[0]
