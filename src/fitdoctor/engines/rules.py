"""The rules of training that do not depend on the engine: first weights, rates, readings."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.recipe import Recipe
from fitdoctor.engines.network import Layer

WARM_UP_SHARE = 0.05
READINGS = 24

# What keeps a signal's variance steady from layer to layer.
_GAINS = {"relu": 2**0.5, "silu": 1.6, "gelu": 1.5, "tanh": 1.0, "sigmoid": 4.0}


def initial_layers(recipe: Recipe, inputs: int, outputs: int, seed: int) -> list[Layer]:
    rng = np.random.default_rng(seed)
    layers: list[Layer] = []
    for fan_in, fan_out in pairwise([inputs, *recipe.hidden, outputs]):
        drawn = (2 * rng.random((fan_in + 1, fan_out), np.float32) - 1) / math.sqrt(fan_in)
        weights, bias = drawn[:-1] * recipe.init_scale, drawn[-1]
        if recipe.init == "matched":
            between_hidden = 0 < len(layers) < len(recipe.hidden)
            weights *= math.sqrt(3) * (_GAINS[recipe.activation] if between_hidden else 1)
            # A sigmoid's outputs centre on 1/2, which this bias cancels.
            after_sigmoid = recipe.activation == "sigmoid" and len(layers) > 0
            bias = weights.sum(axis=0) * (-0.5 * after_sigmoid)
        layers.append((weights, bias))
    return layers


def learning_rates(recipe: Any, first: int, end: int, steps: int) -> Floats:
    """The rates of steps `first` to `end`, out of `steps` in all."""
    if recipe.schedule == "constant":
        return np.full(end - first, recipe.learning_rate)
    progress = (np.arange(first, end) + 0.5) / steps
    rise = np.minimum(progress / WARM_UP_SHARE, 1)
    return recipe.learning_rate * rise * (1 + np.cos(np.pi * progress)) / 2


def reading_epochs(epochs: int, readings: int) -> Ints:
    """When to record curves: from epoch 0 to the last, most often early, when most changes."""
    if not readings:
        return np.array([epochs])
    if epochs <= readings:
        return np.arange(epochs + 1)
    return np.unique(np.rint(np.linspace(0, 1, readings + 1) ** 2 * epochs).astype(np.intp))
