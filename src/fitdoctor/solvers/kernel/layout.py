"""The values that the kernel is handed, and where things lie in their flat buffers."""

import math
from itertools import pairwise
from typing import NamedTuple, get_args

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.core.recipe import Activation
from fitdoctor.solvers.compiling import helper
from fitdoctor.solvers.kernel.lanes import LANES
from fitdoctor.solvers.kernel.matrices import view

ACTIVATIONS = get_args(Activation)

# Rows of `Features.table`.
POSITION, SHIFT, SCALE, LOW, HIGH, SOFTNESS, IS_LEVEL, FILL = range(8)


class Features(NamedTuple):
    """How a raw row becomes the network's inputs. `backends.mlp.encoding` explains the formula."""

    slots: Ints  # (used,) the raw slots that are read
    stds: Floats  # (1, padded used + 16) the unit of input noise for each
    table: Floats  # (8, padded features), ordered by POSITION, an index into `slots`


class Shape(NamedTuple):
    widths: Ints  # (layers + 1,) inputs first, outputs last
    parameter_starts: Ints  # (layers + 1,)
    unit_starts: Ints  # (layers + 2,) running total of the padded widths
    activation: int  # index into ACTIVATIONS
    layer_norm: bool
    dropout_scales: Floats  # (layers + 1,) on the dropout rate, for each level's units


class Scratch(NamedTuple):
    """Room for one batch. The first four buffers each hold a matrix per width."""

    values: Floats
    derivatives: Floats  # of each unit's activation, dropout included
    deltas: Floats  # of the loss by each unit's input
    normalised: Floats
    inverse_stds: Floats  # (layers + 1, batch) of layer normalisation
    raw: Floats  # (batch, as Features.stds)
    targets: Floats  # (batch, padded outputs)
    row_weights: Floats  # (batch,)
    transposed: Floats  # any one layer's weights, as far as they are transposed


class OptimizerState(NamedTuple):
    """Each buffer holds a (padded inputs + 1, padded outputs) matrix per layer, bias last."""

    parameters: Floats
    gradients: Floats
    first_moments: Floats
    second_moments: Floats


class KernelRows(NamedTuple):
    x: Floats  # (rows, slots) raw
    y: Floats  # (rows,) standardised value, or class index
    weights: Floats  # (rows,)
    classify: bool  # with one output, that is the logit of the second class
    soft_targets: Floats = np.zeros((0, 0), np.float32)  # (rows, outputs), in place of `y`


class KernelSettings(NamedTuple):
    """The recipe's fields of the same names, and what a user's optimiser does to biases."""

    batch_size: int
    seed: int
    adam: bool
    momentum: float
    beta2: float
    weight_decay: float
    l2: float
    l1: float
    input_l1: float
    clip: float
    dropout: float
    noise: float
    mixup: float
    swap: float
    bias_decay: float
    bias_l2: float


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


def zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    room = np.zeros(size + LANES, np.float32)
    skip = -room.ctypes.data // 4 % LANES
    return room[skip : skip + size].reshape(shape)


def make_shape(widths: list[int], activation: Activation, layer_norm: bool) -> Shape:
    rooms = [padded(width) for width in widths]
    sizes = [(inputs + 1) * outputs for inputs, outputs in pairwise(rooms)]
    return Shape(
        np.array(widths),
        np.cumsum([0, *sizes]),
        np.cumsum([0, *rooms]),
        ACTIVATIONS.index(activation),
        layer_norm,
        np.ones(len(widths)),
    )


def make_scratch(shape: Shape, features: Features, batch: int) -> Scratch:
    size = batch * int(shape.unit_starts[-1])
    # No gradient goes back through the first layer, so at most one vector of it is transposed.
    transposed = np.diff(shape.parameter_starts)[1:].max(initial=LANES * shape.unit_starts[1])
    return Scratch(
        values=zeros(size),
        derivatives=zeros(size),
        deltas=zeros(size),
        normalised=zeros(size * shape.layer_norm),
        inverse_stds=zeros(len(shape.widths), batch),
        raw=zeros(batch, features.stds.shape[1]),
        targets=zeros(batch, padded(int(shape.widths[-1]))),
        row_weights=zeros(batch),
        transposed=zeros(transposed),
    )


def layers_in(buffer: Floats, shape: Shape) -> list[tuple[Floats, Floats]]:
    """Views of each layer's weights (inputs, outputs) and bias (outputs,), without padding."""
    layers = []
    for (start, end), (inputs, outputs) in zip(
        pairwise(shape.parameter_starts), pairwise(shape.widths), strict=True
    ):
        matrix = buffer[start:end].reshape(-1, padded(outputs))
        layers.append((matrix[:inputs, :outputs], matrix[-1, :outputs]))
    return layers


_returning_a_view = helper(forceinline=True, _nrt=True)  # Numba returns no array without it.


@_returning_a_view
def layer_of(buffer: Floats, shape: Shape, layer: int) -> Floats:
    starts = shape.unit_starts
    inputs, outputs = starts[layer + 1] - starts[layer], starts[layer + 2] - starts[layer + 1]
    return view(buffer, shape.parameter_starts[layer], inputs + 1, outputs)


@_returning_a_view
def units_of(buffer: Floats, shape: Shape, level: int, count: int) -> Floats:
    """The (count, padded width) matrix for level 0, the inputs, up to the outputs."""
    start = shape.unit_starts[level]
    return view(buffer, start * count, count, shape.unit_starts[level + 1] - start)
