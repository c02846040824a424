"""A SIMD vector type for kernels, in portable LLVM IR. It allows register blocking that LLVM does not find itself.

Vectors support lane-wise `+`, `-`, `*` and `abs`, without widening. `lane_count` must be a compile-time constant.
Indices are flat indices into a C-contiguous array of any shape, and are checked only under `NUMBA_BOUNDSCHECK`.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FASTMATH_FLAGS = ("reassoc", "contract", "nsz")
INT32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    """Numba type of a SIMD vector with `lane_count` elements of `dtype`."""

    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype, self.lane_count = dtype, lane_count
        self.is_float = isinstance(dtype, types.Float)
        self.kind = "f" if self.is_float else "s" if dtype.signed else "u"
        self.llvm_suffix = f"v{lane_count}{'f' if self.is_float else 'i'}{dtype.bitwidth}"
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Data model that represents a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(
            manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lane_count)
        )


def instruction(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Define a Numba `intrinsic` whose constant arguments are typed as literals."""
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(typer))


def binary_instruction(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Define a lane-wise intrinsic on two vectors of one type. `emit(builder, vector_type, a, b)` emits its code."""

    def typer(typingctx: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda context, builder, _, values: emit(builder, a, *values)

    return instruction(typer)


def call_llvm(builder: Any, name: str, return_type: Any, *values: Any, **flags: Any) -> Any:
    """Emit a call to the LLVM intrinsic `llvm.<name>`."""
    function_type = ir.FunctionType(return_type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), values, **flags)


def _emit_address(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    """Emit a vector pointer to `array.flat[index]`, where `values` starts with `(array, index)`."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    if config.BOUNDSCHECK:
        for checked_index in (index, builder.add(index, index.type(vector.lane_count - 1))):
            cgutils.do_boundscheck(context, builder, checked_index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), context.get_value_type(vector).as_pointer())


def emit_shuffle(builder: Any, value: Any, lane_indices: Sequence[int]) -> Any:
    """Emit a vector of the lanes of `value` at `lane_indices`."""
    return builder.shuffle_vector(value, value, ir.VectorType(INT32, len(lane_indices))(list(lane_indices)))


@instruction
def load(typingctx: Any, array: Any, index: Any, lane_count: Any) -> Any:
    """Load `array.flat[index : index + lane_count]` as a vector."""
    vector = Vector(array.dtype, lane_count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, values, vector), align=1)

    return vector(array, index, lane_count), codegen


@instruction
def store(typingctx: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` to `array.flat[index : index + lane_count]`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_address(context, builder, signature, values, vector), align=1)

    return (types.none(array, index, vector), codegen) if array.dtype == vector.dtype else None


def _emit_broadcast(context: Any, builder: Any, vector: Vector, value: Any) -> Any:
    """Emit a vector of type `vector` with the scalar `value` in every lane."""
    first = builder.insert_element(context.get_value_type(vector)(ir.Undefined), value, INT32(0))
    return emit_shuffle(builder, first, [0] * vector.lane_count)


@instruction
def splat(typingctx: Any, value: Any, lane_count: Any) -> Any:
    """Broadcast the scalar `value` to a vector of `lane_count` lanes."""
    vector = Vector(types.unliteral(value), lane_count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_broadcast(context, builder, vector, values[0])

    return vector(vector.dtype, lane_count), codegen


@instruction
def full_like(typingctx: Any, like: Any, value: Any) -> Any:
    """Broadcast the scalar `value` to a vector of the same type as `like`."""
    return like(like, like.dtype), lambda context, builder, _, values: _emit_broadcast(
        context, builder, like, values[1]
    )


def make_shuffle(order: Iterable[int]) -> Callable[..., Any]:
    """Create an intrinsic that returns the lanes of a vector listed in `order`. Call this outside any kernel."""
    lane_indices = list(order)

    def shuffle(typingctx: Any, vector: Any) -> Any:
        result = Vector(vector.dtype, len(lane_indices))
        return result(vector), lambda context, builder, _, values: emit_shuffle(builder, values[0], lane_indices)

    return instruction(shuffle)


# A vector of 16 lanes holds four pixels of four channels.
broadcast_pixel = make_shuffle(lane % 4 for lane in range(16))  # repeats one pixel four times
broadcast_weights = make_shuffle(lane // 4 for lane in range(16))  # repeats each of four weights over one pixel


@instruction
def sum_pixels(typingctx: Any, vector: Any) -> Any:
    """Sum the four-channel pixels of `vector` into one pixel. The pixel count must be a power of two."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (value,) = values
        while (half := value.type.count // 2) >= 4:
            halves = (emit_shuffle(builder, value, range(start, start + half)) for start in (0, half))
            value = _make_arithmetic_emitter("add")(builder, vector, *halves)
        return value

    return Vector(vector.dtype, 4)(vector), codegen


@instruction
def convert(typingctx: Any, vector: Any, dtype: Any) -> Any:
    """Cast each lane to `dtype`, as in `convert(vector, np.float32)`."""
    result = Vector(dtype.instance_type, vector.lane_count)
    is_widening = result.dtype.bitwidth > vector.dtype.bitwidth
    if vector.is_float:
        name = ("fpext" if is_widening else "fptrunc") if result.is_float else f"fpto{result.kind}i"
    elif result.is_float:
        name = f"{vector.kind}itofp"
    else:
        name = ("sext" if vector.kind == "s" else "zext") if is_widening else "trunc"

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target_type = context.get_value_type(result)
        return values[0] if target_type == values[0].type else getattr(builder, name)(values[0], target_type)

    return result(vector, dtype), codegen


def _register_operator(operation: Callable[..., Any], operand_count: int, codegen: Callable[..., Any]) -> None:
    """Register the typing and lowering of the Python operator `operation` for vectors."""

    def type_unary(a: Any) -> Any:
        return a if isinstance(a, Vector) else None

    def type_binary(a: Any, b: Any) -> Any:
        return type_unary(a) if a == b else None

    type_callable(operation)(lambda context: type_unary if operand_count == 1 else type_binary)
    lower_builtin(operation, *[Vector] * operand_count)(
        lambda context, builder, signature, values: codegen(builder, signature.return_type, *values)
    )


def _make_arithmetic_emitter(name: str) -> Callable[..., Any]:
    """Return a function that emits the lane-wise operation `name` ("add", "sub" or "mul"), with fast-math floats."""
    return lambda builder, vector, a, b: (
        getattr(builder, f"f{name}")(a, b, flags=_FASTMATH_FLAGS) if vector.is_float else getattr(builder, name)(a, b)
    )


def _emit_abs(builder: Any, vector: Vector, a: Any) -> Any:
    if vector.is_float:
        return call_llvm(builder, f"fabs.{vector.llvm_suffix}", a.type, a)
    return call_llvm(builder, f"abs.{vector.llvm_suffix}", a.type, a, cgutils.false_bit)


for _name in ("add", "sub", "mul"):
    _register_operator(getattr(operator, _name), 2, _make_arithmetic_emitter(_name))
    _register_operator(getattr(operator, f"i{_name}"), 2, _make_arithmetic_emitter(_name))
_register_operator(abs, 1, _emit_abs)


def _emit_compare(builder: Any, vector: Vector, relation: str, a: Any, b: Any) -> Any:
    """Emit the lane-wise comparison `relation`, such as "<", of `a` and `b`, as a boolean vector."""
    compare = {"f": builder.fcmp_ordered, "s": builder.icmp_signed, "u": builder.icmp_unsigned}[vector.kind]
    return compare(relation, a, b)


@binary_instruction
def minimum(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    return builder.select(_emit_compare(builder, vector, "<", a, b), a, b)


@binary_instruction
def maximum(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    return builder.select(_emit_compare(builder, vector, ">", a, b), a, b)


def _make_reduction(name: str) -> Callable[..., Any]:
    """Create a horizontal reduction intrinsic. `name` is "add", "min" or "max"."""

    def typer(typingctx: Any, vector: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            lane_type = values[0].type.element
            kind = vector.kind if vector.is_float or name != "add" else ""
            start = [lane_type(0)] if vector.is_float and name == "add" else []
            flags = (*_FASTMATH_FLAGS, "nnan") if vector.is_float else ()
            return call_llvm(
                builder, f"vector.reduce.{kind}{name}.{vector.llvm_suffix}", lane_type, *start, *values, fastmath=flags
            )

        return vector.dtype(vector), codegen

    return instruction(typer)


reduce_add, reduce_min, reduce_max = map(_make_reduction, ("add", "min", "max"))


@instruction
def less_equal_mask(typingctx: Any, a: Any, b: Any) -> Any:
    """Return a bit mask whose bit i is `a[i] <= b[i]`, for up to 64 lanes."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(_emit_compare(builder, a, "<=", *values), ir.IntType(a.lane_count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, a), codegen


@instruction
def count_trailing_zeros(typingctx: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit, which `bits &= bits - 1` clears."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), codegen


def emit_pair_sums(builder: Any, value: Any) -> Any:
    """Emit the sums of adjacent lanes of an integer vector, in half as many lanes."""
    return builder.add(*(emit_shuffle(builder, value, range(start, value.type.count, 2)) for start in (0, 1)))


@instruction
def madd_int16(typingctx: Any, a: Any, b: Any) -> Any:
    """Multiply int16 lanes and add adjacent products into half as many int32 lanes (x86 `pmaddwd`)."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        products = builder.mul(*(builder.sext(value, ir.VectorType(INT32, a.lane_count)) for value in values))
        return emit_pair_sums(builder, products)

    return Vector(types.int32, a.lane_count // 2)(a, a), codegen
