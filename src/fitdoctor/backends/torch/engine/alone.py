"""The plain loop: one module, with a real optimiser."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from fitdoctor.backends.torch.batches import Batch, Loss
from fitdoctor.backends.torch.engine.plan import StepBlock, TrainingPlan, training_loss
from fitdoctor.backends.torch.optimizers import momentum_of
from fitdoctor.backends.torch.penalties import decayed_parameters, proximal_l1
from fitdoctor.backends.torch.schedules import RateTable
from fitdoctor.core.pausing import pause


def optimised(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, dict[str, Any]]:
    """The group of each parameter that the optimiser trains."""
    groups = {id(weight): group for group in optimizer.param_groups for weight in group["params"]}
    trained = [
        (name, id(weight)) for name, weight in model.named_parameters() if weight.requires_grad
    ]
    return {name: groups[key] for name, key in trained if key in groups}


def train_alone(plan: TrainingPlan, optimizer: torch.optim.Optimizer, loss: Loss) -> None:
    """The first group gets the plan's learning rate, and the others keep their ratio to it."""
    model, strengths, options = plan.model, plan.strengths, plan.loop
    groups, names = optimizer.param_groups, optimised(model, optimizer)
    rate_ratios = [group["lr"] / groups[0]["lr"] for group in groups]
    trained = [model.get_parameter(name) for name in names]
    matrices = {k: w.detach() for k, w in decayed_parameters(model).items() if k in names}
    decayed = list(matrices.values())
    anchored = [w for name, w in matrices.items() if name.rpartition(".")[0] in options.anchored]
    anchors = [weight.clone() for weight in anchored]

    def evaluate() -> Any:
        if options.clears_gradients:
            optimizer.zero_grad()
        for part in _parts(batch, options.accumulation):
            output, mixed = part.through(model), share if plan.mixes else None
            value = training_loss(output, part.target, loss, mixed, strengths.smoothing or None)
            (value if options.loss_scale == 1 else value * options.loss_scale).backward()
        if strengths.clip:
            nn.utils.clip_grad_norm_(trained, strengths.clip)
        if strengths.weight_decay and decayed:
            torch._foreach_mul_(decayed, 1 - rate * strengths.weight_decay)
        if anchored:
            torch._foreach_lerp_(anchored, anchors, rate * strengths.anchor_decay)
        return value

    closure = inspect.signature(optimizer.step).parameters.get("closure")
    needs_closure = closure is not None and closure.default is closure.empty
    steps, done = _steps(plan.blocks), 0
    for stop in plan.stops:
        model.train()
        for step in range(done, stop):
            pause()
            batch, rate, share = next(steps)
            rate *= options.rate_factor
            for group, rate_ratio in zip(groups, rate_ratios, strict=True):
                group["lr"] = rate * rate_ratio
            if options.table:
                _follow(options.table, step, groups)
            if needs_closure:
                optimizer.step(evaluate)
            else:  # The optimiser's hooks expect the gradients to be there.
                evaluate()
                optimizer.step()
            if strengths.l1:
                proximal_l1(model, optimizer, strengths.l1)
        done = stop


def _follow(table: RateTable, step: int, groups: list[dict[str, Any]]) -> None:
    for group, rate in zip(groups, table.rates[step].tolist(), strict=False):
        group["lr"] = rate
    if (momentum := float(table.momenta[step])) == momentum_of(groups[0]):
        return
    for group in groups:
        if "betas" in group:
            group["betas"] = momentum, *group["betas"][1:]
        else:
            group["momentum"] = momentum


def _parts(batch: Batch, count: int) -> list[Batch]:
    if count == 1:
        return [batch]
    leaves, shape = tree_flatten(batch)
    parts = zip(*(leaf.chunk(count) for leaf in leaves), strict=True)
    # Copies, since a model may change its input in place.
    return [tree_unflatten([leaf.clone() for leaf in part], shape) for part in parts]


def _steps(blocks: Iterator[StepBlock]) -> Iterator[tuple[Batch, float, Tensor]]:
    for block in blocks:
        batches = _parts(block.batch, len(block.rates))
        yield from zip(batches, block.rates.tolist(), block.shares, strict=True)
