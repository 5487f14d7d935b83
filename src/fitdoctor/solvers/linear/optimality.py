"""How far a point is from the optimum of loss + l1 * |coef| + l2 * coef**2 / 2."""

import math

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.solvers.linear.losses import Problem
from fitdoctor.solvers.linear.state import SolverState
from fitdoctor.solvers.linear.vectors import compiled, inlined


@inlined
def penalty(problem: Problem, coef: Floats, watched: Ints, l1: float, l2: float) -> float:
    total = 0.0
    for variable in watched:
        if variable < problem.penalised:
            total += l1 * abs(coef[variable]) + 0.5 * l2 * coef[variable] ** 2
    return total


@inlined
def measure_gradients(
    problem: Problem, state: SolverState, watched: Ints, l1: float, l2: float
) -> tuple[float, float, float]:
    """Fills in `state.subgradient`, and sums them up in units free of the columns' scales.

    Returns the largest gradient among variables in use, the largest among those at zero, and the
    typical gradient of the penalty, which is the yardstick for both.
    """
    in_use = at_zero = pull = mass = 0.0
    for variable in watched:
        value, gradient = state.coef[variable], state.gradient[variable]
        std = problem.stds[variable]
        if variable >= problem.penalised:
            in_use = max(in_use, abs(gradient) / std)
        elif value != 0.0:
            gradient += math.copysign(l1, value) + l2 * value
            in_use = max(in_use, abs(gradient) / std)
            pull += l1 * abs(value) + l2 * value**2
            mass += std * abs(value)
        else:
            gradient = math.copysign(max(abs(gradient) - l1, 0.0), gradient)
            at_zero = max(at_zero, abs(gradient) / std)
        state.subgradient[variable] = gradient
    return in_use, at_zero, pull / mass if mass > 0.0 else 0.0


@compiled
def relative_gap(
    problem: Problem, state: SolverState, watched: Ints, l1: float, l2: float
) -> float:
    """A bound on the objective's excess over its minimum, as a share of the objective.

    A convex loss lies above its tangent, so minimising tangent plus penalty bounds the optimum
    from below, whatever the loss. That minimum is finite because of the L2 term, or because the
    optimum's L1 penalty cannot exceed the present objective. Intercepts are taken to be within
    one logit of their optimum.
    """
    paid = penalty(problem, state.coef, watched, l1, l2)
    objective = state.scalars[0].loss + paid
    gap, steepest, squares = paid, 0.0, 0.0
    for variable in watched:
        gradient = state.gradient[variable]
        if variable >= problem.penalised:
            gap += abs(gradient)
        else:
            gap += gradient * state.coef[variable]
            excess = max(abs(gradient) - l1, 0.0)
            steepest = max(steepest, excess)
            squares += excess**2
    gap += min(
        steepest * objective / l1 if l1 > 0.0 else math.inf,
        0.5 * squares / l2 if l2 > 0.0 else math.inf,
    )
    return max(gap, 0.0) / objective if objective > 0.0 else 0.0
