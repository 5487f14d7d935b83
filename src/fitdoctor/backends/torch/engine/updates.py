"""Adam and SGD on the stacked weights of many candidates, each with settings of its own.

Axes: (candidates, parameters). A setting is a column, (candidates, 1).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fitdoctor.backends.torch.engine.plan import Strengths, TrainingPlan, UpdateRule

_OPTIONS_NOT_STACKED = ("amsgrad", "nesterov", "maximize", "dampening")


def rule_of(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> UpdateRule | None:
    """None for an optimiser that only it can run."""
    kind, decay = type(optimizer), float(group.get("weight_decay", 0))
    is_hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    if is_hooked or "step" in vars(optimizer) or any(map(group.get, _OPTIONS_NOT_STACKED)):
        return None
    rate_ratio = float(group["lr"] / optimizer.param_groups[0]["lr"])
    if kind is torch.optim.SGD:
        return UpdateRule(False, rate_ratio, float(group["momentum"]), l2=decay)
    if kind not in (torch.optim.Adam, torch.optim.AdamW):
        return None
    rule = UpdateRule(
        True, rate_ratio, float(group["betas"][0]), float(group["betas"][1]), group["eps"]
    )
    is_decoupled = kind is torch.optim.AdamW or group.get("decoupled_weight_decay")
    return rule._replace(decay=decay) if is_decoupled else rule._replace(l2=decay)


def _as_columns(settings: Sequence[Any]) -> Any:
    """The same fields, each with all the candidates' values."""
    return settings[0]._make(torch.tensor(settings, dtype=torch.float64).T[..., None])


class Segment:
    """The parameters that share a rule, in one flat tensor that the modules' weights view."""

    def __init__(self, plans: Sequence[TrainingPlan], names: list[str], regularised: bool) -> None:
        each = [[plan.model.get_parameter(name) for name in names] for plan in plans]
        self.weights = torch.stack([torch.cat([w.detach().flatten() for w in row]) for row in each])
        self.gradients, self._mean, self._square = (
            torch.zeros_like(self.weights) for _ in range(3)
        )

        def shaped(flat: Tensor) -> list[Tensor]:
            parts = flat.split([weight.numel() for weight in each[0]], dim=1)
            return [part.view(len(flat), *w.shape) for part, w in zip(parts, each[0], strict=True)]

        self.parts = dict(zip(names, shaped(self.weights), strict=True))
        self.gradient_parts = shaped(self.gradients)
        for index, row in enumerate(each):
            for weight, part in zip(row, self.parts.values(), strict=True):
                weight.data = part[index]

        strengths = [plan.strengths if regularised else Strengths() for plan in plans]
        rules = [plan.rules[names[0]] for plan in plans]
        self._rule, self._strength = _as_columns(rules), _as_columns(strengths)
        self._is_adam, self._row_size = rules[0].adam, rules[0].row_size
        self._spares_unseen = rules[0].spares_unseen
        momentum = 1 - self._rule.momentum if self._is_adam else self._rule.momentum
        self._momentum = momentum.to(self.weights)
        self._square_rate = (1 - self._rule.beta2).to(self.weights)
        self._l2 = self._rule.l2.to(self.weights) if self._rule.l2.any() else None
        self._decays = bool(self._rule.decay.any() or self._strength.weight_decay.any())
        self._has_l1 = bool(self._strength.l1.any())
        self._has_input_l1 = bool(self._strength.input_l1.any())

    def coefficients(self, rates: Tensor, done: int) -> Tensor:
        """(steps, 5, candidates, 1) for `step`, from (steps, candidates) learning rates."""
        rule, strength, rates = self._rule, self._strength, rates[..., None]
        counts = torch.arange(done + 1, done + len(rates) + 1, dtype=torch.float64)[:, None, None]
        lr = rates * rule.rate_ratio
        kept = (1 - lr * rule.decay) * (1 - rates * strength.weight_decay)
        if self._is_adam:
            # The bias corrections, moved out of the passes over all weights.
            root = (1 - rule.beta2**counts).sqrt()
            stride, steady, pull = lr * root / (1 - rule.momentum**counts), lr, lr * root
        else:
            root, stride = torch.ones_like(lr), lr
            steady = pull = lr / (1 - rule.momentum)
        columns = kept, -stride, rule.eps * root, pull * strength.l1, steady * strength.input_l1
        return torch.stack(columns, dim=1).to(self.weights)

    def step(self, coefficients: Tensor) -> None:
        """Uses up the gradients."""
        kept, stride, eps, pull, input_pull = coefficients
        weights, gradients = self.weights, self.gradients
        if self._has_l1 and self._row_size:
            in_batch = gradients.unflatten(1, (-1, self._row_size)).any(dim=2)
            pull = pull * in_batch.repeat_interleave(self._row_size, dim=1)
        if self._decays:
            weights.mul_(kept)
        if self._l2 is not None:
            gradients.addcmul_(weights, self._l2)
        if self._is_adam:
            self._mean.lerp_(gradients, self._momentum)
            self._square.lerp_(gradients.square_(), self._square_rate)
            # On a CPU, `sqrt` itself goes through a library that is several times slower.
            root = torch.rsqrt(self._square, out=gradients).reciprocal_().add_(eps)
            if self._has_l1:
                pull = (pull * self._square.sign() if self._spares_unseen else pull) / root
            weights.addcmul_(torch.div(self._mean, root, out=root), stride)
        else:
            weights.addcmul_(self._mean.mul_(self._momentum).add_(gradients), stride)
        if self._has_l1:
            weights.sub_(weights.clamp(-pull, pull))
        if self._has_input_l1:
            first = next(iter(self.parts.values()))  # (candidates, units, inputs)
            lengths = first.square().mean(dim=1, keepdim=True).sqrt().clamp(min=1e-30)
            first.mul_((1 - input_pull[..., None] / lengths).relu())
