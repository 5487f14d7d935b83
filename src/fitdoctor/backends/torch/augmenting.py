"""Finds the input that can be augmented, and augments blocks of batches."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fitdoctor.backends.torch import plain
from fitdoctor.backends.torch.batches import Batch
from fitdoctor.backends.torch.settings import ModuleSettings

_SMALLEST_SIDE = 8
_NEIGHBOURS_ALIKE = 0.3  # the correlation of a pixel with the one below it


@dataclass(frozen=True)
class NumericInput:
    """The first input that is made of real numbers."""

    place: int  # among the tensors of a batch
    image: tuple[int, ...] | None  # (channels, height, width), if it is one
    std: float  # of a typical feature
    is_alone: bool  # the only input, so that blending it blends whole rows


def find_numeric_input(batch: Batch, rows: int) -> NumericInput | None:
    inputs = batch.input_tensors
    for place, values in enumerate(inputs):
        if values.is_floating_point() and values.ndim > 1 and len(values) == rows:
            stds = values.float().std(0)
            std = float(stds[stds > 0].median()) if stds.any() else 0.0
            return NumericInput(place, _image_shape(values), std, len(inputs) == 1)
    return None


def _image_shape(values: Tensor) -> tuple[int, ...] | None:
    shape = tuple(values.shape[1:])
    if len(shape) == 3:
        return shape if min(shape[1:]) >= _SMALLEST_SIDE else None
    # A flattened picture gives itself away: each pixel is like the one below it.
    for channels in (1, 3):
        side = math.isqrt(math.prod(shape) // channels)
        is_square = shape == (channels * side**2,) or (channels == 1 and shape == (side, side))
        if is_square and side >= _SMALLEST_SIDE:
            pixels = (values - values.mean(0)).float().reshape(len(values), channels, side, side)
            below = (pixels[:, :, 1:] * pixels[:, :, :-1]).mean() / pixels.square().mean()
            beside = (pixels[..., 1:] * pixels[..., :-1]).mean() / pixels.square().mean()
            if min(below, beside) > _NEIGHBOURS_ALIKE:
                return channels, side, side
    return None


def augmented(
    batch: Batch, steps: int, settings: ModuleSettings, features: NumericInput | None
) -> tuple[Batch, Tensor]:
    """The batches of so many steps, and each one's mixup share."""
    shares = torch.zeros(steps, dtype=torch.float64)
    if features is None:
        return batch, shares
    values = original = batch.input_tensors[features.place]
    if features.image and (settings.shift or settings.flip or settings.erase):
        images = values if values.ndim == 4 else values.reshape(-1, *features.image)
        images = plain.shift(images, settings.shift) if settings.shift else images
        images = plain.flip(images) if settings.flip else images
        images = plain.erase(images, settings.erase) if settings.erase else images
        values = images.reshape(values.shape).contiguous()
    if settings.noise:
        values = values + settings.noise * torch.randn_like(values)
    if settings.mixup:
        shares = torch.from_numpy(np.random.beta(settings.mixup, settings.mixup, steps))  # noqa: NPY002
        by_step = values.reshape(steps, len(values) // steps, -1)
        values = by_step.lerp(by_step.roll(1, 1), shares.to(values)[:, None, None]).view_as(values)

    def swapped(leaf: Any) -> Any:
        return values if leaf is original else leaf

    inputs, keywords = tree_map_only(Tensor, swapped, (batch.inputs, batch.keywords))
    return batch._replace(inputs=inputs, keywords=keywords), shares
