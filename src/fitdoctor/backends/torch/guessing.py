"""For a loss of unknown form: the best output that ignores the inputs."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fitdoctor.backends.torch.batches import Loss, for_loss, logits_of, with_logits
from fitdoctor.backends.torch.objective import FAILURES, Objective
from fitdoctor.core.arrays import Floats
from fitdoctor.core.errors import InputError

Guess = Callable[[Any], Any]  # what to score in place of a model's output


def not_positive() -> InputError:
    return InputError(
        "Gains are measured as shares of the loss, so it must stay above zero. Add a constant to "
        "it, as in `lambda output, target: loss(output, target) + 10`."
    )


def on_cpu(value: Any) -> Any:
    """Losses are tried out there: on a GPU, a value out of a loss's range ends the process."""
    if isinstance(value, nn.Module):
        return copy.deepcopy(value).cpu()
    return tree_map_only(Tensor, Tensor.cpu, value)


def best_shares(objective: Objective, y: Floats) -> Floats:
    """(classes,) the probabilities with the lowest loss on these labels."""
    logits = torch.zeros(objective.classes, requires_grad=True)

    def evaluate() -> Tensor:
        value = objective.loss(*objective.scored(logits.log_softmax(0).expand(len(y), -1), y))
        [logits.grad] = torch.autograd.grad(value, logits)
        return value.detach()

    torch.optim.LBFGS([logits], line_search_fn="strong_wolfe").step(evaluate)
    counts = logits.detach().double().softmax(0).numpy() * len(y) + 0.5
    return counts / counts.sum()


def best_guess(loss: Loss, outputs: list[Any], targets: list[Any]) -> Guess:
    """From an untrained model's outputs on the first few batches. It may keep them as they are."""
    loss, outputs, targets = on_cpu(loss), on_cpu(outputs), on_cpu(targets)
    errors: dict[Guess, float] = {}
    for guess in [lambda same: same, *_constants(outputs[0], targets)]:
        with suppress(*FAILURES):
            pairs = zip(outputs, targets, strict=False)
            losses = [loss(for_loss(guess(output), loss), target) for output, target in pairs]
            if (error := float(torch.stack(losses).nanmean())) > 0:
                errors[guess] = error
    return min(errors, key=errors.__getitem__, default=lambda same: same)


def _constants(output: Any, targets: list[Any]) -> list[Guess]:
    """Mean targets and class shares, in each form that a loss may want. Some will not fit it."""
    values = logits_of(output)
    if not isinstance(values, Tensor) or not all(isinstance(each, Tensor) for each in targets):
        return []
    flat = torch.cat([each.flatten() for each in targets])
    means = [flat.to(values).mean()]
    if len({each.shape[1:] for each in targets}) == 1:
        means.append(torch.cat(targets).to(values).mean(0))
    constants = [each for mean in means for each in (mean, mean.logit(1e-4), mean.log())]
    if not flat.is_floating_point():
        for axis in {1, values.ndim - 1} - {0, values.ndim}:
            counts = flat[flat >= 0].long().bincount(minlength=values.shape[axis]) + 0.5
            # The commonest label may be padding, which the loss leaves out.
            for kept in counts, counts.where(counts < counts.max(), 0.5):
                shares = (kept / kept.sum()).to(values).view(-1, *[1] * (values.ndim - 1 - axis))
                constants += [shares.log(), shares]

    def filling(constant: Tensor) -> Guess:
        def guess(output: Any) -> Any:
            like = logits_of(output)
            return with_logits(output, constant.to(like).expand_as(like).contiguous())

        return guess

    return list(map(filling, constants))
