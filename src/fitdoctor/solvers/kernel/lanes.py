"""A vector of 16 floats as a Numba type.

LLVM maps it to one AVX-512 register, two of AVX2 or four of NEON. Explicit vectors make speed
independent of the auto-vectoriser, and need no `fastmath`, which may compile NaN checks away.
Wherever a vector is expected, a plain number stands for 16 copies of itself.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fitdoctor.solvers.compiling import helper

LANES = 16
INT = ir.IntType(32)
VECTOR = ir.VectorType(ir.FloatType(), LANES)
_BITS = ir.VectorType(INT, LANES)
_LANE_NUMBERS = ir.Constant(_BITS, list(range(LANES)))

part = helper()
inlined = helper(forceinline=True)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


_lanes = _Lanes()


def broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, scalar, INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(_BITS, None))


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(VECTOR, [VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, vectors)


def shuffle(builder: Any, left: Any, right: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(_BITS, order))


def cell(context: Any, builder: Any, kind: Any, value: Any, row: Any, column: Any) -> Any:
    """The address of a matrix's element."""
    array = context.make_array(kind)(context, builder, value)
    return cgutils.get_item_pointer(context, builder, kind, array, [row, column])


def read(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, VECTOR.as_pointer()), align=4)


def write(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, VECTOR.as_pointer()), align=4)


def _as_vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [
        value
        if kind == _lanes
        else broadcast(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _operation(emit: Callable[..., Any], result: Any = _lanes) -> Any:
    """A compiled function of vectors, from one that emits its LLVM instructions."""

    def typer(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            return emit(builder, *_as_vectors(context, builder, kinds, values))

        return result(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typer)


def _choice(comparison: str) -> Any:
    return _operation(lambda b, x, y, yes, no: b.select(b.fcmp_ordered(comparison, x, y), yes, no))


def _bits(value: int) -> Any:
    return ir.Constant(_BITS, [value] * LANES)


def _total(builder: Any, vector: Any) -> Any:
    for distance in (8, 4, 2, 1):
        partners = shuffle(builder, vector, vector, [lane ^ distance for lane in range(LANES)])
        vector = builder.fadd(vector, partners)
    return builder.extract_element(vector, INT(0))


def _permute(builder: Any, vector: Any, positions: Any) -> Any:
    # LLVM has no portable variable shuffle, but turns this pattern into one.
    indices, result = builder.fptosi(positions, _BITS), vector
    for lane in map(INT, range(LANES)):
        value = builder.extract_element(vector, builder.extract_element(indices, lane))
        result = builder.insert_element(result, value, lane)
    return result


def _low_bits_as_exponent(builder: Any, vector: Any) -> Any:
    biased = builder.add(builder.bitcast(vector, _BITS), _bits(127))
    return builder.bitcast(builder.shl(biased, _bits(23)), VECTOR)


splat = _operation(lambda b, x: x)
fma = _operation(lambda b, x, y, z: call_llvm(b, "fmuladd", x, y, z))  # x * y + z
sqrt = _operation(lambda b, x: call_llvm(b, "sqrt", x))
if_less = _choice("<")  # (x, y, yes, no); a comparison with NaN gives `no`
if_equal = _choice("==")
total = _operation(_total, types.float32)
permute = _operation(_permute)  # (values, positions from 0 to 15)
lane_numbers_from = _operation(lambda b, x: b.fadd(x, b.sitofp(_LANE_NUMBERS, VECTOR)))
_power_of_two = _operation(_low_bits_as_exponent)


def _define_operator(python_operator: Any, instruction: str) -> None:
    """Not with `overload`, which would compile a function for each pair of types."""

    @type_callable(python_operator)
    def _(_: Any) -> Any:
        return lambda x, y: _lanes if _lanes in (x, y) else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*_as_vectors(context, builder, signature.args, args))

    for kinds in (_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes):
        lower_builtin(python_operator, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return read(builder, cell(context, builder, matrix, *args))

    return _lanes(matrix, types.intp, types.intp), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write(builder, cell(context, builder, matrix, *args[:3]), args[3])

    return types.void(matrix, types.intp, types.intp, _lanes), generate


@intrinsic
def uniform(_: Any, key: Any, counter: Any) -> Any:
    """Numbers in [0, 1) for `counter` and the 15 counters after it: a hash, with no state."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.add(broadcast(builder, builder.add(*args)), _LANE_NUMBERS)
        # The multipliers are those of Chris Wellons's "lowbias32" mixer.
        for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
            bits = builder.xor(bits, builder.lshr(bits, _bits(shift)))
            bits = builder.mul(bits, _bits(multiplier))
        whole = builder.sitofp(builder.lshr(bits, _bits(8)), VECTOR)
        return builder.fmul(whole, ir.Constant(VECTOR, [2.0**-24] * LANES))

    return _lanes(types.uint32, types.uint32), generate


@inlined
def clamp(x: Any, low: Any, high: Any) -> Any:
    """NaN stays NaN."""
    x = if_less(x, low, low, x)
    return if_less(high, x, high, x)


@inlined
def exp(x: Any) -> Any:
    x = clamp(x, -87.0, 87.0)
    # Adding 1.5 * 2**23 rounds to a whole number and leaves it in the low bits.
    rounded = fma(x, 1.4426950408889634, 12582912.0)
    rest = fma(rounded - 12582912.0, -0.6931471805599453, x)
    series = fma(rest, 1 / 720, 1 / 120)
    series = fma(fma(fma(series, rest, 1 / 24), rest, 1 / 6), rest, 1 / 2)
    return fma(fma(series, rest, 1.0), rest, 1.0) * _power_of_two(rounded)


@inlined
def sigmoid(x: Any) -> Any:
    return 1.0 / (1.0 + exp(0.0 - x))
