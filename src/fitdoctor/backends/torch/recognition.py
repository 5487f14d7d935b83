"""Finds out, by trying it, what a user's loss computes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fitdoctor.backends.torch.batches import Loss, for_loss, logits_of
from fitdoctor.backends.torch.guessing import on_cpu
from fitdoctor.backends.torch.objective import FAILURES, Objective, Scored, take
from fitdoctor.backends.torch.row_weights import row_weights
from fitdoctor.backends.torch.user_model import UserModel
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import Dataset, is_counted
from fitdoctor.core.errors import InputError
from fitdoctor.core.folds import spaced

_MOST_CELLS = 2**21  # of made-up outputs


@torch.no_grad()
def recognise(loss: Loss, user: UserModel) -> tuple[Objective, Dataset]:
    """The loss's form, and the rows with the weight that it gives to each."""
    model, count = user.unchanged({}, 0).eval(), user.examples.count
    for weight in model.parameters():
        if weight.ndim > 1 and weight.is_floating_point() and not weight.any():
            weight.normal_(std=0.1)  # Rows' weights show only where their losses differ.

    def read(rows: Ints) -> Scored:
        batch = user.read(model, rows)
        scored = for_loss(batch.through(model), loss), batch.target
        if user.factory.like.itemsize < 4:  # 16 bits are too coarse to tell losses apart
            with suppress(RuntimeError):  # The loss holds 16-bit tensors of its own.
                loss(*(wide := tree_map_only(Tensor, _widened, scored)))
                return wide
        return scored

    like, size = read(user.probe_rows), len(user.probe_rows)
    if (value := loss(*like)).numel() != 1:
        raise InputError('The loss must give one number for a batch. Use reduction="mean".')
    try:
        if user.valid:
            loss(*read(count + np.arange(2)))
    except FAILURES as error:
        raise InputError(
            f"The rows of `valid` must be like those of `dataset`, but they fail: {error}"
        ) from error
    unknown = Objective(loss, is_sum=False)
    with suppress(*FAILURES):
        twice = loss(*take(like, size, np.arange(size).repeat(2)))
        unknown = Objective(loss, is_sum=bool(1.5 < twice / value < 2.5))
    forms = list(_forms(unknown, like, size))
    data = user.dataset(model, has_targets=bool(forms))
    if forms and forms[0].kind == "classes":
        _check_labels(forms[0], data.y)
    if user.owns_loss:  # To weigh each row would take a pass of the model for each.
        return unknown, data
    parts = user.row_numbers
    weights = np.concatenate([row_weights(unknown, read, part, user.at_once) for part in parts])
    # A row that is left out may hold any target, such as -100, so it borrows one.
    y = np.where(is_counted(weights), data.y, data.y[weights.argmax()])
    for objective in forms:
        is_labelled = not objective.classes or np.isin(y, np.arange(objective.classes)).all()
        rows = [spaced(part, max(2, _MOST_CELLS // (objective.classes or 1))) for part in parts]
        if is_labelled and all(_reproduces(objective, data.y[r], y[r], weights[r]) for r in rows):
            break
    else:
        objective, y = unknown, np.zeros(len(data))
    if objective.kind == "probability" or isinstance(loss, nn.BCELoss):
        objective = replace(objective, loss=partial(_unless_diverged, loss))
    unequal = weights if weights.min() < 1 else None
    objective = replace(objective, is_weighted=unequal is not None)
    return objective, replace(data, y=y, classes=objective.classes, weights=unequal)


def _widened(values: Tensor) -> Tensor:
    return values.float() if values.is_floating_point() else values


def _forms(unknown: Objective, like: Scored, rows: int) -> Iterator[Objective]:
    """Those that the shapes allow, plainest first."""
    values, target = logits_of(like[0]), like[1]
    if not (isinstance(values, Tensor) and isinstance(target, Tensor) and target.numel() == rows):
        return
    form = partial(replace, unknown, like=take(like, rows, np.arange(2)))
    if values.ndim == 2 and values.shape[1] > 1 and not target.is_floating_point():
        yield form(kind="classes", classes=values.shape[1])
        yield form(kind="classes", classes=values.shape[1], is_custom=True)
    elif values.numel() == rows:
        yield from (form(kind="mse"), form(kind="mae"))
        yield from (form(kind="logit", classes=2), form(kind="probability", classes=2))
        if isinstance(unknown.loss, nn.BCEWithLogitsLoss):
            yield form(kind="logit", classes=2, is_custom=True)
        elif _is_distance(unknown.loss, values, like):
            yield form(kind="mse", is_custom=True)


def _is_distance(loss: Loss, values: Tensor, like: Scored) -> bool:
    """Whether the loss is zero where the output is the target, as Huber's and a quantile's are."""
    output, target = like
    with suppress(*FAILURES):
        exact = target.reshape(values.shape).to(values)
        if target.unique().numel() > 2:
            return float(loss(exact, target)) <= 1e-6 * float(loss(output, target))
    return False


def _reproduces(objective: Objective, targets: Floats, y: Floats, weights: Floats) -> bool:
    """Whether our score is the loss, on made-up outputs so wide that a clamp or a bend shows."""
    output, kind = objective.like[0], objective.kind
    like = logits_of(output)
    noise = torch.randn(len(y), like[0].numel(), generator=torch.Generator().manual_seed(0))
    # Probabilities come first: on a GPU, a value out of a loss's range ends the process.
    probes = [noise.sigmoid(), (3 * noise).sigmoid() if kind == "probability" else 30 * noise]
    if not objective.classes:
        probes += [torch.from_numpy(y)[:, None] + size * y.std() * noise for size in (0.1, 10)]
    elif kind == "classes" and like.exp().sum(1).sub(1).abs().max() < 1e-2:
        probes = [probe.log_softmax(1) for probe in probes]
    with suppress(*FAILURES):
        for probe in probes:
            scored = objective.scored(probe, targets)
            predictions = objective.predictions(*scored, weights)
            ours = objective.metric.formula(y, predictions, weights / weights.sum()).value
            if not np.isclose(ours, objective.of_batch(scored, len(y)), rtol=1e-4, atol=0):
                return False
        return True
    return False


def _check_labels(objective: Objective, y: Floats) -> None:
    """A label that is no class must be one that the loss leaves out."""
    try:
        for label in np.setdiff1d(y, np.arange(objective.classes)):
            scored = objective.scored(torch.zeros(2, objective.classes), np.full(2, label))
            with suppress(RuntimeError):  # It holds tensors on the GPU.
                on_cpu(objective.loss)(*on_cpu(scored))
    except IndexError as error:
        raise InputError(
            f"The model gives {objective.classes} classes, so each label must be a whole number "
            f"from 0 to {objective.classes - 1}, not from {y.min():g} to {y.max():g}."
        ) from error


def _unless_diverged(loss: Loss, output: Any, target: Any) -> Tensor:
    """Binary cross-entropy raises on NaN, which would let one candidate end the study."""
    return loss(output.nan_to_num(0.5) if isinstance(output, Tensor) else output, target)
