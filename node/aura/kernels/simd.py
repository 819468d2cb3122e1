# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, no-warn-return-any
"""Unsigned integer SIMD vectors for numba kernels, with NumPy's operation names.

Each operation is portable LLVM IR, which is lowered to the CPU's registers. Only the table lookup, in
simd_shuffle.py, names an instruction. A scalar second operand is broadcast to every lane.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from roadword.node.aura.kernels import simd_shuffle
from roadword.node.aura.kernels.simd_shuffle import call_intrinsic, select_lanes

I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, bits: int, lanes: int) -> None:
        self.bits, self.lanes = bits, lanes
        self.llvm = ir.VectorType(ir.IntType(bits), lanes)
        self.suffix = f"v{lanes}i{bits}"
        super().__init__(f"Vector({self.suffix})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, vector):
        super().__init__(manager, vector, vector.llvm)


def _simd_intrinsic(infer_types: Callable[..., Any]) -> Any:
    """Make an intrinsic of `infer_types`, which maps argument types to a signature and a code generator."""
    return intrinsic(prefer_literal=True)(infer_types)


def _get_address(context, builder, signature, args, pointer_type):
    """Return a `pointer_type` pointer to the element of array `args[0]` at the flat offset `args[1]`."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [offset]), pointer_type)


def _broadcast_scalar(builder, value, vector_type):
    if isinstance(value.type, ir.VectorType):
        return value
    if isinstance(value.type, ir.IntType):
        resize = builder.trunc if value.type.width > vector_type.element.width else builder.zext
        value = resize(value, vector_type.element)
    first = builder.insert_element(vector_type(None), value, I32(0))
    return select_lanes(builder, first, first, [0] * vector_type.count)


def _define_binary_op(combine):
    def infer_types(typing_context, left, right):
        def codegen(context, builder, signature, args):
            return combine(builder, left, args[0], _broadcast_scalar(builder, args[1], left.llvm))

        return left(left, right), codegen

    return _simd_intrinsic(infer_types)


def _define_llvm_op(name):
    def combine(builder, vector, a, b):
        return call_intrinsic(builder, f"llvm.{name}.{vector.suffix}", a.type, a, b)

    return _define_binary_op(combine)


def _define_comparison(operator):
    """Return an operation that sets all bits of each lane where `operator` is true."""
    return _define_binary_op(
        lambda builder, _, a, b: builder.sext(builder.icmp_unsigned(operator, a, b), a.type)
    )


add = _define_binary_op(lambda builder, vector, a, b: builder.add(a, b))
multiply = _define_binary_op(lambda builder, vector, a, b: builder.mul(a, b))
bitwise_or = _define_binary_op(lambda builder, vector, a, b: builder.or_(a, b))
bitwise_and = _define_binary_op(lambda builder, vector, a, b: builder.and_(a, b))
shift_left = _define_binary_op(lambda builder, vector, a, b: builder.shl(a, b))
shift_right = _define_binary_op(lambda builder, vector, a, b: builder.lshr(a, b))
minimum, maximum = _define_llvm_op("umin"), _define_llvm_op("umax")
add_saturating, subtract_saturating = _define_llvm_op("uadd.sat"), _define_llvm_op("usub.sat")
greater, less, equal = _define_comparison(">"), _define_comparison("<"), _define_comparison("==")


@_simd_intrinsic
def zeros(typing_context, bits, lanes):
    """Return a zero vector of `lanes` integers of width `bits`. Both must be literals."""
    vector = Vector(bits.literal_value, lanes.literal_value)
    return vector(bits, lanes), lambda *_: vector.llvm(None)


@_simd_intrinsic
def arange(typing_context, bits, lanes):
    """Return the vector 0 to `lanes` - 1, in integers of width `bits`. Both must be literals."""
    vector = Vector(bits.literal_value, lanes.literal_value)
    return vector(bits, lanes), lambda *_: vector.llvm(list(range(vector.lanes)))


@_simd_intrinsic
def load(typing_context, array, offset, lanes):
    """Return `lanes` elements of `array`, starting at `offset`. No alignment is required."""
    vector = Vector(array.dtype.bitwidth, lanes.literal_value)

    def codegen(context, builder, signature, args):
        address = _get_address(context, builder, signature, args, vector.llvm.as_pointer())
        return builder.load(address, align=1)

    return vector(array, offset, lanes), codegen


@_simd_intrinsic
def store(typing_context, array, offset, vector):
    """Write `vector` to `array`, starting at `offset`. No alignment is required."""

    def codegen(context, builder, signature, args):
        address = _get_address(context, builder, signature, args, vector.llvm.as_pointer())
        builder.store(args[2], address, align=1)

    return types.void(array, offset, vector), codegen


@_simd_intrinsic
def prefetch(typing_context, array, offset):
    """Prefetch the cache line of `array` at `offset` for reading."""

    def codegen(context, builder, signature, args):
        address = _get_address(context, builder, signature, args, cgutils.voidptr_t)
        read, high_locality, data_cache = I32(0), I32(3), I32(1)
        call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, high_locality, data_cache)

    return types.void(array, offset), codegen


@_simd_intrinsic
def resize(typing_context, vector, bits):
    """Zero-extend or truncate each lane of `vector` to `bits` bits."""
    resized = Vector(bits.literal_value, vector.lanes)

    def codegen(context, builder, signature, args):
        return (builder.zext if resized.bits > vector.bits else builder.trunc)(args[0], resized.llvm)

    return resized(vector, bits), codegen


@_simd_intrinsic
def widen(typing_context, vector):
    """Return the even lanes, then the odd, at twice the width. Cheaper than `resize`: it needs no shuffle."""
    wide, half = Vector(2 * vector.bits, vector.lanes), Vector(2 * vector.bits, vector.lanes // 2)

    def codegen(context, builder, signature, args):
        pairs = builder.bitcast(args[0], half.llvm)
        even = builder.and_(pairs, half.llvm([(1 << vector.bits) - 1] * half.lanes))
        odd = builder.lshr(pairs, half.llvm([vector.bits] * half.lanes))
        return select_lanes(builder, even, odd, range(wide.lanes))

    return wide(vector), codegen


@_simd_intrinsic
def interleave(typing_context, vector):
    """Restore the lane order that `vector` had before `widen`."""

    def codegen(context, builder, signature, args):
        order = (lane // 2 + lane % 2 * vector.lanes // 2 for lane in range(vector.lanes))
        return select_lanes(builder, args[0], args[0], order)

    return vector(vector), codegen


@_simd_intrinsic
def concatenate(typing_context, first, second):
    """Return the lanes of `first`, followed by those of `second`."""
    joined = Vector(first.bits, 2 * first.lanes)

    def codegen(context, builder, signature, args):
        return select_lanes(builder, args[0], args[1], range(joined.lanes))

    return joined(first, second), codegen


def _define_reduction(name):
    def infer_types(typing_context, vector):
        def codegen(context, builder, signature, args):
            full_name = f"llvm.vector.reduce.{name}.{vector.suffix}"
            return builder.zext(call_intrinsic(builder, full_name, vector.llvm.element, args[0]), I64)

        return types.int64(vector), codegen

    return _simd_intrinsic(infer_types)


reduce_min, reduce_max, reduce_add = map(_define_reduction, ("umin", "umax", "add"))


@_simd_intrinsic
def find_at_most(typing_context, vector, value):
    """Return the index of the first lane that is at most `value`, or the lane count if none is."""

    def codegen(context, builder, signature, args):
        matches = builder.icmp_unsigned("<=", args[0], _broadcast_scalar(builder, args[1], vector.llvm))
        return builder.trunc(builder.cttz(builder.bitcast(matches, ir.IntType(vector.lanes)), I1(0)), I64)

    return types.int64(vector, value), codegen


@_simd_intrinsic
def count_less(typing_context, array, offset, value):
    """Count the 16 float64 values of `array` from `offset` that are less than `value`."""
    floats = ir.VectorType(ir.DoubleType(), 16)

    def codegen(context, builder, signature, args):
        address = _get_address(context, builder, signature, args, floats.as_pointer())
        values = builder.load(address, align=1)
        matches = builder.fcmp_ordered("<", values, _broadcast_scalar(builder, args[2], floats))
        return builder.zext(builder.ctpop(builder.bitcast(matches, ir.IntType(16))), I64)

    return types.int64(array, offset, types.float64), codegen


@_simd_intrinsic
def lookup_bytes(typing_context, table, indices):
    """Return `table[index % 16]` for each lane of `indices`."""

    def codegen(context, builder, signature, args):
        return simd_shuffle.lookup_with_shuffle(builder, simd_shuffle.ACTIVE_SHUFFLE, *args)

    return indices(table, indices), codegen


@_simd_intrinsic
def any_at_most(typing_context, vector, value):
    """Return whether any lane of `vector` is at most `value`."""

    def codegen(context, builder, signature, args):
        # Folding first needs one comparison, instead of one per register with the masks combined.
        folded = args[0]
        while (half := folded.type.count // 2) * vector.bits >= 512:
            low = select_lanes(builder, folded, folded, range(half))
            high = select_lanes(builder, folded, folded, range(half, 2 * half))
            folded = call_intrinsic(builder, f"llvm.umin.v{half}i{vector.bits}", low.type, low, high)
        matches = builder.icmp_unsigned("<=", folded, _broadcast_scalar(builder, args[1], folded.type))
        return call_intrinsic(builder, f"llvm.vector.reduce.or.v{folded.type.count}i1", I1, matches)

    return types.boolean(vector, value), codegen
