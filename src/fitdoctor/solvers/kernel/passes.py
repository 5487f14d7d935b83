"""The forward and backward passes over one batch."""

from typing import Any

import numpy as np

from fitdoctor.core.arrays import Floats
from fitdoctor.solvers.kernel.lanes import (
    LANES,
    exp,
    fma,
    if_equal,
    if_less,
    inlined,
    lane_numbers_from,
    load,
    part,
    sigmoid,
    splat,
    store,
    total,
    uniform,
)
from fitdoctor.solvers.kernel.layout import (
    ACTIVATIONS,
    OptimizerState,
    Scratch,
    Shape,
    layer_of,
    units_of,
)
from fitdoctor.solvers.kernel.matrices import multiply, transpose, view
from fitdoctor.solvers.kernel.randomness import draw

_RELU, _SILU, _GELU, _TANH = map(ACTIVATIONS.index, ("relu", "silu", "gelu", "tanh"))
_NORM_EPSILON = 1e-5
_FEW_OUTPUTS = 2  # Most of a vector would be padding, so vectors run along the inputs.
_GELU_LINEAR, _GELU_CUBIC = 1.5957691216057308, 0.0713548162726009


@inlined
def _activation(kind: int, z: Any) -> tuple[Any, Any]:
    """The value and the derivative."""
    if kind == _RELU:
        return if_less(z, 0.0, 0.0, z), if_less(0.0, z, 1.0, 0.0)
    if kind == _SILU:
        gate = sigmoid(z)
        value = z * gate
        return value, fma(value, 1.0 - gate, gate)
    if kind == _GELU:
        gate = sigmoid(z * fma(z * z, _GELU_CUBIC, _GELU_LINEAR))
        value = z * gate
        return value, fma(value * (1.0 - gate), fma(z * z, 3 * _GELU_CUBIC, _GELU_LINEAR), gate)
    if kind == _TANH:
        value = fma(sigmoid(z + z), 2.0, -1.0)
        return value, 1.0 - value * value
    value = sigmoid(z)
    return value, value * (1.0 - value)


@inlined
def _unpadded(vector: Any, column: int, width: int) -> Any:
    return if_less(lane_numbers_from(column), width, vector, 0.0)


@part
def _activate(
    values: Floats, derivatives: Floats, bias: Floats, kind: int, dropout: float, key: np.uint64
) -> None:
    """Bias, activation and inverted dropout in one pass."""
    width = values.shape[1]
    boost = 1 / (1 - dropout)
    for row in range(values.shape[0]):
        for column in range(0, width, LANES):
            value, derivative = _activation(kind, load(values, row, column) + load(bias, 0, column))
            if dropout > 0:
                mask = if_less(uniform(key, row * width + column), dropout, 0.0, boost)
                value, derivative = value * mask, derivative * mask
            store(values, row, column, value)
            store(derivatives, row, column, derivative)


@part
def _normalise(
    values: Floats, normalised: Floats, inverse_stds: Floats, bias: Floats, width: int
) -> None:
    """Layer normalisation without gains. It leaves `values` short of the bias, as it found them."""
    for row in range(values.shape[0]):
        sums, squares = splat(0.0), splat(0.0)
        for column in range(0, width, LANES):
            sums = sums + load(values, row, column) + load(bias, 0, column)
        mean = total(sums) / width
        for column in range(0, width, LANES):
            centred = load(values, row, column) + load(bias, 0, column) - mean
            centred = _unpadded(centred, column, width)
            squares = fma(centred, centred, squares)
            store(normalised, row, column, centred)
        inverse_stds[row] = 1 / np.sqrt(total(squares) / width + _NORM_EPSILON)
        for column in range(0, width, LANES):
            value = load(normalised, row, column) * inverse_stds[row]
            store(normalised, row, column, value)
            store(values, row, column, value - load(bias, 0, column))


@part
def _back_through_norm(
    deltas: Floats, normalised: Floats, inverse_stds: Floats, width: int
) -> None:
    for row in range(deltas.shape[0]):
        sums, products = splat(0.0), splat(0.0)
        for column in range(0, width, LANES):
            sums = sums + load(deltas, row, column)
            products = fma(load(deltas, row, column), load(normalised, row, column), products)
        mean, overlap = total(sums) / width, total(products) / width
        for column in range(0, width, LANES):
            delta = load(deltas, row, column) - fma(load(normalised, row, column), overlap, mean)
            store(deltas, row, column, _unpadded(delta * inverse_stds[row], column, width))


@part
def _dot_products(outputs: Floats, inputs: Floats, columns: Floats, width: int) -> None:
    """`outputs = inputs @ columns[:width].T`, and zero in the padding."""
    for row in range(len(inputs)):
        products = splat(0.0)
        for output in range(width):
            sums = splat(0.0)
            for column in range(0, inputs.shape[1], LANES):
                sums = fma(load(inputs, row, column), load(columns, output, column), sums)
            products = if_equal(lane_numbers_from(0), output, total(sums), products)
        store(outputs, row, 0, products)


@part
def forward(
    parameters: Floats, shape: Shape, scratch: Scratch, count: int, dropout: float, key: np.uint64
) -> None:
    """Fill the levels of `scratch.values` from the inputs at level 0."""
    last = len(shape.widths) - 1
    values = units_of(scratch.values, shape, 0, count)
    for level in range(1, last + 1):
        weights = layer_of(parameters, shape, level - 1)
        bias = weights[-1:]
        inputs, values = values, units_of(scratch.values, shape, level, count)
        if level == last and shape.widths[level] <= _FEW_OUTPUTS:
            columns = view(scratch.transposed, 0, LANES, inputs.shape[1])
            transpose(columns, weights)
            _dot_products(values, inputs, columns, shape.widths[level])
        else:
            multiply(values, inputs, weights, count, shape.widths[level - 1])
        if level == last:
            for row in range(count):
                for column in range(0, values.shape[1], LANES):
                    store(values, row, column, load(values, row, column) + load(bias, 0, column))
            break
        if shape.layer_norm:
            normalised = units_of(scratch.normalised, shape, level, count)
            _normalise(values, normalised, scratch.inverse_stds[level], bias, shape.widths[level])
        derivatives = units_of(scratch.derivatives, shape, level, count)
        rate = dropout * shape.dropout_scales[level]
        _activate(values, derivatives, bias, shape.activation, rate, draw(key, level))


@part
def one_output_gradients(deltas: Floats, outputs: Floats, scratch: Scratch, is_logit: bool) -> None:
    """Of the squared error, or of the binary cross-entropy."""
    count = len(outputs)
    for row in range(count):
        output, target = load(outputs, row, 0), load(scratch.targets, row, 0)
        error = _unpadded(sigmoid(output) - target, 0, 1) if is_logit else (output - target) * 2.0
        store(deltas, row, 0, error * (scratch.row_weights[row] / count))


@part
def cross_entropy_gradients(deltas: Floats, logits: Floats, scratch: Scratch, classes: int) -> None:
    count = len(logits)
    # Two sweeps, so that one row's slow exponential overlaps with the next row's.
    for row in range(count):
        top = logits[row, 0]
        for column in range(1, classes):
            top = max(top, logits[row, column])
        for column in range(0, classes, LANES):
            odds = exp(load(logits, row, column) - top)
            store(deltas, row, column, _unpadded(odds, column, classes))
    for row in range(count):
        sums = splat(0.0)
        for column in range(0, classes, LANES):
            sums = sums + load(deltas, row, column)
        share = np.float32(1) / total(sums)
        for column in range(0, classes, LANES):
            error = load(deltas, row, column) * share - load(scratch.targets, row, column)
            store(deltas, row, column, error * (scratch.row_weights[row] / count))


@part
def backward(state: OptimizerState, shape: Shape, scratch: Scratch, count: int) -> None:
    """Fill `state.gradients` from the deltas at the outputs."""
    last = len(shape.widths) - 1
    for level in range(last, 0, -1):
        deltas = units_of(scratch.deltas, shape, level, count)
        if level < last:
            derivatives = units_of(scratch.derivatives, shape, level, count)
            for row in range(count):
                for column in range(0, deltas.shape[1], LANES):
                    delta = load(deltas, row, column) * load(derivatives, row, column)
                    store(deltas, row, column, delta)
            if shape.layer_norm:
                normalised = units_of(scratch.normalised, shape, level, count)
                _back_through_norm(
                    deltas, normalised, scratch.inverse_stds[level], shape.widths[level]
                )

        gradients = layer_of(state.gradients, shape, level - 1)
        inputs = units_of(scratch.values, shape, level - 1, count)
        fan_in, fan_out = shape.widths[level - 1], shape.widths[level]
        if fan_out <= _FEW_OUTPUTS:
            columns = view(scratch.transposed, 0, LANES, inputs.shape[1])
            multiply(columns, deltas.T, inputs, fan_out, count)
            for output in range(fan_out):
                for unit in range(fan_in):
                    gradients[unit, output] = columns[output, unit]
        else:
            multiply(gradients, inputs.T, deltas, fan_in, count)
        for column in range(0, deltas.shape[1], LANES):
            sums = splat(0.0)
            for row in range(count):
                sums = sums + load(deltas, row, column)
            store(gradients, len(gradients) - 1, column, sums)

        if level > 1:
            transposed = view(scratch.transposed, 0, deltas.shape[1], inputs.shape[1])
            transpose(transposed, layer_of(state.parameters, shape, level - 1))
            earlier = units_of(scratch.deltas, shape, level - 1, count)
            multiply(earlier, deltas, transposed, count, fan_out)
