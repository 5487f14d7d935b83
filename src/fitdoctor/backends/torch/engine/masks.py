"""Dropout under `vmap`, with a rate and masks of its own for each candidate.

A mask is a stretch of one fixed table of random numbers, from a place that the candidate's seed and
step choose. So it does not depend on the other candidates, and costs a copy and a comparison.
"""

import math
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

# Both are prime, so that no layer's width lines up with them.
_LINES, _LINE = 4099, 61
_JUMP = 1531  # lines between one call's masks and the next one's


@cache
def _table(device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.rand(_LINES, _LINE, generator=generator, dtype=torch.float32).to(device)


class Masks:
    """Takes over a model's dropout at `sites`: its dropout layers, or other layers' inputs."""

    def __init__(self, model: nn.Module, sites: list[str], device: torch.device) -> None:
        self._table = _table(device)
        for index, site in enumerate(sites):
            layer = model.get_submodule(site)
            if isinstance(layer, nn.Dropout):
                layer.forward = partial(self._drop, index, layer)  # type: ignore[method-assign]
            else:
                layer.register_forward_pre_hook(partial(self._drop_input, index))

    def prepare(self, rates: Tensor, gains: Tensor, offset: Tensor) -> None:
        """For one forward pass. Each site has a rate, and a gain of 1 / (1 - rate)."""
        self._rates, self._gains, self._offset = rates, gains, offset
        self._calls = [0] * len(rates)

    def _drop(self, site: int, layer: nn.Module, input: Tensor) -> Tensor:
        if not layer.training:
            return input
        self._calls[site] += 1
        jump = _JUMP * (self._calls[site] * 97 + site)
        lines = torch.arange(jump, jump + math.ceil(input.numel() / _LINE), device=input.device)
        drawn = nn.functional.embedding((lines + self._offset) % _LINES, self._table).flatten()
        # Stays in floats, which is several times faster than a mask of booleans.
        kept = drawn[: input.numel()].sub_(self._rates[site]).ceil_().to(input.dtype)
        return input * kept.mul_(self._gains[site]).view(input.shape)

    def _drop_input(self, site: int, layer: nn.Module, inputs: Any) -> Any:
        return self._drop(site, layer, inputs[0]), *inputs[1:]
