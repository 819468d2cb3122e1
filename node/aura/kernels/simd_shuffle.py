"""The only CPU-specific instruction: a byte shuffle, used as a lookup in a 16-byte table."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, registry


class Shuffle(NamedTuple):
    name: str
    feature: str
    instruction: str
    lanes: int
    ignores_high_bits: bool = False  # of an index


SHUFFLES = (
    Shuffle("AVX-512 VBMI", "+avx512vbmi", "llvm.x86.avx512.permvar.qi.512", 64, ignores_high_bits=True),
    Shuffle("AVX-512", "+avx512bw", "llvm.x86.avx512.pshuf.b.512", 64),
    Shuffle("AVX2", "+avx2", "llvm.x86.avx2.pshuf.b", 32),
    Shuffle("SSSE3", "+ssse3", "llvm.x86.ssse3.pshuf.b.128", 16),
    Shuffle("NEON", "+neon", "llvm.aarch64.neon.tbl1.v16i8", 16),
)


def select_shuffle(triple: str, features: str) -> Shuffle | None:
    """Return the widest shuffle for an LLVM target `triple` and `features`, or None for the generic path."""
    if triple.startswith(("aarch64", "arm64")):
        return SHUFFLES[-1]  # mandatory on AArch64; 32-bit NEON lacks this instruction
    return next((shuffle for shuffle in SHUFFLES[:-1] if shuffle.feature in features.split(",")), None)


# numba's cache key includes the same description, so a cache copied to another CPU is not reused.
_target: Any = registry.cpu_target
_triple, _, _features = _target.target_context.codegen().magic_tuple()
ACTIVE_SHUFFLE = select_shuffle(_triple, _features)
VECTOR_PATH = ACTIVE_SHUFFLE.name if ACTIVE_SHUFFLE else "generic"


def call_intrinsic(builder: Any, name: str, return_type: Any, *args: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name` with `args`."""
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    declare: Any = cgutils.get_or_insert_function
    return builder.call(declare(builder.module, function_type, name), args)


def select_lanes(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Emit a vector of the `lanes` of `first` and `second` concatenated."""
    indices = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(indices))(indices))


def lookup_with_shuffle(builder: Any, shuffle: Any, table: Any, indices: Any) -> Any:
    """Emit `table[index % 16]` for each lane of `indices`, using the instruction `shuffle`."""
    lane_count = indices.type.count
    if lane_count > shuffle.lanes:
        spans = range(lane_count // 2), range(lane_count // 2, lane_count)
        halves = (select_lanes(builder, indices, indices, span) for span in spans)
        low, high = (lookup_with_shuffle(builder, shuffle, table, half) for half in halves)
        return select_lanes(builder, low, high, range(lane_count))
    if not shuffle.ignores_high_bits:
        indices = builder.and_(indices, indices.type([15] * lane_count))
    repeated = select_lanes(builder, table, table, (lane % 16 for lane in range(lane_count)))
    return call_intrinsic(builder, shuffle.instruction, indices.type, repeated, indices)
