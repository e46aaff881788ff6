"""Explicit SIMD for kernels: functions written with operators that emit portable LLVM vector code.

LLVM lowers each vector to the registers that the CPU has. Loads and stores obey NUMBA_BOUNDSCHECK.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import partialmethod
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from geoindex.runtime.intrinsics import emit_call, emit_item_pointer

VECTOR_BYTES = 32

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Value:
    """An integer, or a vector of integers, in the code being generated.

    A scalar operand is broadcast to all lanes. Comparisons are signed, and `>>` shifts in zeros.
    """

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _convert(self, other: Operand) -> Any:
        """Return `other` as an LLVM value of this value's type."""
        target, builder = self.value.type, self.builder
        if isinstance(other, int):
            return target([other] * target.count if isinstance(target, ir.VectorType) else other)
        if isinstance(other, list):
            return target(other)
        if other.value.type == target:
            return other.value
        scalar = builder.trunc(other.value, target.element)
        first_lane = builder.insert_element(target(None), scalar, _INT32(0))
        return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(_INT32, target.count)(None))

    def _apply(self, instruction: str, other: Operand) -> Value:
        return Value(self.builder, getattr(self.builder, instruction)(self.value, self._convert(other)))

    def _compare(self, operator: str, other: Operand) -> Value:
        return Value(self.builder, self.builder.icmp_signed(operator, self.value, self._convert(other)))

    __add__ = __radd__ = partialmethod(_apply, "add")
    __sub__ = partialmethod(_apply, "sub")
    __mul__ = partialmethod(_apply, "mul")
    __and__ = partialmethod(_apply, "and_")
    __or__ = partialmethod(_apply, "or_")
    __xor__ = partialmethod(_apply, "xor")
    __lshift__ = partialmethod(_apply, "shl")
    __rshift__ = partialmethod(_apply, "lshr")
    __lt__ = partialmethod(_compare, "<")
    __gt__ = partialmethod(_compare, ">")
    equals = partialmethod(_compare, "==")

    def __invert__(self) -> Value:
        return self ^ -1

    def broadcast(self, scalar: Value | int) -> Value:
        """Return a vector of this one's type with `scalar` in every lane."""
        return Value(self.builder, self._convert(scalar))

    def rotate_left(self, bit_count: int) -> Value:
        vector_type = self.value.type
        name = f"llvm.fshl.v{vector_type.count}i{vector_type.element.width}"
        arguments = self.value, self.value, self._convert(bit_count)
        return Value(self.builder, emit_call(self.builder, name, vector_type, *arguments))

    def select(self, if_true: Value, if_false: Operand) -> Value:
        """Choose between two values, lane by lane, by this comparison result."""
        return Value(self.builder, self.builder.select(self.value, if_true.value, if_true._convert(if_false)))

    def to_byte_mask(self) -> Value:
        """Return a comparison result as bytes of -1 and 0."""
        byte_vector = ir.VectorType(ir.IntType(8), self.value.type.count)
        return Value(self.builder, self.builder.sext(self.value, byte_vector))

    def to_bits(self) -> Value:
        """Return a comparison result as a scalar, with bit i for lane i."""
        bits = self.builder.bitcast(self.value, ir.IntType(self.value.type.count))
        return Value(self.builder, self.builder.zext(bits, _INT64))

    def widen(self, lane_bits: int) -> Value:
        """Zero-extend each lane to `lane_bits` bits."""
        vector_type = ir.VectorType(ir.IntType(lane_bits), self.value.type.count)
        return Value(self.builder, self.builder.zext(self.value, vector_type))

    def view(self, lane_bits: int) -> Value:
        """Reinterpret a vector as lanes of `lane_bits` bits."""
        lane_count = self.value.type.count * self.value.type.element.width // lane_bits
        vector_type = ir.VectorType(ir.IntType(lane_bits), lane_count)
        return Value(self.builder, self.builder.bitcast(self.value, vector_type))

    def shuffle(self, lane_indices: Iterable[int], other: Value | None = None) -> Value:
        """Select lanes from this vector followed by `other`."""
        indices = list(lane_indices)
        order = ir.VectorType(_INT32, len(indices))(indices)
        return Value(self.builder, self.builder.shuffle_vector(self.value, (other or self).value, order))


type Operand = Value | int | list[int]


def concatenate(vectors: list[Value]) -> Value:
    """Join vectors of one type, whose number must be a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    left, right = concatenate(vectors[: len(vectors) // 2]), concatenate(vectors[len(vectors) // 2 :])
    return left.shuffle(range(2 * left.value.type.count), right)


class Buffer:
    """A contiguous one-dimensional integer array in the code being generated."""

    def __init__(self, context: Any, builder: Any, array_type: Any, array: Any) -> None:
        self._context, self._builder, self._array_type, self._array = context, builder, array_type, array

    def _emit_pointer(self, start: Value | int, count: int) -> Any:
        index = _INT64(start) if isinstance(start, int) else start.value
        item = emit_item_pointer(
            self._context, self._builder, self._array_type, self._array, index, _INT64(count)
        )
        vector_type = ir.VectorType(ir.IntType(self._array_type.dtype.bitwidth), count)
        return self._builder.bitcast(item, vector_type.as_pointer())

    def load(self, start: Value | int, count: int = VECTOR_BYTES) -> Value:
        return Value(self._builder, self._builder.load(self._emit_pointer(start, count), align=1))

    def store(self, start: Value | int, vector: Value) -> None:
        self._builder.store(vector.value, self._emit_pointer(start, vector.value.type.count), align=1)


def _wrap_argument(context: Any, builder: Any, argument_type: Any, value: Any) -> Buffer | Value | int:
    if isinstance(argument_type, types.Array):
        return Buffer(context, builder, argument_type, value)
    return len(argument_type) if isinstance(argument_type, types.UniTuple) else Value(builder, value)


def simd(function: Callable[..., Value | None]) -> Any:
    """Make `function` callable from kernels. It runs at compile time, so its loops are unrolled.

    It receives an array as a Buffer, an integer as a 64-bit Value, and a tuple as its length, which makes
    that a compile-time constant. It returns a scalar Value or None.
    """

    def resolve_types(typing_context: Any, *argument_types: Any) -> Any:
        parameter_types = [
            value_type if isinstance(value_type, types.Array | types.UniTuple) else types.int64
            for value_type in argument_types
        ]

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = [
                _wrap_argument(context, builder, value_type, value)
                for value_type, value in zip(parameter_types, values, strict=True)
            ]
            result = function(*arguments)
            return _INT64(0) if result is None else result.value

        return types.int64(*parameter_types), emit

    names = ["typing_context", *inspect.signature(function).parameters]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    resolve_types.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    resolve_types.__name__ = function.__name__
    return intrinsic(resolve_types)


@simd
def match_byte(array: Buffer, start: Value, byte: Value) -> Value:
    """Return a bit for each of the VECTOR_BYTES bytes from `start` that equals `byte`."""
    return array.load(start).equals(byte).to_bits()
