"""What the solver remembers from one penalty to the next."""

from typing import Any, NamedTuple

import numpy as np

from fitdoctor.core.arrays import Flags, Floats, Ints
from fitdoctor.solvers.linear.losses import BATCH, Problem

SCALARS = np.dtype(
    [
        ("started", np.bool_),
        ("loss", np.float64),
        ("last_l1", np.float64),
        ("last_drop", np.float64),  # by how much the L1 penalty fell to reach that value
        ("size", np.int64),  # variables in the factor
        ("factor_l2", np.float64),  # the L2 penalty that the factor holds
        ("stiffness", np.float64),  # true curvature over modelled curvature, along the last step
        ("slow_steps", np.float64),  # since the factor was built
        ("outgrown", np.bool_),  # more variables are active than the factor has room for
    ],
    align=True,
)


class SolverState(NamedTuple):
    coef: Floats  # (variables,)
    gradient: Floats  # (variables,), of the loss alone
    last_gradient: Floats  # (variables,), one penalty earlier
    expected: Flags  # (variables,): forecast to be in use at the penalty being solved
    subgradient: Floats  # (variables,): the objective's smallest subgradient, zero at the optimum
    means: Floats  # (outputs, rows): predictions
    residuals: Floats  # (outputs, rows), weighted
    upper: Floats  # (capacity, capacity): Cholesky factor of the Hessian over the members
    members: Ints  # (capacity,)
    is_watched: Flags  # (variables,): worth working on at the penalty being solved
    is_member: Flags  # (variables,)
    factor_means: Floats  # (outputs, rows): the predictions at which that Hessian is taken
    scalars: Any  # one record of SCALARS
    # Room for one call.
    partition: Ints  # (2, variables)
    before_step: Floats  # (2, variables)
    new_rows: Floats  # (BATCH, capacity) of the Hessian
    per_member: Floats  # (3, capacity)


def initial_state(problem: Problem, coef: Floats, capacity: int) -> SolverState:
    """A start from `coef`, with room for Newton steps on `capacity` variables."""
    variables = len(coef)
    capacity = min(capacity, variables)
    return SolverState(
        coef=coef,
        gradient=np.zeros(variables),
        last_gradient=np.zeros(variables),
        expected=np.zeros(variables, np.bool_),
        subgradient=np.zeros(variables),
        means=np.empty(problem.targets.shape),
        residuals=np.empty(problem.targets.shape),
        upper=np.empty((capacity, capacity)),
        members=np.empty(capacity, np.int64),
        is_member=np.zeros(variables, np.bool_),
        factor_means=np.empty(problem.targets.shape),
        scalars=np.zeros(1, SCALARS),
        is_watched=np.ones(variables, np.bool_),
        partition=np.empty((2, variables), np.int64),
        before_step=np.empty((2, variables)),
        new_rows=np.empty((BATCH, capacity)),
        per_member=np.empty((3, capacity)),
    )
