"""Weight decay and penalties for any module.

`decayed_parameters` and `proximal_l1` are printed for users to paste into their own code, so they
use nothing but `torch`, `nn` and each other.
"""

from typing import Any

import torch
from torch import nn


def decayed_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """The trainable matrices and kernels by name, tied ones once. No biases and no gains."""
    layers = (nn.Linear, nn.Bilinear, nn.modules.conv._ConvNd, nn.RNNBase, nn.RNNCellBase)
    decayed = {}
    for path, value in model.named_parameters():
        parent, _, name = path.rpartition(".")
        owner = model.get_submodule(parent)
        kinds = [kind.__name__.rstrip("123dD") for kind in type(owner).__mro__]
        if not value.requires_grad or "bias" in name or any(k.endswith("Norm") for k in kinds):
            continue
        # Outside a known layer, a shape such as (1, 1, d) or (d, 1, 1) is that of a gain.
        is_weight = isinstance(owner, layers) and name.startswith("weight") and name != "weight_g"
        if is_weight or (value.ndim > 1 and 1 < len(value) < value.numel()):
            decayed[path] = value
    return decayed


def decay_groups(model: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    """Parameter groups for any optimiser: matrices and kernels with the decay, the rest without.

    `AdamW` decouples the decay, while `SGD` and `Adam` apply it as an L2 penalty. Like the
    penalties, it spares vectors, names with "bias", layers whose class name ends in "Norm", and
    shapes such as (1, n, d) outside a linear, convolutional or recurrent layer.
    """
    decayed = decayed_parameters(model)
    spared = [value for name, value in model.named_parameters() if name not in decayed]
    return [
        {"params": list(decayed.values()), "weight_decay": weight_decay},
        {"params": spared, "weight_decay": 0.0},
    ]


def l1_penalty(model: nn.Module, strength: float) -> torch.Tensor:
    """λ‖w‖₁, to add to the loss. It makes weights small; only `proximal_l1` makes them zero."""
    return strength * _total_power(model, 1)


def l2_penalty(model: nn.Module, strength: float) -> torch.Tensor:
    """λ‖w‖²/2, to add to the loss. Its gradient is λw."""
    return strength / 2 * _total_power(model, 2)


def _total_power(model: nn.Module, power: int) -> torch.Tensor:
    total = torch.zeros(())
    for weight in decayed_parameters(model).values():
        # In at least 32 bits: a large layer's sum overflows 16.
        sizes = weight.abs().to(torch.promote_types(weight.real.dtype, torch.float32))
        total = total + sizes.pow(power).sum()
    return total


def proximal_l1(model: nn.Module, optimizer: torch.optim.Optimizer, strength: float) -> None:
    """Call after `optimizer.step()`. A weight rests at exactly 0 while |gradient| <= strength."""
    decayed = {id(weight) for weight in decayed_parameters(model).values()}
    embeddings = (x for x in model.modules() if isinstance(x, nn.Embedding | nn.EmbeddingBag))
    tables = {id(layer.weight) for layer in embeddings}
    for group in optimizer.param_groups:
        for weight in group["params"]:
            state = optimizer.state.get(weight, {})
            if id(weight) not in decayed or ("eps" in group and not state.get("step")):
                continue  # spared, or not yet stepped
            # The pull toward zero is scaled as the optimiser scales a steady gradient.
            pull = strength * group["lr"] / (1 - group.get("momentum", 0))
            square = None
            if "exp_avg_sq" in state:  # Adam and its kin
                square = state.get("max_exp_avg_sq", state["exp_avg_sq"])
                square = square / (1 - group["betas"][1] ** float(state["step"]))
                pull = pull / (square.sqrt() + group["eps"])
            elif "exp_inf" in state:  # Adamax
                pull, square = pull / state["exp_inf"], state["exp_inf"] > group["eps"]
            elif "sum" in state or "centered" in group:  # Adagrad, RMSprop
                square = state.get("sum", state.get("square_avg")) - state.get("grad_avg", 0) ** 2
                pull = pull / (square.sqrt() + group["eps"])
            elif "dampening" in group:  # SGD
                pull = pull * (1 - group["dampening"] * bool(group["momentum"]))
            else:
                raise ValueError("proximal_l1 needs SGD, Adam or its kin, RMSprop or Adagrad.")
            if square is not None:  # Before a weight's first gradient, its scale is unknown.
                pull = pull.where(square != 0, 0)
            if id(weight) in tables and weight.grad is not None:  # only the batch's rows
                pull = pull * weight.grad.to_dense().any(dim=1, keepdim=True).to(weight)
            with torch.no_grad():
                weight -= weight.clamp(-pull, pull)
