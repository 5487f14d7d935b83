"""The three losses, with their gradients and Hessians. The solver knows nothing else of them.

A variable is one coefficient, numbered `feature * outputs + output`.
"""

import math
from typing import NamedTuple

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.solvers.linear.vectors import (
    add_multiple,
    compiled,
    dot,
    exp_of_negative,
    four_dots,
    inlined,
    log1p_of_fraction,
    set_to_zero,
    sixteen_dots,
)

SQUARED, LOGISTIC, MULTINOMIAL = 0, 1, 2

# Rows are taken in blocks, so that the second pass over a block finds it in cache.
BLOCK = 1024
BATCH = 32  # the most rows of the Hessian that are computed at once


class LossScratch(NamedTuple):
    """Room for the functions of this file."""

    variables: Ints  # (variables + 3,)
    places: Ints  # (variables,)
    weighted: Floats  # (BATCH + 3, block)
    tops: Floats  # (block,)
    sums: Floats  # (block,)
    tile: Floats  # (4, 4)


def make_scratch(variables: int, rows: int) -> LossScratch:
    block = min(BLOCK, rows)
    return LossScratch(
        np.zeros(variables + 3, np.int64),
        np.zeros(variables, np.int64),
        np.zeros((BATCH + 3, block)),
        np.zeros(block),
        np.zeros(block),
        np.zeros((4, 4)),
    )


class Problem(NamedTuple):
    loss: int
    columns: Floats  # (features, rows), centred; a last feature of ones if there is an intercept
    rough_columns: Floats  # the same in single precision, which halves the cost of screening
    targets: Floats  # (outputs, rows): centred values, or class indicators
    weights: Floats  # (rows,)
    stds: Floats  # (variables,): the unit of gradients; the root of a constant model's curvature
    penalised: int  # the variables from this one on are intercepts
    scratch: LossScratch


@compiled
def evaluate(
    problem: Problem, coef: Floats, chosen: Ints, means: Floats, residuals: Floats, gradient: Floats
) -> float:
    """The loss. Fills in predictions, weighted residuals and the gradient of `chosen` variables.

    `chosen` must hold every variable that is not zero, and be grouped by output.
    """
    columns, targets, weights = problem.columns, problem.targets, problem.weights
    outputs, rows = targets.shape
    nonzero, count = problem.scratch.variables, 0
    for variable in chosen:
        gradient[variable] = 0.0
        nonzero[count] = variable
        count += coef[variable] != 0.0
    total = 0.0
    for start in range(0, rows, BLOCK):
        stop = min(start + BLOCK, rows)
        for output in range(outputs):
            set_to_zero(means[output, start:stop])
        _add_scores(columns, coef, nonzero[:count], means, start, stop)
        weight, target = weights[start:stop], targets[0, start:stop]
        if problem.loss == SQUARED:
            total += _squared(means[0, start:stop], target, weight)
        elif problem.loss == LOGISTIC:
            total += _logistic(means[0, start:stop], target, weight)
        else:
            total += _multinomial(means, targets, weight, start, problem.scratch)
        for output in range(outputs):
            mean, target = means[output, start:stop], targets[output, start:stop]
            residual = residuals[output, start:stop]
            for i in range(len(residual)):
                residual[i] = weight[i] * (mean[i] - target[i])
        add_gradient(columns, residuals, chosen, gradient, start, stop)
    return total


@compiled
def _add_scores(
    columns: Floats, coef: Floats, chosen: Ints, scores: Floats, start: int, stop: int
) -> None:
    """Takes four columns at a time where it can: one stream alone does not fill the memory bus."""
    outputs, place = len(scores), 0
    while place < len(chosen):
        output = chosen[place] % outputs
        score = scores[output, start:stop]
        if place + 3 < len(chosen) and chosen[place + 3] % outputs == output:
            a, b, c, d = _four_columns(columns, chosen[place:], outputs, start, stop)
            p, q = coef[chosen[place]], coef[chosen[place + 1]]
            r, s = coef[chosen[place + 2]], coef[chosen[place + 3]]
            for i in range(len(score)):
                score[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
            place += 4
        else:
            add_multiple(score, coef[chosen[place]], columns[chosen[place] // outputs, start:stop])
            place += 1


@compiled
def add_gradient(
    columns: Floats, residuals: Floats, chosen: Ints, gradient: Floats, start: int, stop: int
) -> None:
    """Adds what rows `start` to `stop` contribute for `chosen` variables, grouped by output."""
    outputs, place = len(residuals), 0
    while place < len(chosen):
        output = chosen[place] % outputs
        residual = residuals[output, start:stop]
        if place + 3 < len(chosen) and chosen[place + 3] % outputs == output:
            sums = four_dots(_four_columns(columns, chosen[place:], outputs, start, stop), residual)
            for offset in range(4):
                gradient[chosen[place + offset]] += sums[offset]
            place += 4
        else:
            gradient[chosen[place]] += dot(columns[chosen[place] // outputs, start:stop], residual)
            place += 1


@inlined
def _four_columns(
    columns: Floats, variables: Ints, outputs: int, start: int, stop: int
) -> tuple[Floats, ...]:
    return (
        columns[variables[0] // outputs, start:stop],
        columns[variables[1] // outputs, start:stop],
        columns[variables[2] // outputs, start:stop],
        columns[variables[3] // outputs, start:stop],
    )


@compiled
def _squared(scores: Floats, targets: Floats, weights: Floats) -> float:
    total = 0.0
    for i in range(len(scores)):
        total += weights[i] * (scores[i] - targets[i]) ** 2
    return 0.5 * total


@compiled
def _logistic(logits: Floats, targets: Floats, weights: Floats) -> float:
    """Turns logits into probabilities, and returns their log loss."""
    total = 0.0
    for i in range(len(logits)):
        logit = logits[i]
        odds = exp_of_negative(-abs(logit))
        logits[i] = (1.0 if logit > 0.0 else odds) / (1.0 + odds)
        total += weights[i] * (log1p_of_fraction(odds) + max(logit, 0.0) - targets[i] * logit)
    return total


@compiled
def _multinomial(
    logits: Floats, targets: Floats, weights: Floats, start: int, scratch: LossScratch
) -> float:
    """The same for (outputs, rows) logits, in the block of rows that begins at `start`."""
    tops, sums = scratch.tops, scratch.sums
    for i in range(len(weights)):
        tops[i], sums[i] = -math.inf, 0.0
    total = 0.0
    for output in range(len(logits)):
        logit = logits[output, start:]
        for i in range(len(weights)):
            tops[i] = max(tops[i], logit[i])
    for output in range(len(logits)):
        logit, target = logits[output, start:], targets[output, start:]
        for i in range(len(weights)):
            total += weights[i] * target[i] * (tops[i] - logit[i])
            logit[i] = exp_of_negative(logit[i] - tops[i])
            sums[i] += logit[i]
    for i in range(len(weights)):
        total += weights[i] * math.log(sums[i])
        sums[i] = 1.0 / sums[i]
    for output in range(len(logits)):
        logit = logits[output, start:]
        for i in range(len(weights)):
            logit[i] *= sums[i]
    return total


@compiled
def hessian_rows(problem: Problem, means: Floats, variables: Ints, out: Floats) -> None:
    """Adds to `out` the last `len(out)` rows of the Hessian over `variables`, taken at `means`."""
    columns, weights = problem.columns, problem.weights
    outputs, rows = means.shape
    count = len(out)
    # Fours that run past the end read leftovers, and their products are not used.
    group, places, weighted, _, _, tile = problem.scratch
    for output in range(outputs):
        found = 0
        for place in range(len(variables)):
            if variables[place] % outputs == output:
                places[found], group[found] = place, variables[place]
                found += 1
        for start in range(0, rows if found else 0, BLOCK):
            stop = min(start + BLOCK, rows)
            for new in range(count):
                feature, own = divmod(variables[len(variables) - count + new], outputs)
                target, column = weighted[new], columns[feature, start:stop]
                weight, mean = weights[start:stop], means[own, start:stop]
                other, same = means[output, start:stop], 1.0 if own == output else 0.0
                for i in range(len(column)):
                    curvature = 1.0 if problem.loss == SQUARED else mean[i] * (same - other[i])
                    target[i] = weight[i] * curvature * column[i]
            for j in range(0, found, 4):
                right = _four_columns(columns, group[j:], outputs, start, stop)
                for i in range(0, count, 4):
                    left = (weighted[i], weighted[i + 1], weighted[i + 2], weighted[i + 3])
                    sixteen_dots(left, right, tile)
                    for down in range(min(4, count - i)):
                        for across in range(min(4, found - j)):
                            out[i + down, places[j + across]] += tile[down, across]
