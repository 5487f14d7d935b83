"""What a user's loss measures, found by trying it, and so what a model's predictions are."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from fitdoctor.core.errors import InputError
from fitdoctor.torch.batches import Loss, for_loss

# "loss" is any other, such as one over tokens or pixels. Its predictions are each row's loss.
Kind = Literal["classes", "logit", "probability", "mse", "mae", "loss"]

FAILURES = RuntimeError, ValueError, TypeError, IndexError, AttributeError, KeyError


@dataclass(frozen=True)
class Task:
    loss: Loss
    kind: Kind
    classes: int = 0

    def predictions(self, output: Any, target: Any, rows: int) -> Tensor:
        if self.kind == "loss":
            return self.row_losses(output, target, rows).double()[:, None]
        values = getattr(output, "logits", output).double().reshape(rows, -1)
        if self.kind == "classes":
            return values.softmax(1)
        if self.kind == "logit":
            return torch.cat([(-values).sigmoid(), values.sigmoid()], dim=1)
        return torch.cat([1 - values, values], dim=1) if self.classes else values

    def row_losses(self, output: Any, target: Any, rows: int) -> Tensor:
        both = for_loss(output, self.loss), target

        def of_row(row: int) -> Tensor:
            def alone(each: Tensor) -> Tensor:
                return each[row : row + 1] if each.shape[:1] == (rows,) else each

            return self.loss(*tree_map_only(Tensor, alone, both))

        if all(isinstance(each, Tensor) and each.shape[:1] == (rows,) for each in both):
            with suppress(*FAILURES):
                return torch.vmap(self.loss)(*(each[:, None] for each in both)).reshape(rows)
        return torch.stack([of_row(row).reshape(()) for row in range(rows)])


def recognise(loss: Loss, output: Any, target: Any, rows: int) -> Task:
    """From a model's output on one batch of `rows` rows."""
    value = loss(for_loss(output, loss), target)
    if value.numel() != 1:
        raise InputError('The loss must give one number for a batch. Use reduction="mean".')
    values = getattr(output, "logits", output)
    if isinstance(values, Tensor) and isinstance(target, Tensor) and target.numel() == rows:
        noise = torch.randn(values.shape, generator=torch.Generator().manual_seed(0)).to(values)
        fits_output = for_loss(output, loss) is values

        def matches(probe: Tensor, known: Callable[[Tensor, Tensor], Tensor]) -> bool:
            with suppress(*FAILURES):
                given = probe if fits_output else type(output)(logits=probe)
                ratio = float(loss(given, target) / known(probe.squeeze(-1), target.flatten()))
                return min(abs(ratio - 1), abs(ratio / rows - 1)) < 1e-3
            return False

        if values.ndim == 2 and values.shape[1] > 1 and not target.is_floating_point():
            is_usual = isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss)
            if is_usual or matches(noise.log_softmax(1), functional.cross_entropy):
                return Task(loss, "classes", values.shape[1])
        elif values.numel() == rows:
            target_as = target.flatten().to(values)
            known: list[tuple[Kind, int, Tensor, Any]] = [
                ("logit", 2, noise, functional.binary_cross_entropy_with_logits),
                ("probability", 2, noise.sigmoid(), functional.binary_cross_entropy),
                ("mse", 0, noise, functional.mse_loss),
                ("mae", 0, noise, functional.l1_loss),
            ]
            for kind, classes, probe, formula in known:
                if matches(probe, lambda ours, _, formula=formula: formula(ours, target_as)):  # type: ignore[misc]
                    return Task(loss, kind, classes)
    task = Task(loss, "loss")
    _check_row_by_row(task, output, target, rows, float(value))
    return task


def _check_row_by_row(task: Task, output: Any, target: Any, rows: int, whole: float) -> None:
    reason = "the rows' losses do not add up to the batch's"
    try:
        total = float(task.row_losses(output, target, rows).sum())
        # Loosely, since a mean over tokens weights its rows by their lengths.
        is_broken = not abs(whole) < float("inf")
        if is_broken or any(abs(each - whole) <= abs(whole) / 2 for each in (total, total / rows)):
            return
    except FAILURES as error:
        reason = str(error)
    raise InputError(
        f"The loss must be able to score each row by itself, with rows on the first axis, but "
        f"{reason}. A loss that compares rows, such as a contrastive one, is not supported."
    )


def constant_guesses(output: Any, targets: list[Any]) -> list[Callable[[Any], Any]]:
    """Ways to replace a model's output by one that ignores the inputs. Some will not fit a loss."""
    values = getattr(output, "logits", output)
    if not isinstance(values, Tensor) or not all(isinstance(each, Tensor) for each in targets):
        return []
    flat = torch.cat([each.flatten() for each in targets]).to(values.device)
    means = [flat.to(values).mean()]
    if len({each.shape[1:] for each in targets}) == 1:
        means.append(torch.cat(targets).to(values).mean(0))
    constants = [each for mean in means for each in (mean, mean.logit(1e-4), mean.log())]
    if not flat.is_floating_point():
        for axis in {1, values.ndim - 1} - {0, values.ndim}:
            counts = flat[flat >= 0].long().bincount(minlength=values.shape[axis]) + 0.5
            shares = (counts / counts.sum()).to(values).view(-1, *[1] * (values.ndim - 1 - axis))
            constants += [shares.log(), shares]

    def filling(constant: Tensor) -> Callable[[Any], Any]:
        def guess(output: Any) -> Any:
            filled = constant.expand_as(getattr(output, "logits", output)).contiguous()
            return filled if isinstance(output, Tensor) else type(output)(logits=filled)

        return guess

    return list(map(filling, constants))
