"""Steps that minimise a quadratic model of the loss plus the exact penalty.

Each changes `state.coef` and returns the model's curvature along the step, or 0 if unknown.
"""

import math

from fitdoctor.core.arrays import Floats, Ints
from fitdoctor.solvers.linear import cholesky
from fitdoctor.solvers.linear.losses import BATCH, Problem, hessian_rows
from fitdoctor.solvers.linear.state import SolverState
from fitdoctor.solvers.linear.vectors import compiled, copy_into, dot, set_to_zero

# With dependent columns the damped step runs along the flat direction until a coefficient
# reaches zero, which is just the exchange of variables that the lasso calls for.
DAMPING = 1e-10


@compiled
def forget_factor(state: SolverState, l2: float) -> None:
    """Has the next Newton step take its Hessian at the current point."""
    scalars = state.scalars[0]
    for variable in range(len(state.is_member)):
        state.is_member[variable] = False
    for output in range(len(state.means)):
        copy_into(state.factor_means[output], state.means[output])
    scalars.size = 0
    scalars.factor_l2 = l2
    scalars.stiffness = 1.0
    scalars.slow_steps = 0.0


@compiled
def enlist(problem: Problem, state: SolverState, watched: Ints, least_gradient: float) -> bool:
    """Adds all nonzeros, and zeros steeper than `least_gradient`, to the factor; False if full."""
    scalars, members = state.scalars[0], state.members
    size = scalars.size
    for variable in watched:
        steep = abs(state.subgradient[variable]) > least_gradient * problem.stds[variable]
        if not state.is_member[variable] and (steep or state.coef[variable] != 0.0):
            if size == len(members):
                return False
            members[size] = variable
            state.is_member[variable] = True
            size += 1
    while scalars.size < size:
        old = scalars.size
        count = min(BATCH, size - old)
        rows, damping = state.new_rows[:count], state.per_member[0]
        for new in range(count):
            set_to_zero(rows[new, : old + count])
        hessian_rows(problem, state.factor_means, members[: old + count], rows)
        for new in range(count):
            variable = members[old + new]
            curvature = rows[new, old + new] + 1e-3 * problem.stds[variable] ** 2
            damping[new] = DAMPING * curvature
            rows[new, old + new] += damping[new]
            if variable < problem.penalised:
                rows[new, old + new] += scalars.factor_l2
        cholesky.append(state.upper, old, rows, damping)
        scalars.size += count
    return True


@compiled
def newton_step(state: SolverState, signed: int) -> float:
    """A Newton step on the members. Those numbered below `signed` leave when they reach zero."""
    scalars, members, coef = state.scalars[0], state.members, state.coef
    downhill, step, reach = state.per_member[0], state.per_member[1], state.per_member[2]
    remaining = 1.0
    while True:
        size = scalars.size
        for place in range(size):
            downhill[place] = -remaining * state.subgradient[members[place]]
            step[place] = downhill[place] / scalars.stiffness
        cholesky.solve(state.upper, step[:size])
        length = 1.0
        for place in range(size):
            value = coef[members[place]]
            reach[place] = math.inf
            if members[place] < signed:
                if value * step[place] < 0.0:
                    reach[place] = -value / step[place]
                elif value == 0.0 and step[place] * downhill[place] <= 0.0:
                    reach[place] = 0.0
            length = min(length, reach[place])
        for place in range(size - 1, -1, -1):
            coef[members[place]] += length * step[place]
            if reach[place] <= length:
                coef[members[place]] = 0.0
                _dismiss(state, place)
        if length == 1.0:
            return dot(step[:size], downhill[:size]) if remaining == 1.0 else 0.0
        remaining *= 1.0 - length


@compiled
def _dismiss(state: SolverState, place: int) -> None:
    scalars, members = state.scalars[0], state.members
    state.is_member[members[place]] = False
    cholesky.remove(state.upper, scalars.size, place)
    scalars.size -= 1
    for later in range(place, scalars.size):
        members[later] = members[later + 1]


@compiled
def gradient_step(
    problem: Problem, state: SolverState, watched: Ints, l1: float, l2: float
) -> float:
    """A proximal step under a diagonal model, for more variables than a factor can hold."""
    coef: Floats = state.coef
    modelled = 0.0
    for variable in watched:
        penalised = 1.0 if variable < problem.penalised else 0.0
        curvature = state.scalars[0].stiffness * problem.stds[variable] ** 2
        pull = curvature * coef[variable] - state.gradient[variable]
        curvature += penalised * l2
        moved = math.copysign(max(abs(pull) - penalised * l1, 0.0), pull) / curvature
        modelled += curvature * (moved - coef[variable]) ** 2
        coef[variable] = moved
    return modelled
