"""A script's optimiser, schedule and order of batches, from its transcript."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fitdoctor.backends.torch.engine.order import RecordedOrder
from fitdoctor.backends.torch.optimizers import arguments_for
from fitdoctor.backends.torch.schedules import RateTable, RecordedSchedule
from fitdoctor.torch.observing.evaluations import row_count
from fitdoctor.torch.observing.fit import FitRecord
from fitdoctor.torch.observing.transcript import Transcript
from fitdoctor.torch.rebuilding.model import ScriptModel
from fitdoctor.torch.rebuilding.refusal import CannotRebuild

_REPEATED = 1.5  # times that a row is met on average, from where its passes are epochs


@dataclass(frozen=True)
class OptimizerMaker:
    kind: Any
    options: dict[str, Any]
    groups: list[dict[str, Any]]  # without their weights

    def __call__(self, model: ScriptModel) -> Optimizer:
        pairs = zip(self.groups, model.groups, strict=True)
        return self.kind([group | {"params": weights} for group, weights in pairs], **self.options)


def optimizer_of(
    fit: FitRecord, transcript: Transcript, model: ScriptModel, unchanged: list[Tensor]
) -> tuple[OptimizerMaker, RecordedSchedule | None]:
    """Several optimisers of one kind become one. It never gets the `unchanged` weights."""
    assert fit.initial
    logs, copies = transcript.optimizers, fit.initial.copies
    if not logs and fit.rate_by_hand:
        model.groups = [[weight for weight in model.parameters() if weight.requires_grad]]
        return OptimizerMaker(torch.optim.SGD, {}, [{"lr": float(f"{fit.rate_by_hand:.3g}")}]), None
    if not logs:
        raise CannotRebuild(
            "no optimiser takes a step, and the weights do not follow plain descent"
        )
    first = logs[0].optimizer
    if len({(type(log.optimizer), len(log.momenta)) for log in logs}) > 1 or fit.renews_optimizer:
        raise CannotRebuild("it has optimisers of several kinds, or one after another")
    if isinstance(first, torch.optim.LBFGS):
        raise CannotRebuild("its optimiser scores a batch several times")
    rates = np.hstack([np.reshape(log.rates, (len(log.momenta), -1)) for log in logs])
    groups = [group for log in logs for group in log.groups]
    usable = {*map(id, fit.weights)} - {*map(id, unchanged)}
    weights = []
    for group in groups:  # Two optimisers may hold one weight, and two groups may not.
        weights.append([copies[id(w)] for w in group["params"] if id(w) in usable])
        usable -= {*map(id, group["params"])}
    # The study's rate is that of the first group.
    kept = [at for at in np.argsort(-rates.max(0), kind="stable").tolist() if weights[at]]
    if not kept:  # An optimiser needs some weight, even one that changes nothing.
        model.placeholder = nn.Parameter(torch.zeros(1))
        kept, weights = [0], [[model.placeholder]]
    model.groups, rates = [weights[at] for at in kept], rates[:, kept]
    options = [
        {key: groups[at][key] for key in first.defaults if key in groups[at]} | {"lr": float(peak)}
        for at, peak in zip(kept, rates.max(0), strict=True)
    ]
    table = RateTable(rates, np.array(logs[0].momenta))
    is_constant = not np.ptp(rates, axis=0).any() and not np.ptp(table.momenta)
    schedule = None if is_constant else RecordedSchedule(table)
    return OptimizerMaker(type(first), arguments_for(type(first), options[0]), options), schedule


def order_of_batches(
    fit: FitRecord, transcript: Transcript, rows: int, validations: int
) -> tuple[RecordedOrder, int]:
    """And how many backward passes add up to one update."""
    updates = fit.optimizer_steps or fit.steps
    parts, size = fit.passes_per_update, max(map(len, transcript.batches))
    drawn = sum(map(len, transcript.batches))
    # A short batch repeats its own rows, which leaves its mean gradient as it is.
    batches = np.array([np.resize(batch, size) for batch in transcript.batches], np.intp)
    batches = np.resize(batches, (updates, parts * size))
    known = row_count(fit.dataset) or (rows if drawn > _REPEATED * rows else None)
    epochs = round(drawn / known) if known else validations
    return RecordedOrder(batches, rows, int(np.clip(epochs, 1, updates))), parts


def clip_of(transcript: Transcript) -> float:
    limits = {float(limit) for limit in transcript.clips["norm"]} - {np.inf}
    if transcript.clips["value"] or len(limits) > 1:
        raise CannotRebuild("it clips its gradients in another way than by one norm")
    return max(limits, default=0.0)
