"""Inner loops over contiguous vectors, and the options that the solver is compiled with."""

import math

from fitdoctor.core.arrays import Floats
from fitdoctor.solvers.compiling import helper

# Reassociation lets sums vectorise. Full fastmath would also compile away checks for NaN.
OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}}

compiled = helper(**OPTIONS)
inlined = helper(forceinline=True, **OPTIONS)

EXP_SERIES = tuple(1.0 / math.factorial(power) for power in range(10, -1, -1))
ATANH_SERIES = tuple(1.0 / power for power in range(29, 0, -2))


@compiled
def exp_of_negative(x: float) -> float:
    """exp(x) within 1e-14 for x <= 0, in plain arithmetic, which unlike math.exp vectorises.

    The floor on x is below rounding error, and keeps denormal numbers away.
    """
    x = max(x, -40.0) / 64
    value = 0.0
    for term in EXP_SERIES:
        value = value * x + term
    for _ in range(6):
        value *= value
    return value


@compiled
def log1p_of_fraction(x: float) -> float:
    """log(1 + x) for x from 0 to 1, likewise."""
    ratio = x / (2.0 + x)
    value = 0.0
    for term in ATANH_SERIES:
        value = value * (ratio * ratio) + term
    return 2.0 * ratio * value


@inlined
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@inlined
def add_multiple(target: Floats, multiple: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += multiple * source[i]


@inlined
def set_to_zero(target: Floats) -> None:
    for i in range(len(target)):
        target[i] = 0.0


@compiled
def copy_into(target: Floats, source: Floats) -> None:
    """Slice assignment, without the seconds that Numba takes to compile its shape checks."""
    for i in range(len(target)):
        target[i] = source[i]


@inlined
def four_dots(left: tuple[Floats, ...], right: Floats) -> tuple[float, ...]:
    a, b, c, d = left
    p = q = r = s = 0.0
    for i in range(len(right)):
        p, q = p + a[i] * right[i], q + b[i] * right[i]
        r, s = r + c[i] * right[i], s + d[i] * right[i]
    return p, q, r, s


@inlined
def sixteen_dots(left: tuple[Floats, ...], right: tuple[Floats, ...], out: Floats) -> None:
    """All products of four vectors with four others, in registers: a quarter of the loads."""
    a, b, c, d = left
    p, q, r, s = right
    ap = aq = ar = as_ = bp = bq = br = bs = cp = cq = cr = cs = dp = dq = dr = ds = 0.0
    for i in range(len(p)):
        ap, aq, ar, as_ = ap + a[i] * p[i], aq + a[i] * q[i], ar + a[i] * r[i], as_ + a[i] * s[i]
        bp, bq, br, bs = bp + b[i] * p[i], bq + b[i] * q[i], br + b[i] * r[i], bs + b[i] * s[i]
        cp, cq, cr, cs = cp + c[i] * p[i], cq + c[i] * q[i], cr + c[i] * r[i], cs + c[i] * s[i]
        dp, dq, dr, ds = dp + d[i] * p[i], dq + d[i] * q[i], dr + d[i] * r[i], ds + d[i] * s[i]
    out[0, 0], out[0, 1], out[0, 2], out[0, 3] = ap, aq, ar, as_
    out[1, 0], out[1, 1], out[1, 2], out[1, 3] = bp, bq, br, bs
    out[2, 0], out[2, 1], out[2, 2], out[2, 3] = cp, cq, cr, cs
    out[3, 0], out[3, 1], out[3, 2], out[3, 3] = dp, dq, dr, ds
