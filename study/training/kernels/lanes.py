"""A vector of float32 for numba kernels, with one example in each lane.

numba's own vectoriser keeps no sums in registers across a short loop. With a batch spread over the
lanes, any scalar algorithm runs at the vector width, however few channels a layer has. LLVM splits
the vector to fit the processor. These functions can only be called from compiled code.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 32 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 16
"""Four vectors then fill eight registers, which keeps two multipliers busy."""

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    """What numba calls it."""


_VECTOR = _VectorType(name=f"Lanes{LANES}")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _operation(result: Any = _VECTOR) -> Callable[[Callable[..., Any]], Any]:
    """Makes a callable for kernels from a function that emits LLVM instructions.

    It gets the builder and its operands: an array as a pointer, and a float spread over the lanes.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
            return emit(builder, *(_operand(context, builder, *each) for each in operands))

        def typed(_: Any, *kinds: Any) -> Any:
            return result(types.StarArgTuple.from_types(kinds)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


def _operand(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    if isinstance(kind, types.Float):
        return _spread(builder, context.cast(builder, value, kind, types.float32))
    return value


def _spread(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.Constant(_FLOATS, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(_INTEGERS, None))


def _slot(builder: Any, data: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [index], source_etype=_FLOATS)


def _call(builder: Any, name: str, *operands: Any, flags: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(operands[0].type, [each.type for each in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, operands, fastmath=flags)


@_operation()
def load(builder: Any, data: Any, index: Any) -> Any:
    """The index counts vectors in a contiguous array, and is not checked."""
    return builder.load(_slot(builder, data, index), align=4)


@_operation(types.none)
def store(builder: Any, data: Any, index: Any, vector: Any) -> Any:
    builder.store(vector, _slot(builder, data, index), align=4)
    return cgutils.voidptr_t(None)


@_operation()
def spread(builder: Any, value: Any) -> Any:
    return value


@_operation()
def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return _call(builder, "fmuladd", left, right, addend)


@_operation()
def where_greater(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), then, otherwise)


@_operation(types.float32)
def lane_sum(builder: Any, vector: Any) -> Any:
    return _call(builder, "vector.reduce.fadd", ir.FloatType()(0), vector, flags=("reassoc",))


@_operation()
def expm1(builder: Any, vector: Any) -> Any:
    """exp(x) − 1 for x ≤ 0, to two units in the last place: 2ⁿ(1 + Taylor series) − 1."""

    def constant(value: float) -> Any:
        return ir.Constant(_FLOATS, [value] * LANES)

    x = builder.select(builder.fcmp_ordered("<", vector, constant(-80)), constant(-80), vector)
    # Adding 1.5 × 2²³ rounds to a whole number, and leaves it in the lowest bits.
    rounder = constant(1.5 * 2**23 + 127)
    biased = _call(builder, "fmuladd", x, constant(1 / math.log(2)), rounder)
    rest = _call(builder, "fmuladd", builder.fsub(biased, rounder), constant(-math.log(2)), x)
    series = constant(1 / math.factorial(7))
    for order in range(6, 0, -1):
        series = _call(builder, "fmuladd", series, rest, constant(1 / math.factorial(order)))
    exponent = builder.shl(builder.bitcast(biased, _INTEGERS), ir.Constant(_INTEGERS, [23] * LANES))
    power = builder.bitcast(exponent, _FLOATS)
    series = builder.fmul(series, rest)
    return _call(builder, "fmuladd", series, power, builder.fsub(power, constant(1)))


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    operation = _operation()(
        lambda builder, left, right: getattr(builder, instruction)(left, right)
    )
    overload(function)(
        lambda left, right: (
            (lambda left, right: operation(left, right)) if _VECTOR in (left, right) else None
        )
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.mul, "fmul")
