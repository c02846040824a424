"""SIMD intrinsics used only by the vector indexes. Separate from `simd`, so that an edit recompiles fewer kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils

from synth.runtime.jit import inlined
from synth.runtime.simd import (
    INT32,
    Vector,
    binary_instruction,
    call_llvm,
    count_trailing_zeros,
    emit_pair_sums,
    emit_shuffle,
    full_like,
    instruction,
    less_equal_mask,
    reduce_min,
)

_CPU_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX512 = "+avx512bw" in _CPU_FEATURES
"""Whether the CPU has 32 registers of 64 bytes. Without them, register blocks are a quarter of the size."""
HAS_AVX2 = "+avx2" in _CPU_FEATURES
"""Whether `madd_int8` is one instruction, and therefore twice as fast as `madd_int16`."""

_STRICT_FLAGS = ("nsz",)  # Numba allows an instruction with no flags to be fused and reordered


def make_enum_values(count: int) -> list[int]:
    """Return `count` np.int64 enum values for kernels. Numba would recompile a callee for each Python int literal."""
    return list(np.arange(count, dtype=np.int64))


def _make_binary_op(name: str, **options: Any) -> Callable[..., Any]:
    """Create a lane-wise intrinsic from the `IRBuilder` method `name`."""
    return binary_instruction(lambda builder, vector, a, b: getattr(builder, name)(a, b, **options))


def _make_unary_op(name: str) -> Callable[..., Any]:
    """Create a lane-wise intrinsic that calls `llvm.<name>`."""

    def typer(typingctx: Any, a: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return call_llvm(builder, f"{name}.{a.llvm_suffix}", values[0].type, *values)

        return a(a), codegen

    return instruction(typer)


# Unlike the operators, these are never fused or reordered, so two loops can give bit-identical results.
strict_add, strict_sub, strict_mul, strict_div = (
    _make_binary_op(name, flags=_STRICT_FLAGS) for name in ("fadd", "fsub", "fmul", "fdiv")
)
shift_left, bitwise_xor, bitwise_and = _make_binary_op("shl"), _make_binary_op("xor"), _make_binary_op("and_")
sqrt, rint, popcount = _make_unary_op("sqrt"), _make_unary_op("rint"), _make_unary_op("ctpop")


@binary_instruction
def shift_right(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    """Shift each lane of `a` right by `b`: arithmetically if the lanes are signed, else logically."""
    return builder.ashr(a, b) if vector.dtype.signed else builder.lshr(a, b)


@binary_instruction
def add_saturating(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    """Add unsigned lanes, saturating at the maximum of their type."""
    return call_llvm(builder, f"uadd.sat.{vector.llvm_suffix}", a.type, a, b)


@instruction
def madd_int8(typingctx: Any, unsigned: Any, signed: Any) -> Any:
    """Multiply uint8 by int8 lanes and add adjacent products into int16 (x86 `pmaddubsw`). The sums must fit."""
    name, register_bytes = ("x86.avx512.pmaddubs.w.512", 64) if HAS_AVX512 else ("x86.avx2.pmadd.ub.sw", 32)
    int16 = ir.IntType(16)

    def codegen_portable(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide_type = ir.VectorType(int16, signed.lane_count)
        products = builder.mul(builder.zext(values[0], wide_type), builder.sext(values[1], wide_type))
        return emit_pair_sums(builder, products)

    def codegen_x86(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = []
        for start in range(0, signed.lane_count, register_bytes):
            operands = (emit_shuffle(builder, value, range(start, start + register_bytes)) for value in values)
            parts.append(call_llvm(builder, name, ir.VectorType(int16, register_bytes // 2), *operands))
        while len(parts) > 1:
            concat_indices = ir.VectorType(INT32, 2 * parts[0].type.count)(list(range(2 * parts[0].type.count)))
            parts = [
                builder.shuffle_vector(*pair, concat_indices) for pair in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]

    return Vector(types.int16, signed.lane_count // 2)(unsigned, signed), codegen_x86 if HAS_AVX2 else codegen_portable


@instruction
def reduce_add_ordered(typingctx: Any, vector: Any) -> Any:
    """Sum the lanes sequentially from first to last, so that rounding is reproducible."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = builder.extract_element(values[0], INT32(0))
        for lane in range(1, vector.lane_count):
            total = builder.fadd(total, builder.extract_element(values[0], INT32(lane)), flags=_STRICT_FLAGS)
        return total

    return vector.dtype(vector), codegen


@instruction
def reinterpret(typingctx: Any, vector: Any, dtype: Any) -> Any:
    """Reinterpret the bits of `vector` as lanes of `dtype`, like `ndarray.view`."""
    result = Vector(dtype.instance_type, vector.lane_count * vector.dtype.bitwidth // dtype.instance_type.bitwidth)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector, dtype), codegen


@binary_instruction
def not_equal(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    """Return 1 in the lanes where `a` and `b` differ, and 0 in the others."""
    if vector.is_float:
        return builder.uitofp(builder.fcmp_ordered("!=", a, b), a.type)
    return builder.zext(builder.icmp_unsigned("!=", a, b), a.type)


def _emit_lane_mask(builder: Any, bits: Any, lane_count: int) -> Any:
    """Convert the low `lane_count` bits of an integer to a boolean vector."""
    return builder.bitcast(builder.trunc(bits, ir.IntType(lane_count)), ir.VectorType(ir.IntType(1), lane_count))


@instruction
def select_lanes(typingctx: Any, bits: Any, a: Any, b: Any) -> Any:
    """Select lane i from `a` if bit i of `bits` is set, else from `b`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(_emit_lane_mask(builder, values[0], a.lane_count), *values[1:])

    return a(types.int64, a, a), codegen


@inlined
def masked_argmin(vector: Any, lane_mask: int, upper_bound: float) -> int:
    """Return the first lane with the minimum value among those in `lane_mask`, which must be <= `upper_bound`."""
    min_value = reduce_min(select_lanes(lane_mask, vector, full_like(vector, upper_bound)))
    return count_trailing_zeros(lane_mask & less_equal_mask(vector, full_like(vector, min_value)))  # type: ignore[no-any-return]


def _emit_partial_access(context: Any, builder: Any, array: Any, values: Any, vector: Vector) -> tuple[Any, Any]:
    """Emit the address and the lane mask for the arguments `(array, index, count)` in `values`."""
    source, (start, count) = context.make_array(array)(context, builder, values[0]), values[1:3]
    if config.BOUNDSCHECK:
        for index in (start, builder.add(start, builder.sub(count, count.type(1)))):
            cgutils.do_boundscheck(context, builder, index, source.nitems)
    address = builder.bitcast(builder.gep(source.data, [start]), context.get_value_type(vector).as_pointer())
    return address, _emit_lane_mask(
        builder, builder.lshr(count.type(-1), builder.sub(count.type(64), count)), vector.lane_count
    )


@instruction
def load_partial(typingctx: Any, array: Any, index: Any, count: Any, lane_count: Any) -> Any:
    """Load `array.flat[index : index + count]`, zero-padded. Requires 1 <= `count` <= `lane_count`."""
    vector = Vector(array.dtype, lane_count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask = _emit_partial_access(context, builder, array, values, vector)
        llvm_type = context.get_value_type(vector)
        return call_llvm(
            builder, f"masked.load.{vector.llvm_suffix}.p0", llvm_type, address, INT32(1), mask, llvm_type(None)
        )

    return vector(array, types.int64, types.int64, lane_count), codegen


@instruction
def store_partial(typingctx: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Store `vector[:count]` to `array.flat[index : index + count]`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, mask = _emit_partial_access(context, builder, array, values, vector)
        call_llvm(builder, f"masked.store.{vector.llvm_suffix}.p0", ir.VoidType(), values[3], address, INT32(1), mask)

    return types.none(array, types.int64, types.int64, vector), codegen


@instruction
def prefetch(typingctx: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line of `array.flat[index]`. An out-of-bounds index is harmless."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        read_access, high_locality, data_cache = INT32(0), INT32(3), INT32(1)
        address = builder.bitcast(address, cgutils.voidptr_t)
        call_llvm(builder, "prefetch.p0", ir.VoidType(), address, read_access, high_locality, data_cache)

    return types.none(array, types.int64), codegen
