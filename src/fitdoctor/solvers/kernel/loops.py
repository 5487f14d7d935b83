"""The kernel's entry points."""

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.solvers.compiling import entry_point
from fitdoctor.solvers.kernel import batches, passes, randomness
from fitdoctor.solvers.kernel.layout import (
    Features,
    KernelRows,
    KernelSettings,
    OptimizerState,
    Scratch,
    Shape,
    units_of,
)
from fitdoctor.solvers.kernel.machine import FLUSH_DENORMALS, swap_float_mode
from fitdoctor.solvers.kernel.randomness import draw
from fitdoctor.solvers.kernel.updates import update


@entry_point()
def shuffle(orders: Ints, rows: Ints, seed: int, first_epoch: int) -> None:
    """Fill each row of `orders` with `rows` in the order of one epoch."""
    for index in range(len(orders)):
        key = draw(randomness.step_key(seed, first_epoch + index), randomness.SHUFFLE)
        randomness.shuffle_into(orders[index], rows, key)


@entry_point()
def train(
    state: OptimizerState,
    shape: Shape,
    features: Features,
    scratch: Scratch,
    examples: KernelRows,
    settings: KernelSettings,
    orders: Ints,
    first_step: int,
    rates: Floats,
) -> None:
    """Take one step per rate, through the epochs in `orders`, from the one `first_step` is in.

    A negative rate computes the gradients and leaves all else as it was.
    """
    mode = swap_float_mode(FLUSH_DENORMALS)
    size, last = settings.batch_size, len(shape.widths) - 1
    per_epoch = (orders.shape[1] + size - 1) // size
    for index in range(len(rates)):
        step = first_step + index
        epoch, batch = divmod(first_step % per_epoch + index, per_epoch)
        order = orders[epoch]
        rows = order[batch * size : (batch + 1) * size]
        count, key = len(rows), randomness.step_key(settings.seed, step)

        batches.gather(scratch.raw, examples.x, rows, features.slots)
        if settings.swap > 0:
            swap_key = draw(key, randomness.SWAP)
            batches.swap_cells(
                scratch.raw, count, examples.x, order, features.slots, settings.swap, swap_key
            )
        if settings.noise > 0:
            noise_key = draw(key, randomness.NOISE)
            batches.add_noise(scratch.raw, count, features.stds, settings.noise, noise_key)
        inputs = units_of(scratch.values, shape, 0, count)
        batches.encode(inputs, scratch.raw, features.table)
        batches.load_targets(scratch.targets, scratch.row_weights, examples, rows)
        if settings.mixup > 0:
            for matrix in (inputs, scratch.targets):
                batches.mix_pairs(matrix, count, settings.mixup, draw(key, randomness.MIXUP))

        passes.forward(state.parameters, shape, scratch, count, settings.dropout, key)
        outputs = units_of(scratch.values, shape, last, count)
        deltas = units_of(scratch.deltas, shape, last, count)
        if shape.widths[last] > 1:
            passes.cross_entropy_gradients(deltas, outputs, scratch, shape.widths[last])
        else:
            passes.one_output_gradients(deltas, outputs, scratch, examples.classify)
        passes.backward(state, shape, scratch, count)
        if rates[index] >= 0:
            update(state, shape, settings, step, rates[index])
    swap_float_mode(mode)


@entry_point()
def predict(
    out: Floats,
    parameters: Floats,
    shape: Shape,
    features: Features,
    scratch: Scratch,
    x: Floats,
    rows: Ints,
) -> None:
    """Fill `out` (rows, outputs) in evaluation mode. With no layers, it gets the inputs."""
    mode = swap_float_mode(FLUSH_DENORMALS)
    size = len(scratch.raw)
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        batches.gather(scratch.raw, x, batch, features.slots)
        batches.encode(units_of(scratch.values, shape, 0, len(batch)), scratch.raw, features.table)
        passes.forward(parameters, shape, scratch, len(batch), 0.0, np.uint64(0))
        outputs = units_of(scratch.values, shape, len(shape.widths) - 1, len(batch))
        for row in range(len(batch)):
            for column in range(out.shape[1]):
                out[start + row, column] = outputs[row, column]
    swap_float_mode(mode)
