"""Tells weights that are as they were drawn from weights that were trained or loaded."""

import math
from collections.abc import Iterable

from torch import Tensor, nn

from fitdoctor.torch.layers import Layer

_FEWEST_VALUES = 16
_SURE = 4  # standard errors
_USUAL_STD = 0.02  # of transformers


def look_untrained(layers: Iterable[Layer], is_std_enough: bool = False) -> bool:
    """Only if all do, and one shows it sharply. Light training leaves a normal std as it is,
    but pushes some weights past the bound of a uniform one, and moves a bias from zero."""
    layers, is_shown = list(layers), False
    # Any step moves a bias from zero, so such a layer shows the scale that the others began at.
    own = [
        float(w.detach().float().square().mean())
        for x in layers
        if _has_zero_bias(x)
        for w in x.weights
        if w.ndim > 1
    ]
    for layer in layers:
        for weight in layer.weights:
            if weight.ndim < 2 or weight.numel() < _FEWEST_VALUES:
                continue
            values = weight.detach().float()
            if _is_uniform(values, layer.module):
                is_shown = True
            elif _is_normal(values, own):
                is_shown |= is_std_enough or _has_zero_bias(layer)
            else:
                return False
    return is_shown


def _has_zero_bias(layer: Layer) -> bool:
    biases = [weight for weight in layer.weights if weight.ndim == 1]
    return bool(biases) and not any(map(Tensor.any, biases))


def _is_uniform(weight: Tensor, module: nn.Module) -> bool:
    fan_in, fan_out = nn.init._calculate_fan_in_and_fan_out(weight)
    squares = [1 / fan_in, 3 / fan_in, 6 / fan_in, 6 / (fan_in + fan_out)]
    if isinstance(module, nn.RNNBase | nn.RNNCellBase):
        squares.append(1 / module.hidden_size)
    largest, rms = float(weight.abs().max()), float(weight.square().mean().sqrt())
    count = weight.numel()
    return any(
        1 - 12 / count - 1e-6 < largest / bound < 1 + 1e-6
        and abs(rms * math.sqrt(3) / bound - 1) < _SURE * math.sqrt(0.2 / count)
        for bound in map(math.sqrt, squares)
    )


def _is_normal(weight: Tensor, others: list[float]) -> bool:
    fan_in, fan_out = nn.init._calculate_fan_in_and_fan_out(weight)
    variances = 1, _USUAL_STD**2, 1 / fan_in, 2 / fan_in, 2 / fan_out, 2 / (fan_in + fan_out)
    values = weight[weight != 0]  # an embedding's padding row is zero
    if not (count := len(values)):
        return False
    variance, slack = float(values.square().mean()), _SURE * math.sqrt(2 / count)
    return any(abs(variance / usual - 1) < slack for usual in (*variances, *others) if usual)
