"""A user's tensors as a table of numbers, for the reference models."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fitdoctor.backends.torch.user_model import UserModel
from fitdoctor.core.dataset import Dataset

_MOST_COLUMNS, _MOST_CELLS = 5000, 60_000_000
_SUMMARY_COLUMNS = 256
_MOST_CODES = 32  # whole numbers in a row; more are taken for a text's tokens
_MOST_LEVELS, _MOST_CATEGORIES = 1000, 8


def as_numbers(user: UserModel, model: nn.Module, data: Dataset) -> tuple[Dataset, bool] | None:
    """`data` with the model's inputs as its columns, and whether those are only a summary."""
    sets = user.row_sets
    most = min(_MOST_COLUMNS, _MOST_CELLS // len(data))
    is_ragged, chunks, is_whole = any(each.collates for each in sets), [], True
    for rows, given in (chunk for each in sets for chunk in each.chunks()):
        inputs = [x.cpu() for x in user.batch(given, model).input_tensors if x.shape[:1] == (rows,)]
        parts = [x.reshape(rows, -1) if _fits(x, most, is_ragged) else _summary(x) for x in inputs]
        if not parts or any(x.is_complex() for x in parts):
            return None
        is_whole &= all(_fits(x, most, is_ragged) and not _is_sequence(x) for x in inputs)
        chunks.append(torch.cat([part.float() for part in parts], dim=1).numpy())
        if chunks[-1].shape[1] != chunks[0].shape[1] or chunks[0].shape[1] > 2 * most:
            return None
    x = np.concatenate(chunks)
    are_codes = np.concatenate([[not part.is_floating_point()] * part.shape[1] for part in parts])
    are_codes &= (x.min(axis=0) >= 0) & (x.max(axis=0) < _MOST_LEVELS)
    levels = np.where(are_codes, x.max(axis=0) + 1, 0).astype(np.intp)
    names = tuple(f"input {slot}" for slot in range(x.shape[1]))
    return replace(data, x=x, levels=levels, columns=names), not is_whole


def _fits(values: Tensor, most: int, is_ragged: bool) -> bool:
    if values.ndim == 1:
        return True
    limit = most if values.is_floating_point() else _MOST_CODES
    return not is_ragged and values[0].numel() <= limit


def _is_sequence(values: Tensor) -> bool:
    """Of tokens. As separate categories, they lose that one token is the same at every place."""
    return not values.is_floating_point() and values[0].numel() > _MOST_CATEGORIES


def _summary(values: Tensor) -> Tensor:
    """Counts of tokens, or means over patches or stretches."""
    if not values.is_floating_point() and values.dtype != torch.uint8:
        tokens = values.flatten(1).long() % _SUMMARY_COLUMNS
        counts = torch.zeros(len(values), _SUMMARY_COLUMNS)
        return counts.scatter_add_(1, tokens, torch.ones(tokens.shape))
    if values.ndim == 4:
        side = max(1, math.isqrt(_SUMMARY_COLUMNS // values.shape[1]))
        return functional.adaptive_avg_pool2d(values.float(), side).flatten(1)
    steps = values.float().reshape(len(values), values.shape[1], -1).transpose(1, 2)
    stretches = max(1, _SUMMARY_COLUMNS // steps.shape[1])
    return functional.adaptive_avg_pool1d(steps, stretches).flatten(1)
