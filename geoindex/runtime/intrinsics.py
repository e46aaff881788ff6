"""Machine operations that numba does not expose, for use inside kernels.

LLVM lowers each to the instructions that the CPU has. Those that access memory obey NUMBA_BOUNDSCHECK.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)

type TypedEmitter = tuple[Any, Callable[..., Any]]


class _Lanes(types.Type):
    """Sixteen float32 values that stay in registers."""


_lanes = _Lanes("geoindex.Lanes")
register_model(_Lanes)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _VECTOR))


def emit_item_pointer(context: Any, builder: Any, value_type: Any, array: Any, start: Any, count: Any) -> Any:
    """Return a pointer to `array[start]`, bounds-checked for `count` items."""
    view = context.make_array(value_type)(context, builder, array)
    if context.enable_boundscheck:
        past_end = builder.add(view.nitems, _WORD(1))
        cgutils.do_boundscheck(context, builder, start, past_end)
        cgutils.do_boundscheck(context, builder, builder.add(start, count), past_end)
    return builder.gep(view.data, [start])


def emit_call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    value_type = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), values)


@intrinsic
def load_word(typing: Any, array: Any, start: Any) -> TypedEmitter:
    """The eight bytes from `start`, little-endian and unaligned."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = emit_item_pointer(context, builder, array, values[0], values[1], _WORD(8))
        return builder.load(builder.bitcast(pointer, _WORD.as_pointer()), align=1)

    return types.uint64(array, types.int64), emit


@intrinsic
def find_byte(typing: Any, array: Any, byte: Any, start: Any, stop: Any) -> TypedEmitter:
    """The first index of `byte` in `array[start:stop]`, or `stop`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, value, first, last = values
        count = builder.sub(last, first)
        pointer = emit_item_pointer(context, builder, array, data, first, count)
        found = emit_call(builder, "memchr", pointer.type, pointer, value, count)
        distance = builder.sub(builder.ptrtoint(found, _WORD), builder.ptrtoint(pointer, _WORD))
        return builder.select(cgutils.is_null(builder, found), last, builder.add(first, distance))

    return types.int64(array, types.int32, types.int64, types.int64), emit


@intrinsic
def copy_items(typing: Any, target: Any, offset: Any, source: Any, start: Any, count: Any) -> TypedEmitter:
    """`target[offset:offset + count] = source[start:start + count]`. The two may overlap."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        destination = emit_item_pointer(context, builder, target, values[0], values[1], values[4])
        origin = emit_item_pointer(context, builder, source, *values[2:])
        cgutils.raw_memmove(builder, destination, origin, values[4], target.dtype.bitwidth // 8)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> TypedEmitter:
    """Start loading `array[index]` into the CPU cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(
            emit_item_pointer(context, builder, array, values[0], values[1], _WORD(0)), _BYTE.as_pointer()
        )
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(3), _INT(1))

    return types.void(array, types.int64), emit


@intrinsic
def count_bits(typing: Any, word: Any) -> TypedEmitter:
    return types.int64(types.uint64), lambda context, builder, signature, values: builder.ctpop(*values)


@intrinsic
def find_lowest_bit(typing: Any, word: Any) -> TypedEmitter:
    """The index of the lowest set bit. `word` must not be zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def zero_lanes(typing: Any) -> TypedEmitter:
    return _lanes(), lambda context, builder, signature, values: _VECTOR([0.0] * LANES)


@intrinsic
def add_lanes(typing: Any, left: Any, right: Any) -> TypedEmitter:
    return _lanes(_lanes, _lanes), lambda context, builder, signature, values: builder.fadd(*values)


@intrinsic
def add_scaled_row(typing: Any, total: Any, table: Any, start: Any, weight: Any) -> TypedEmitter:
    """`total + weight * table[start:start + LANES]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = emit_item_pointer(context, builder, table, values[1], values[2], _WORD(LANES))
        row = builder.load(builder.bitcast(pointer, _VECTOR.as_pointer()), align=4)
        one = builder.insert_element(_VECTOR(None), values[3], _INT(0))
        weights = builder.shuffle_vector(one, one, ir.VectorType(_INT, LANES)(None))
        return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, row, weights, values[0])

    return _lanes(_lanes, table, types.int64, types.float32), emit


@intrinsic
def store_lanes(typing: Any, array: Any, start: Any, lanes: Any) -> TypedEmitter:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = emit_item_pointer(context, builder, array, values[0], values[1], _WORD(LANES))
        builder.store(values[2], builder.bitcast(pointer, _VECTOR.as_pointer()), align=4)

    return types.void(array, types.int64, _lanes), emit
