"""The three losses, with their gradients and Hessians. The solver knows nothing else of them.

A variable is one coefficient, numbered `feature * outputs + output`.
"""

import math
from typing import NamedTuple

import numpy as np

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.engines.linear.vectors import add_multiple, compiled, dot, sixteen_dots

SQUARED, LOGISTIC, MULTINOMIAL = 0, 1, 2

# Rows are taken in blocks, so that the second pass over a block finds it in cache.
BLOCK = 512
# Flooring a log probability here is below rounding error, and keeps denormal numbers away.
LOWEST_EXPONENT = -100.0


class Problem(NamedTuple):
    loss: int
    columns: Floats  # (features, rows), centred; a last feature of ones if there is an intercept
    targets: Floats  # (outputs, rows): centred values, or class indicators
    weights: Floats  # (rows,)
    spreads: (
        Floats  # (variables,): root of the curvature under a constant model; the unit of slopes
    )
    penalised: int  # the variables from this one on are intercepts


@compiled
def evaluate(
    problem: Problem, coef: Floats, chosen: Ints, means: Floats, residuals: Floats, gradient: Floats
) -> float:
    """The loss. Fills in predictions, weighted residuals and the gradient of `chosen` variables.

    `chosen` must hold every variable that is not zero.
    """
    columns, targets, weights = problem.columns, problem.targets, problem.weights
    outputs, rows = targets.shape
    for variable in chosen:
        gradient[variable] = 0.0
    total = 0.0
    for start in range(0, rows, BLOCK):
        stop = min(start + BLOCK, rows)
        for output in range(outputs):
            means[output, start:stop].fill(0.0)
        for variable in chosen:
            if coef[variable] != 0.0:
                column = columns[variable // outputs, start:stop]
                add_multiple(means[variable % outputs, start:stop], coef[variable], column)
        for row in range(start, stop):
            if problem.loss == SQUARED:
                loss = 0.5 * (means[0, row] - targets[0, row]) ** 2
            elif problem.loss == LOGISTIC:
                logit = means[0, row]
                odds = math.exp(max(-abs(logit), LOWEST_EXPONENT))
                means[0, row] = (1.0 if logit > 0.0 else odds) / (1.0 + odds)
                loss = math.log1p(odds) + (max(logit, 0.0) - targets[0, row] * logit)
            else:
                loss = _softmax(means, targets, row)
            total += weights[row] * loss
            for output in range(outputs):
                residuals[output, row] = weights[row] * (means[output, row] - targets[output, row])
        for variable in chosen:
            column = columns[variable // outputs, start:stop]
            gradient[variable] += dot(column, residuals[variable % outputs, start:stop])
    return total


@compiled
def _softmax(logits: Floats, targets: Floats, row: int) -> float:
    """Turns one row's logits into probabilities, and returns its log loss."""
    top = logits[0, row]
    for output in range(len(logits)):
        top = max(top, logits[output, row])
    total = shortfall = 0.0
    for output in range(len(logits)):
        shortfall += targets[output, row] * (top - logits[output, row])
        logits[output, row] = math.exp(max(logits[output, row] - top, LOWEST_EXPONENT))
        total += logits[output, row]
    for output in range(len(logits)):
        logits[output, row] *= 1.0 / total
    return math.log(total) + shortfall


@compiled
def hessian_rows(problem: Problem, means: Floats, variables: Ints, out: Floats) -> None:
    """Adds to `out` the last `len(out)` rows of the Hessian over `variables`, taken at `means`."""
    columns, weights = problem.columns, problem.weights
    outputs, rows = means.shape
    count = len(out)
    weighted = np.zeros((count + 3, min(BLOCK, rows)))
    places = np.empty(len(variables) + 3, np.int64)
    tile = np.empty((4, 4))
    for output in range(outputs):
        found = 0
        for place in range(len(variables)):
            if variables[place] % outputs == output:
                places[found] = places[found + 1] = places[found + 2] = places[found + 3] = place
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
                right = (
                    columns[variables[places[j]] // outputs, start:stop],
                    columns[variables[places[j + 1]] // outputs, start:stop],
                    columns[variables[places[j + 2]] // outputs, start:stop],
                    columns[variables[places[j + 3]] // outputs, start:stop],
                )
                for i in range(0, count, 4):
                    left = (weighted[i], weighted[i + 1], weighted[i + 2], weighted[i + 3])
                    sixteen_dots(left, right, tile)
                    for down in range(min(4, count - i)):
                        for across in range(min(4, found - j)):
                            out[i + down, places[j + across]] += tile[down, across]
