"""A metric that the user gives as a function, and which way is better for it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fitdoctor.backends.torch.batches import logits_of, with_logits
from fitdoctor.backends.torch.engine.plan import sole_use
from fitdoctor.backends.torch.objective import FAILURES, Objective, Scored
from fitdoctor.core.arrays import Floats
from fitdoctor.core.dataset import is_counted
from fitdoctor.core.errors import InputError
from fitdoctor.core.metrics import OWN_LOSS, Measurement, Metric, log_probabilities

_BLOCKS = 12  # of rows, each left out in turn to find the metric's uncertainty
_DESCENT_STEPS = 100


@dataclass(frozen=True)
class _Error:
    function: Callable[[Any, Any], Any]
    is_score: bool = False  # higher is better, so the error is what it lacks of 1

    def __call__(self, output: Any, target: Any) -> Tensor:
        value = torch.as_tensor(self.function(logits_of(output), target)).cpu().double().mean()
        return 1 - value if self.is_score else value


def function_metric(
    function: Callable[[Any, Any], Any], objective: Objective, sample: Scored
) -> tuple[Objective, Metric]:
    """`sample` holds an untrained model's outputs on some rows, and their targets."""
    if not isinstance(logits_of(sample[0]), Tensor):
        raise InputError("A metric needs a model that returns one tensor, or logits.")
    error, name = _Error(function), getattr(function, "__name__", "")
    try:
        untrained, best = float(error(*sample)), float(error(*_fitted(objective, sample)))
    except FAILURES as failure:
        raise InputError(f"metric(output, targets) must give a number, but: {failure}") from failure
    if (min(untrained, best) < 0 and best < untrained) or best > max(untrained, 1 + 1e-6):
        raise InputError(
            f"The metric is {best:.3g} for outputs that fit their targets, and {untrained:.3g} for "
            "an untrained model's. Give an error that stays above 0, or a score whose best is 1."
        )
    if not abs(best - untrained) > 0:
        raise InputError("The metric is the same for an untrained model as for a perfect one.")
    error = replace(error, is_score=best > untrained)
    name = name if re.fullmatch(r"\w+", name) and name != "loss" else "metric"
    name = f"1-{name}" if error.is_score else name
    if objective.kind == "loss":
        return replace(objective, metric_of_batch=error), Metric(name, False, _second_column)
    formula, value = (partial(_jackknife, objective, error, blocks) for blocks in (_BLOCKS, 1))
    return objective, Metric(name, bool(objective.classes), formula, value)


def _fitted(objective: Objective, sample: Scored) -> Scored:
    """The outputs, moved until the user's loss is low."""
    output, target = sample
    values = logits_of(output).detach()
    if objective.kind in ("mse", "mae", "probability"):
        return target.reshape(values.shape).to(values), target
    if objective.kind == "classes":
        chosen = torch.arange(objective.classes, device=values.device) == target[:, None]
        return (20 * chosen.to(values)).log_softmax(1), target
    if isinstance(target, Tensor) and target.shape == values.shape:
        exact = target.to(values)
        if objective.loss(exact, target) < 1e-3 * objective.loss(values, target):
            return exact, target
    values = values.clone().requires_grad_()
    optimizer = torch.optim.Rprop([values], 0.1, step_sizes=(1e-6, 0.2))
    with torch.enable_grad():
        for _ in range(_DESCENT_STEPS):
            scored = with_logits(output, values)
            [values.grad] = torch.autograd.grad(objective.loss(scored, target), values)
            optimizer.step()
    return values.detach(), target


def _second_column(y: Floats, predictions: Floats, weights: Floats) -> Measurement:
    return OWN_LOSS.formula(y, predictions[:, 1:], weights)


def _jackknife(
    objective: Objective, error: _Error, count: int, y: Floats, predictions: Floats, weights: Floats
) -> Measurement:
    """It holds for metrics such as F1 too, which are no mean over rows."""
    rows, influence = np.flatnonzero(is_counted(weights)), np.zeros(len(y))
    values = predictions[rows]
    if objective.kind == "probability":
        values = values[:, 1:]
    elif objective.classes:
        values = log_probabilities(values)
    blocks = np.array_split(np.arange(len(rows)), min(count, len(rows)))
    with sole_use(), torch.no_grad():
        output, target = objective.scored(torch.from_numpy(values), y[rows])
        output = logits_of(output)
        kept = [np.delete(np.arange(len(rows)), block) for block in blocks if len(blocks) > 1]
        without = np.array([float(error(output[each], target[each])) for each in kept] or [0.0])
        whole = float(error(output, target))
    shares = np.nan_to_num(np.nanmean(without) - without) * (1 - 1 / len(blocks))
    influence[[rows[block[0]] for block in blocks]] = shares
    return Measurement(whole, influence)
