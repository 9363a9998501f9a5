"""A row of 32 floats as one value in a kernel, so that running sums stay in vector registers.

numba's own loops keep such sums in memory, which takes two to three times as long. LLVM splits the
vector into whatever registers the CPU has. A panel is a C-ordered array of such rows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

LANES = 32
CACHE_LINE = 64
# Other CPUs have registers for two running sums and their operands; more would spill to memory.
HOLDS_FOUR_SUMS = "+avx512f" in get_host_cpu_features()
_WORDS = ir.VectorType(ir.IntType(32), LANES)


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    panel, row = signature.args[:2]
    assert panel.layout == "C"
    first = context.make_array(panel)(context, builder, values[0]).data
    row = context.cast(builder, values[1], row, types.intp)
    pointer = context.get_value_type(_Lanes(panel.dtype)).as_pointer()
    return builder.bitcast(builder.gep(first, [builder.mul(row, row.type(LANES))]), pointer)


def _in_every_lane(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _WORDS.element(0))
    return builder.shuffle_vector(one, one, _WORDS(None))


@intrinsic
def zeros_like(typing: Any, panel: Any) -> Any:
    lanes = _Lanes(panel.dtype)
    return lanes(panel), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def load(typing: Any, panel: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _Lanes(panel.dtype)(panel, row), generate


@intrinsic
def store(typing: Any, panel: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(panel, row, lanes), generate


@intrinsic
def add_scaled(typing: Any, sums: Any, factor: Any, lanes: Any) -> Any:
    """sums + factor * lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, name = values[0].type, f"llvm.fmuladd.v{LANES}f{sums.dtype.bitwidth}"
        kind = ir.FunctionType(vector, [vector] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(fused, [_in_every_lane(builder, values[1]), values[2], values[0]])

    return sums(sums, sums.dtype, lanes), generate


@intrinsic
def lanes_above(typing: Any, lanes: Any, limit: Any) -> Any:
    """A bit for each."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        above = builder.fcmp_ordered(">", values[0], _in_every_lane(builder, values[1]))
        return builder.zext(builder.bitcast(above, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(lanes, lanes.dtype), generate


@intrinsic
def trailing_zeros(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, values: builder.cttz(values[0], cgutils.false_bit)


@intrinsic
def unpair(typing: Any, lanes: Any) -> Any:
    """The two float32 rows that `paired_panels` put into one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.bitcast(values[0], _WORDS)
        both = builder.and_(words, _WORDS(-(2**16))), builder.shl(words, _WORDS(16))
        floats = [builder.bitcast(half, values[0].type) for half in both]
        return context.make_tuple(builder, signature.return_type, floats)

    return types.UniTuple(lanes, 2)(lanes), generate


def zero_panels(rows: int, columns: int, dtype: Any = np.float32) -> np.ndarray:
    """(panel, row, lane), with each row at the start of a cache line."""
    count = -(-columns // LANES)
    room = np.zeros(count * rows * LANES + CACHE_LINE, dtype)
    first = -room.ctypes.data % CACHE_LINE // room.itemsize
    return room[first : first + count * rows * LANES].reshape(count, rows, LANES)


def to_panels(dense: np.ndarray) -> np.ndarray:
    panels, whole = zero_panels(len(dense), dense.shape[1], dense.dtype), dense.shape[1] // LANES
    panels[:whole] = dense[:, : whole * LANES].reshape(len(dense), whole, LANES).swapaxes(0, 1)
    panels[whole:, :, : dense.shape[1] % LANES] = dense[:, whole * LANES :]
    return panels


def from_panels(panels: np.ndarray, columns: int) -> np.ndarray:
    return np.hstack([x[:, : max(columns - n * LANES, 0)] for n, x in enumerate(panels)])


def to_bfloat16(values: np.ndarray) -> np.ndarray:
    """The upper halves of float32s, rounded: within 0.4%."""
    return ((values.astype(np.float32).view(np.uint32) + 2**15) >> 16).astype(np.uint16)


def from_bfloat16(rounded: np.ndarray) -> np.ndarray:
    return (rounded.astype(np.uint32) << 16).view(np.float32)


def paired_panels(rounded: np.ndarray) -> np.ndarray:
    """bfloat16 columns, two to a lane: a panel of 3,000 genes then stays in the cache."""
    panels = zero_panels(len(rounded), -(-rounded.shape[1] // 2), np.uint32)
    for number, own in enumerate(to_panels(rounded)):
        panels[number // 2] |= own.astype(np.uint32) << (0 if number % 2 else 16)
    return panels.view(np.float32)


def from_paired_panels(paired: np.ndarray, columns: int) -> np.ndarray:
    halves = [
        (own >> shift).astype(np.uint16) for own in paired.view(np.uint32) for shift in (16, 0)
    ]
    return from_panels(np.array(halves), columns)
