"""Changes a part of a batch, and sees which predictions change with it."""

import torch
from torch import Tensor, nn

from fitdoctor.backends.torch.randomness import seed_everything
from fitdoctor.checks.training import NextTokens, RowMixing
from fitdoctor.torch.observing.replica import Replica
from fitdoctor.torch.observing.step import Step
from fitdoctor.torch.probing import model_state_kept

_ROUNDING = 1e-4  # of the predictions' std


def row_mixing(
    replica: Replica, step: Step, inputs: Tensor, batch_size: int | None, is_full_batch: bool
) -> RowMixing | None:
    """None where rows are mixed on purpose: graphs, pairs of rows, batch statistics."""
    norms = [part for part in replica.parts() if isinstance(part, nn.modules.batchnorm._BatchNorm)]
    if not replica.modules or any(norm.running_mean is None for norm in norms):
        return None
    if step.target is None or not step.target.ndim or step.target is inputs:
        return None
    if is_full_batch and inputs.ndim < 3 and inputs.is_floating_point():
        return None
    if (before := _repeatable(replica, step)) is None:
        return None
    is_text = (
        inputs.ndim == 2
        and not inputs.is_floating_point()
        and step.target.numel() == inputs.numel()
    )
    runs_along_rows = is_text and _agree(inputs[:, 1:], step.target.reshape(inputs.shape)[:, :-1])
    axes = [0] if batch_size == len(inputs) or runs_along_rows else range(min(2, inputs.ndim))
    sizes = step.target.shape[: min(2, inputs.ndim)]
    # The target may be flattened, as one for each token is.
    flattened = inputs.ndim > 1 and len(step.target) > max(inputs.shape[:2])
    axes = [axis for axis in axes if inputs.shape[axis] in sizes or flattened]
    found = [_mixing_along(replica, step, inputs, axis, before) for axis in axes]
    return min(filter(None, found), key=lambda mixing: mixing.changed, default=None)


def _mixing_along(
    replica: Replica, step: Step, inputs: Tensor, axis: int, before: Tensor
) -> RowMixing | None:
    rows = inputs.shape[axis]
    if rows < 4 or before.numel() % rows or any(rows not in t.shape[:2] for t in step.inputs):
        return None
    if any(t.shape == (rows, rows) and t.is_floating_point() for t in (before, *step.inputs)):
        return None
    order, worst = torch.arange(rows, device=inputs.device), 0
    for row in 1, rows // 2:
        changed = inputs.index_select(axis, order.where(order != row, rows - 1))
        share = _differs(before, _prediction(replica, step.replacing(inputs, changed))).float()
        worst = max(worst, round(float(share.mean()) * rows) - 1)
    if worst < 1:
        return RowMixing(rows, 0, False)
    turned = step
    for tensor in step.inputs:
        turned = turned.replacing(tensor, tensor.flip(tensor.shape.index(rows)))
    after = _prediction(replica, turned)
    is_symmetric = not _differs(before.flatten().sort()[0], after.flatten().sort()[0]).any()
    return RowMixing(rows, worst, is_symmetric)


def next_tokens(replica: Replica, step: Step, tokens: Tensor) -> NextTokens | None:
    """None unless the targets are the tokens themselves, or those that follow."""
    target = step.target
    if target is None or target.is_floating_point() or tokens.is_floating_point():
        return None
    for axis in (1, 0) if tokens.ndim == 2 else ():
        rows, length = tokens.shape[1 - axis], tokens.shape[axis]
        if length < 4 or target.numel() not in (rows * length, rows * (length - 1)):
            continue
        shape = (rows, -1) if axis else (-1, rows)
        given, wanted = tokens.movedim(axis, 1), target.reshape(shape).movedim(axis, 1)
        is_next = _agree(given[:, 1:], wanted[:, : length - 1])
        if not is_next and not (given.shape == wanted.shape and _agree(given, wanted)):
            continue
        half = length // 2
        later = given.clone()
        later[:, half:] = given[:, half:].roll(1, 0).roll(1, 1)
        if (before := _repeatable(replica, step)) is None:
            return None
        after = _prediction(replica, step.replacing(tokens, later.movedim(1, axis).contiguous()))
        differs = _differs(before, after).any(1).reshape(shape).movedim(axis, 1)
        sees_later = bool(differs[:, :half].any())
        # A model that sees the whole sequence and returns it is an autoencoder.
        return NextTokens(is_next and sees_later, not (is_next or sees_later))
    return None


def _agree(tokens: Tensor, targets: Tensor) -> bool:
    counted = targets >= 0
    is_equal = (tokens.to(targets.device) == targets)[counted]
    return len(targets[counted].unique()) > 2 and float(is_equal.float().mean()) > 0.9


def _repeatable(replica: Replica, step: Step) -> Tensor | None:
    """None for a model that keeps a state between batches."""
    first = _prediction(replica, step)
    return None if _differs(first, _prediction(replica, step)).any() else first


def _prediction(replica: Replica, step: Step) -> Tensor:
    with model_state_kept(replica.whole), torch.no_grad():
        modes = [(part, part.training) for part in replica.parts()]
        try:
            for module in replica.modules:
                module.eval()
            seed_everything(0)
            return replica.run(step).prediction.float()
        finally:
            for part, mode in modes:
                part.training = mode


def _differs(before: Tensor, after: Tensor) -> Tensor:
    std = (before - before.mean(0)).std() + 1e-2 * before.abs().mean()
    return (before - after).abs() > _ROUNDING * std
