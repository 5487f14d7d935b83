"""Repeats the first steps on a copy of the first weights, with one thing changed."""

import copy
import math
import statistics
from collections.abc import Callable
from time import thread_time

import torch
from torch.optim import Optimizer

from fitdoctor.backends.torch.optimizers import arguments_for, held_by, holds, options_of
from fitdoctor.backends.torch.randomness import seed_everything
from fitdoctor.checks.training import Variation
from fitdoctor.torch.observing.baselines import constant_loss
from fitdoctor.torch.observing.fit import ENOUGH_STEPS, FitRecord
from fitdoctor.torch.observing.replica import Replica
from fitdoctor.torch.observing.rows import moved
from fitdoctor.torch.observing.seen_data import SeenData
from fitdoctor.torch.observing.step import Step

_MOST_SECONDS = 0.8  # of one trial
_FEWEST_STEPS = 8


def can_repeat(fit: FitRecord) -> bool:
    has_closure = any(isinstance(each, torch.optim.LBFGS) for each in fit.optimizers)
    is_recorded = len(fit.samples) >= _FEWEST_STEPS and bool(fit.rates.readings or fit.rate_by_hand)
    is_recorded &= all(holds(optimizer, fit.weights) for optimizer in fit.optimizers)
    return bool(fit.initial and fit.is_initial_kept and is_recorded and not has_closure)


def largest_update(fit: FitRecord) -> float | None:
    """Over the size of the weights: the median over the layers, at the step where it is largest."""
    medians = []
    for sample in fit.recorder.samples:
        sizes = [(sample.updates[name], sample.weights[name]) for name in sample.matrices]
        if shares := [update / weights for update, weights in sizes if update and weights]:
            medians.append(statistics.median(shares))
    is_known = medians and all(map(math.isfinite, medians))
    return max(medians) if is_known else None


def trial(data: SeenData, change: Variation, constant: float | None, seconds: float) -> list[float]:
    """Each step's loss, as a share of that of a constant guess."""
    fit, scale = data.fit, data.target_scale() if change.scales_targets else None
    if scale and fit.scorer and data.targets is not None:
        standard = moved(data.targets, scale.scale)
        constant = constant_loss(fit.scorer, standard, standard)
    if not constant or seconds <= 0:
        return []

    def prepare(step: Step) -> Step:
        inputs = fit.input_in(step.arguments) if change.scales_inputs else None
        if inputs is not None and data.input_scale:
            step = step.replacing(inputs, moved(inputs, data.input_scale))
        if scale and step.target is not None:
            step = step.replacing(step.target, moved(step.target, scale.scale))
        return step

    return [loss / constant for loss in _losses(fit, change, prepare, seconds)]


def _losses(
    fit: FitRecord, change: Variation, prepare: Callable[[Step], Step], seconds: float
) -> list[float]:
    """Each step's loss, up to the first that is not finite. Empty if there was too little time."""
    assert fit.initial
    replica, end = fit.initial.clone(), thread_time() + min(seconds, _MOST_SECONDS)
    optimizers = [_copy_for(replica, optimizer) for optimizer in fit.optimizers]
    optimizers = optimizers or [torch.optim.SGD(replica.whole.parameters())]
    if change.unfreezes:
        held = held_by(*optimizers)
        others = [weight for weight in replica.whole.parameters() if id(weight) not in held]
        replica.whole.requires_grad_(True)
        if others:
            optimizers[0].add_param_group({"params": others})
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    highest = max(group["lr"] for group in groups)
    shares = [group["lr"] / highest if highest else 1 for group in groups]
    weights = [weight for weight in replica.whole.parameters() if weight.requires_grad]
    per_update = fit.passes_per_update
    first_rate = fit.rate_by_hand or fit.rates.totals[0]
    losses: list[float] = []
    seed_everything(0)
    for step in fit.samples[: ENOUGH_STEPS * per_update]:
        with torch.enable_grad():
            try:
                result = replica.run(prepare(step))
            except FloatingPointError:
                return [*losses, math.inf]
            losses.append(result.value)
            if not math.isfinite(result.value):
                return losses
            result.loss.backward(inputs=weights)
        if len(losses) % per_update == 0:
            for group, share in zip(groups, shares, strict=True):
                group["lr"] = change.rate * share * (first_rate if step.rate is None else step.rate)
            for optimizer in optimizers:
                optimizer.step()
            replica.whole.zero_grad()
        if thread_time() > end:
            break
    return losses if len(losses) >= _FEWEST_STEPS else []


def _copy_for(replica: Replica, optimizer: Optimizer) -> Optimizer:
    """Of the same kind and with the same options, but new, and for the copy's weights."""
    groups = []
    for group in optimizer.param_groups:
        options = {key: copy.copy(value) for key, value in options_of(group).items()}
        if weights := [replica.copies[id(w)] for w in group["params"] if id(w) in replica.copies]:
            groups.append(options | {"params": weights})
    kind = type(optimizer)
    return kind(groups, **arguments_for(kind, optimizer.defaults))
