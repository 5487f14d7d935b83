"""The path solver that all losses share: active-set Newton steps on a factor that is kept.

For the lasso the factor is exact, so a step lands on the optimum for its set of variables. With
other losses, or a changing L2 term, it ages along the path. A secant estimate rescales it after
each step, and it is rebuilt once slow steps have cost as much as rebuilding would.
"""

import math

import numpy as np

from fitdoctor.core.arrays import Flags, Floats, Ints
from fitdoctor.solvers.compiling import entry_point
from fitdoctor.solvers.linear.losses import SQUARED, Problem, add_gradient, evaluate
from fitdoctor.solvers.linear.optimality import measure_gradients, penalty, relative_gap
from fitdoctor.solvers.linear.state import SolverState
from fitdoctor.solvers.linear.steps import enlist, forget_factor, gradient_step, newton_step
from fitdoctor.solvers.linear.vectors import OPTIONS, compiled, copy_into, dot, inlined

ROUNDING = 1e-13
SINGLE_ROUNDING = 1e-6
MAX_HALVINGS = 60
# Small gradients imply a gap near the tolerance, unless the columns' scales are far apart.
GAP_ROOM = 10.0
# A step is slow if it leaves more than this share of the gradient.
SLOW = 0.15
# Building the factor costs about as much as one step for each so many of its variables.
VARIABLES_PER_STEP = 20.0
# Zeros enter only if this steep beside the steepest: among correlated columns, the rest would
# mostly have to leave again.
ENTRY_SHARE = 0.25


@entry_point(**OPTIONS)
def advance(
    problem: Problem,
    state: SolverState,
    penalties: Floats,
    tol: float,
    max_steps: int,
    coefs: Floats,
    gaps: Floats,
    converged: Flags,
) -> None:
    """Solves for each (l1, l2) row of `penalties` in turn, filling in the last three arguments."""
    scalars, coef, gradient = state.scalars[0], state.coef, state.gradient
    is_watched = state.is_watched
    if not scalars.started:
        everything, _ = _partition(state)
        scalars.loss = evaluate(problem, coef, everything, state.means, state.residuals, gradient)
        forget_factor(state, penalties[0, 1])
        scalars.started = True
    for index in range(len(penalties)):
        l1, l2 = penalties[index, 0], penalties[index, 1]
        _screen(problem, state, is_watched, l1)
        complete = False
        while not complete:
            watched, rest = _partition(state)
            converged[index] = _descend(problem, state, watched, l1, l2, tol, max_steps)
            complete = _check_the_rest(problem, state, rest, is_watched, l1)
        scalars.last_drop, scalars.last_l1 = scalars.last_l1 - l1, l1
        gaps[index] = relative_gap(problem, state, watched, l1, l2)
        copy_into(coefs[index], coef)


@inlined
def _screen(problem: Problem, state: SolverState, is_watched: Flags, l1: float) -> None:
    """Picks the variables worth working on, by extending each gradient's trend to this penalty."""
    scalars, gradient, last_gradient = state.scalars[0], state.gradient, state.last_gradient
    coef, is_member, expected = state.coef, state.is_member, state.expected
    drop = max(scalars.last_l1 - l1, 0.0)
    ahead = drop / scalars.last_drop if scalars.last_drop > 0.0 else 0.0
    threshold = l1 - min(drop, 0.1 * l1)
    for variable in range(len(coef)):
        trend = gradient[variable] - last_gradient[variable]
        forecast = abs(gradient[variable] + ahead * trend)
        last_gradient[variable] = gradient[variable]
        in_use = (coef[variable] != 0.0) | is_member[variable] | (variable >= problem.penalised)
        expected[variable] = in_use | (forecast > l1)
        is_watched[variable] = in_use | (forecast >= threshold)


@compiled
def _partition(state: SolverState) -> tuple[Ints, Ints]:
    """The watched variables and the others, each grouped by output."""
    flags, outputs = state.is_watched, len(state.means)
    flagged, others = state.partition[0], state.partition[1]
    taken = left = 0
    for output in range(outputs):
        for variable in range(output, len(flags), outputs):
            flagged[taken] = others[left] = variable
            taken += flags[variable]
            left += not flags[variable]
    return flagged[:taken], others[:left]


@inlined
def _check_the_rest(
    problem: Problem, state: SolverState, rest: Ints, is_watched: Flags, l1: float
) -> bool:
    """Whether the unwatched variables belong at zero. Any in doubt become watched."""
    gradient, rows = state.gradient, len(problem.weights)
    for variable in rest:
        gradient[variable] = 0.0
    add_gradient(problem.rough_columns, state.residuals, rest, gradient, np.int64(0), rows)
    complete, margin = True, SINGLE_ROUNDING * _residual_size(problem, state.scalars[0].loss)
    for variable in rest:
        if abs(gradient[variable]) + margin * problem.stds[variable] > l1:
            feature, output = divmod(variable, len(state.residuals))
            gradient[variable] = dot(problem.columns[feature], state.residuals[output])
            is_watched[variable] = True
            complete = False
    return complete


@compiled
def _descend(
    problem: Problem,
    state: SolverState,
    watched: Ints,
    l1: float,
    l2: float,
    tol: float,
    max_steps: int,
) -> bool:
    """Minimises over the watched variables, and says whether it reached the tolerance."""
    scalars, coef, gradient = state.scalars[0], state.coef, state.gradient
    old_coef, old_gradient = state.before_step[0], state.before_step[1]
    ceiling = scalars.loss + penalty(problem, coef, watched, l1, l2)
    floor = ROUNDING * _residual_size(problem, ceiling)
    last_gradient = math.inf
    for step in range(max_steps):
        in_use, at_zero, yardstick = measure_gradients(problem, state, watched, l1, l2)
        steepest, enough = max(in_use, at_zero), tol * yardstick
        if steepest <= floor or (
            steepest <= enough and relative_gap(problem, state, watched, l1, l2) <= GAP_ROOM * tol
        ):
            return True
        if in_use > SLOW * last_gradient:
            scalars.slow_steps += 1.0
        last_gradient = steepest

        if not scalars.outgrown:
            if _is_worth_rebuilding(problem, state, l2):
                forget_factor(state, l2)
            least_gradient = ENTRY_SHARE * at_zero if l1 > 0.0 else 0.0
            if step == 0 and in_use > enough and scalars.last_drop > 0.0:
                # Most zeros that look steep now will not be, once the others have moved.
                least_gradient = 0.0
                for variable in watched:
                    state.subgradient[variable] *= state.expected[variable]
            scalars.outgrown = not enlist(problem, state, watched, least_gradient)
        for place, variable in enumerate(watched):
            old_coef[place], old_gradient[place] = coef[variable], gradient[variable]
        if scalars.outgrown:
            modelled = gradient_step(problem, state, watched, l1, l2)
        else:
            modelled = newton_step(state, problem.penalised if l1 > 0.0 else 0)

        objective = ceiling
        for _ in range(MAX_HALVINGS):
            scalars.loss = evaluate(problem, coef, watched, state.means, state.residuals, gradient)
            objective = scalars.loss + penalty(problem, coef, watched, l1, l2)
            if objective <= ceiling * (1.0 + ROUNDING):
                break
            for place, variable in enumerate(watched):
                coef[variable] = 0.5 * (coef[variable] + old_coef[place])
            modelled *= 0.25
            scalars.slow_steps += 1.0
        # Secant scaling works best if single steps may go uphill, so the ceiling trails behind.
        ceiling += 0.2 * (objective - ceiling)

        measured = 0.0
        for place, variable in enumerate(watched):
            change = coef[variable] - old_coef[place]
            ridge = l2 * change if variable < problem.penalised else 0.0
            measured += change * (gradient[variable] - old_gradient[place] + ridge)
        if modelled > 0.0 and measured > 0.0 and not _is_exact(problem, state, l2):
            scalars.stiffness *= min(max(measured / modelled, 0.01), 100.0)
    return False


@inlined
def _residual_size(problem: Problem, loss: float) -> float:
    return math.sqrt(loss) if problem.loss == SQUARED else 1.0


@inlined
def _is_exact(problem: Problem, state: SolverState, l2: float) -> bool:
    scalars = state.scalars[0]
    return problem.loss == SQUARED and scalars.factor_l2 == l2 and not scalars.outgrown


@inlined
def _is_worth_rebuilding(problem: Problem, state: SolverState, l2: float) -> bool:
    scalars = state.scalars[0]
    cost = scalars.size / VARIABLES_PER_STEP
    return scalars.slow_steps > cost and not _is_exact(problem, state, l2)
