"""A SIMD vector of 16 float32 elements, for compiled code only.

Numba does not vectorize short loops. This type supports the arithmetic operators, and LLVM lowers
it to the processor's vector instructions, whatever their width.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type SimdVector = Any
# Callers omit an intrinsic's first parameter, which type checkers cannot infer.
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic

SIMD_WIDTH = 16
_IR_FLOAT, _IR_INDEX = ir.FloatType(), ir.IntType(32)
_IR_VECTOR = ir.VectorType(_IR_FLOAT, SIMD_WIDTH)


class _SimdVectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("SimdVector")


_VECTOR_TYPE = _SimdVectorType()
register_model(_SimdVectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _IR_VECTOR)
)


def pad_to_simd_width(element_count: int) -> int:
    """Round `element_count` up to a multiple of `SIMD_WIDTH`."""
    return -(-element_count // SIMD_WIDTH) * SIMD_WIDTH


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    """Broadcast a scalar `value` to a vector. A vector is returned unchanged."""
    if value_type == _VECTOR_TYPE:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    vector = builder.insert_element(_IR_VECTOR(ir.Undefined), scalar, _IR_INDEX(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_IR_INDEX, SIMD_WIDTH)(None))


def _emit_llvm_call(builder: Any, intrinsic_name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    symbol = f"llvm.{intrinsic_name}.v{SIMD_WIDTH}f32"
    function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
    return builder.call(function, arguments, fastmath=("fast",))


def _register_operation(
    function: Any, arity: int, emit_ir: Callable[..., Any], return_type: Any = _VECTOR_TYPE
) -> None:
    """Overload `function` for `arity` arguments: at least one vector, and otherwise scalars."""

    def infer_return_type(*argument_types: Any) -> Any:
        is_numeric = all(
            isinstance(argument_type, _SimdVectorType | types.Number)
            for argument_type in argument_types
        )
        is_vector_operation = _VECTOR_TYPE in argument_types or function is broadcast
        return return_type if is_numeric and is_vector_operation else None

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        typed_arguments = zip(arguments, signature.args, strict=True)
        vectors = (_emit_broadcast(context, builder, *argument) for argument in typed_arguments)
        return emit_ir(builder, *vectors)

    # Numba derives the arity from the typer's signature, so the typer cannot take *args.
    typers_by_arity: dict[int, Any] = {
        1: lambda operand: infer_return_type(operand),
        2: lambda left, right: infer_return_type(left, right),
        4: lambda left, right, if_true, if_false: infer_return_type(left, right, if_true, if_false),
    }
    type_callable(function)(lambda _: typers_by_arity[arity])
    for index in range(arity):
        pattern = [types.Number] * index + [_SimdVectorType] + [types.Any] * (arity - index - 1)
        lower_builtin(function, *([types.Any] if function is broadcast else pattern))(lower_call)


def broadcast(scalar: float) -> SimdVector:
    """Return a vector with `scalar` in every element."""


def simd_sqrt(vector: SimdVector) -> SimdVector:
    """Return the element-wise square root of `vector`."""


def reduce_sum(vector: SimdVector) -> Any:
    """Return the sum of the elements of `vector`."""


def select_less(
    left: SimdVector, right: SimdVector, if_true: SimdVector, if_false: SimdVector
) -> SimdVector:
    """Return `if_true if left < right else if_false`, element-wise."""


def _emit_select_less(builder: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), if_true, if_false)


def _emit_sqrt(builder: Any, vector: Any) -> Any:
    return _emit_llvm_call(builder, "sqrt", _IR_VECTOR, vector)


def _emit_reduce_sum(builder: Any, vector: Any) -> Any:
    return _emit_llvm_call(builder, "vector.reduce.fadd", _IR_FLOAT, _IR_FLOAT(-0.0), vector)


for _binary_operator, _in_place_operator, _emit_instruction in [
    (operator.add, operator.iadd, ir.IRBuilder.fadd),
    (operator.sub, operator.isub, ir.IRBuilder.fsub),
    (operator.mul, operator.imul, ir.IRBuilder.fmul),
    (operator.truediv, operator.itruediv, ir.IRBuilder.fdiv),
]:
    _register_operation(_binary_operator, 2, _emit_instruction)
    _register_operation(_in_place_operator, 2, _emit_instruction)
_register_operation(operator.neg, 1, ir.IRBuilder.fneg)
_register_operation(broadcast, 1, lambda _, vector: vector)
_register_operation(select_less, 4, _emit_select_less)
_register_operation(simd_sqrt, 1, _emit_sqrt)
_register_operation(reduce_sum, 1, _emit_reduce_sum, types.float32)


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    typed_indices = zip(cgutils.unpack_tuple(builder, arguments[1]), index_types, strict=True)
    indices = [context.cast(builder, *typed_index, types.intp) for typed_index in typed_indices]
    element_pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(element_pointer, _IR_VECTOR.as_pointer())


def _is_vector_access(array: Any, index: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C" and array.ndim == len(index)


@_intrinsic
def simd_load(_: Any, array: Any, index: Any) -> Any:
    """Load a vector from a float32 `array`, starting at the tuple `index`. No bounds check."""

    def lower_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, signature, arguments), align=4)

    return (_VECTOR_TYPE(array, index), lower_load) if _is_vector_access(array, index) else None


@_intrinsic
def simd_store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` in a float32 `array`, starting at the tuple `index`. No bounds check."""

    def lower_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_vector_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=4)

    if not _is_vector_access(array, index):
        return None
    return types.void(array, index, _VECTOR_TYPE), lower_store
