"""Follows the path of one design, a stretch of penalties at a time."""

from typing import NamedTuple

import numpy as np

from fitdoctor.core.arrays import Flags, Floats
from fitdoctor.solvers.ahead import await_compiler, compile_ahead
from fitdoctor.solvers.linear.design import Design
from fitdoctor.solvers.linear.losses import LOGISTIC, MULTINOMIAL, SQUARED, Problem, make_scratch
from fitdoctor.solvers.linear.solver import advance
from fitdoctor.solvers.linear.state import initial_state

# The Gram matrix squares the columns' scales; beyond this ratio its small eigenvalues are lost.
MAX_GRAM_SCALE_RATIO = 1e3


class Tolerances(NamedTuple):
    tol: float
    max_steps: int  # for each penalty
    capacity: int  # the most variables that get Newton steps


class Stretch(NamedTuple):
    """Solutions in the user's units."""

    coefs: Floats  # (alphas, outputs, features)
    intercepts: Floats  # (alphas, outputs)
    gaps: Floats  # (alphas,)
    converged: Flags  # (alphas,)


def compile_solver_ahead() -> None:
    """For a first run on a machine: it takes longer than the networks' kernel does."""
    program = "fitdoctor.solvers.linear.entry_order(numpy.eye(3), numpy.arange(3), 0, None, 1)"
    compile_ahead(advance, f"import numpy, fitdoctor.solvers.linear; {program}")


class Tracer:
    """Each call of `trace` starts from the last solution, so penalties should descend."""

    def __init__(self, loss: int, design: Design, l1_ratio: float, effort: Tolerances) -> None:
        self._loss, self._design, self._l1_ratio, self._effort = loss, design, l1_ratio, effort
        shares = design.target_means
        self._present = shares > 0 if loss == MULTINOMIAL else np.ones(len(shares), np.bool_)
        self._lone_class = loss != SQUARED and (design.targets == design.targets[:, :1]).all()
        columns, stds, outputs = design.columns, design.stds, self._present.sum()

        # Ridge is the same in any rotation. Principal axes diagonalise least squares, and
        # shrink wide data to no more features than rows.
        self._axes: Floats | None = None
        crowded = len(stds) > columns.shape[1] or len(columns) * outputs > effort.capacity
        if l1_ratio == 0 and (loss == SQUARED or crowded):
            self._axes, stds = _principal_axes(design)
            columns = np.vstack([self._axes @ columns[:-1], columns[-1]])

        penalised = int(len(stds) * outputs)
        stds = np.where(stds > 0, stds, 1)
        if loss == SQUARED:
            columns, start = columns[:-1], np.zeros(penalised)
        else:
            shares = shares[self._present]
            if self._lone_class:
                # A single class has no finite optimum: act as if half a row were of another.
                half_a_row = 0.5 / (len(design.weights) + 1)
                shares = np.clip(shares, half_a_row, 1 - half_a_row)
            stds = np.outer(np.append(stds, 1), np.sqrt(shares * (1 - shares))).ravel()
            logits = np.log(shares / (1 - shares) if loss == LOGISTIC else shares)
            start = np.append(np.zeros(penalised), logits)
        targets = design.targets[self._present]
        self._problem = Problem(
            loss,
            columns,
            columns.astype(np.float32),
            targets,
            design.weights,
            stds,
            penalised,
            make_scratch(len(start), len(design.weights)),
        )
        self._state = initial_state(self._problem, start, effort.capacity)

    def start_from(self, coef: Floats, intercept: Floats) -> None:
        """Before the first stretch: begin at this solution, given in the user's units."""
        design = self._design
        inner = coef[self._present] / np.where(design.multipliers > 0, design.multipliers, np.inf)
        if self._axes is not None:
            inner = inner @ self._axes.T
        split = self._problem.penalised
        self._state.coef[:split] = inner.T.ravel()
        if self._loss != SQUARED:
            self._state.coef[split:] = (intercept + coef @ design.centres)[self._present]

    def trace(self, alphas: Floats) -> Stretch:
        problem, effort = self._problem, self._effort
        inner: Floats = np.empty((len(alphas), len(self._state.coef)))
        gaps: Floats = np.zeros(len(alphas))
        converged = np.ones(len(alphas), np.bool_)
        if self._lone_class:
            inner[:] = self._state.coef
        elif self._loss == SQUARED and self._l1_ratio == 0:
            inner, gaps = _ridge(problem, alphas)
        else:
            penalties = np.outer(alphas, (self._l1_ratio, 1.0 - self._l1_ratio))
            await_compiler(advance)
            advance(
                problem,
                self._state,
                penalties,
                effort.tol,
                effort.max_steps,
                inner,
                gaps,
                converged,
            )
        return Stretch(*self._in_user_units(inner), gaps, converged)

    def _in_user_units(self, inner: Floats) -> tuple[Floats, Floats]:
        design, split, outputs = self._design, self._problem.penalised, len(self._problem.targets)
        coefs = inner[:, :split].reshape(len(inner), split // outputs, outputs).transpose(0, 2, 1)
        if self._axes is not None:
            flat = coefs.reshape(len(inner) * outputs, len(self._axes))
            coefs = (flat @ self._axes).reshape(len(inner), outputs, -1)
        coefs = np.ascontiguousarray(coefs)
        coefs *= design.multipliers
        at_centre = design.target_means if self._loss == SQUARED else inner[:, split:]
        intercepts = at_centre - coefs @ design.centres
        if self._loss == MULTINOMIAL:
            intercepts -= intercepts.mean(axis=1, keepdims=True)
            return with_absent_classes(coefs, intercepts, self._present, len(design.weights))
        return coefs, intercepts


def with_absent_classes(
    coefs: Floats, intercepts: Floats, present: Flags, rows: int
) -> tuple[Floats, Floats]:
    """Gives classes without rows a logit so far below the others' mean that their probability
    is under that of half a row."""
    if present.all():
        return coefs, intercepts
    all_coefs = np.repeat(coefs.mean(axis=1, keepdims=True), len(present), axis=1)
    low = intercepts.mean(axis=1, keepdims=True) - np.log(2 * rows)
    all_intercepts = np.repeat(low, len(present), axis=1)
    all_coefs[:, present], all_intercepts[:, present] = coefs, intercepts
    return all_coefs, all_intercepts


def _principal_axes(design: Design) -> tuple[Floats, Floats]:
    """Orthonormal (axes, features) that span the rows, and the standard deviation along each."""
    scaled = design.columns[:-1] * np.sqrt(design.weights)
    varying = design.stds[design.stds > 0]
    if not varying.size or varying.max() > MAX_GRAM_SCALE_RATIO * varying.min():
        vectors, stds, _ = np.linalg.svd(scaled, full_matrices=False)
        kept = stds > 1e-15 * stds.max()
        return vectors.T[kept], stds[kept]
    wide = scaled.shape[0] > scaled.shape[1]
    variances, vectors = np.linalg.eigh(scaled.T @ scaled if wide else scaled @ scaled.T)
    kept = variances > 1e-14 * variances.max()
    axes, stds = vectors.T[kept], np.sqrt(variances[kept])
    return (axes / stds[:, None] @ scaled.T if wide else axes), stds


def _ridge(problem: Problem, alphas: Floats) -> tuple[Floats, Floats]:
    """Solutions and relative duality gaps of least squares on uncorrelated columns."""
    columns, target, weights = problem.columns, problem.targets[0], problem.weights
    coefs = columns @ (weights * target) / (problem.stds**2 + alphas[:, None])
    residuals = coefs @ columns - target
    gradients = (residuals * weights) @ columns.T + alphas[:, None] * coefs
    doubled_objectives = residuals**2 @ weights + alphas * (coefs**2).sum(axis=1)
    gaps = (gradients**2).sum(axis=1) / alphas
    return coefs, gaps / np.where(doubled_objectives > 0, doubled_objectives, 1)
