"""What a user's loss measures, and so what a model's predictions are and how they are scored."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fitdoctor.backends.torch.batches import Loss, for_loss, logits_of, with_logits
from fitdoctor.backends.torch.engine.plan import sole_use
from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.dataset import is_counted
from fitdoctor.core.metrics import (
    METRICS,
    OWN_LOSS,
    Measurement,
    Metric,
    label_probability,
    log_probabilities,
)

# "loss" is any other, such as one over tokens or pixels. Its predictions are each row's loss.
LossKind = Literal["classes", "logit", "probability", "mse", "mae", "loss"]
Scored = tuple[Any, Any]  # the arguments of the loss for one batch: an output and a target

FAILURES = RuntimeError, ValueError, TypeError, IndexError, AttributeError, KeyError


@dataclass(frozen=True, eq=False)
class Objective:
    loss: Loss
    is_sum: bool  # over the rows of a batch; it is then scored per row
    kind: LossKind = "loss"
    classes: int = 0
    like: Scored = (None, None)  # gives the types and shapes that the loss takes
    is_custom: bool = False  # takes the same outputs as its kind, as a focal or Huber loss does
    is_weighted: bool = False
    metric_of_batch: Loss | None = None  # for the kind "loss": it gives a second prediction

    @property
    def is_plain(self) -> bool:
        """Whether the loss is the usual one of its kind, and a mean in which all rows are equal."""
        return not (self.is_custom or self.is_sum or self.is_weighted)

    @property
    def metric(self) -> Metric:
        if self.is_custom:
            return Metric("loss", bool(self.classes), self._custom)
        if self.classes:
            return Metric("log_loss", True, self._log_loss)
        return OWN_LOSS if self.kind == "loss" else METRICS[self.kind]

    def _log_loss(self, y: Floats, predictions: Floats, weights: Floats) -> Measurement:
        """PyTorch caps a row's loss only in `BCELoss`, and there at 100."""
        losses = -log_probabilities(label_probability(y, predictions))
        cap = 100 if self.kind == "probability" else np.inf
        return OWN_LOSS.formula(y, losses.clip(max=cap)[:, None], weights)

    def _custom(self, y: Floats, predictions: Floats, weights: Floats) -> Measurement:
        counted, losses = is_counted(weights), np.zeros((len(y), 1))
        outputs = log_probabilities(predictions[counted]) if self.classes else predictions[counted]
        logits = torch.from_numpy(outputs)
        with sole_use(), torch.no_grad():  # On busy cores, threads slow small calls greatly.
            losses[counted, 0] = self._shares(self.scored(logits, y[counted]), weights[counted])
        return OWN_LOSS.formula(y, losses, weights)

    def scored(self, values: Tensor, y: Floats) -> Scored:
        """From (rows, outputs) values, which for classes may be log-probabilities."""
        output, target = self.like
        like = logits_of(output)
        values = values.diff() if self.kind == "logit" and values.shape[1] == 2 else values
        values = values.to(like).reshape(-1, *like.shape[1:])
        target = torch.tensor(y).to(target).reshape(-1, *target.shape[1:])
        return with_logits(output, values), target

    def predictions(self, output: Any, target: Any, weights: Floats, by_row: bool = True) -> Floats:
        """For one batch of rows with these weights. Without `by_row`, only their mean is right."""
        if self.kind == "loss":
            scored, metric = (for_loss(output, self.loss), target), self.metric_of_batch
            parts = [self, Objective(metric, False)] if metric else [self]
            return np.column_stack([part._shares(scored, weights, by_row) for part in parts])
        values = logits_of(output).cpu().double().reshape(len(weights), -1)
        if self.kind == "classes":
            return values.softmax(1).numpy()
        if self.kind == "logit":
            return torch.cat([-values, values], dim=1).sigmoid().numpy()
        return (torch.cat([1 - values, values], dim=1) if self.classes else values).numpy()

    def _shares(self, scored: Scored, weights: Floats, by_row: bool = True) -> Floats:
        """Rows' losses whose weighted mean is the batch's, even if that is no mean, as in Dice."""
        rows = np.arange(len(weights))
        if not is_counted(weights).any():
            return np.zeros(len(rows))
        losses = self.of_pairs(scored, rows, rows) if by_row else np.ones(len(rows))
        losses = losses if losses.any() else np.ones(len(rows))
        return losses * (self.of_batch(scored, len(rows)) / (np.average(losses, 0, weights) or 1))

    def of_batch(self, scored: Scored, rows: int) -> float:
        return float(self.loss(*scored)) / (rows if self.is_sum else 1)

    def of_pairs(self, scored: Scored, rows: Ints, partners: Ints) -> Floats:
        """Each row in a batch with its partner. `squeeze()` would spoil a batch of one."""
        pairs, losses = np.column_stack([rows, partners]), None
        if all(isinstance(each, Tensor) and each.shape[:1] == rows.shape for each in scored):
            with suppress(*FAILURES):
                losses = torch.vmap(self.loss)(*take(scored, len(rows), pairs))
        if losses is None:
            losses = torch.stack([self.loss(*take(scored, len(rows), pair)) for pair in pairs])
        # NaN is a mean over no tokens. Divergence shows in the batch's loss.
        losses = losses.masked_fill(losses.isnan(), 0).cpu().double().reshape(len(rows))
        return losses.numpy() / (2 if self.is_sum else 1)


def take(scored: Scored, rows: int, places: Ints) -> Scored:
    """Some of the `rows` rows of a batch."""
    return tree_map_only(Tensor, lambda t: t[places] if t.shape[:1] == (rows,) else t, scored)
