"""Vector operations on the ASCII letters A, C, G, T and N.

Bits 1 and 2 distinguish the four bases, and bit 3 is set in N alone. Until the host filter has seen it, a
low-quality base is in lower case.
"""

from geoindex.runtime.arrays import Bytes
from geoindex.runtime.intrinsics import find_lowest_bit
from geoindex.runtime.jit import inlined
from geoindex.runtime.simd import VECTOR_BYTES, Buffer, Value, simd

MARGIN = 3 * VECTOR_BYTES
"""The bytes before and after the fragments of a batch, which vector loads may overrun."""
CODE_BITS = 0x06
AMBIGUOUS_BIT = 0x08
LOWER_CASE_BIT = 0x20


def to_upper_case(letters: Value) -> Value:
    return letters & ~LOWER_CASE_BIT


def complement(letters: Value) -> Value:
    """Complement each base, keeping its case. The result for N is not a letter."""
    return letters ^ (letters << 6 < 0).select(letters.broadcast(ord("C") ^ ord("G")), ord("A") ^ ord("T"))


def is_ambiguous(letters: Value) -> Value:
    return ~(letters & AMBIGUOUS_BIT).equals(0)


def is_lower_case(letters: Value) -> Value:
    return ~(letters & LOWER_CASE_BIT).equals(0)


@simd
def match_ambiguous(bases: Buffer, start: Value) -> Value:
    """Return a bit for each N among the VECTOR_BYTES bases from `start`."""
    return is_ambiguous(bases.load(start)).to_bits()


@inlined
def make_prefix_bits(length: int) -> int:
    """Return a bit for each of the first `length` lanes of a vector."""
    return (1 << min(length, VECTOR_BYTES)) - 1


@inlined
def has_kmer(bases: Bytes, start: int, end: int, k: int) -> bool:
    """Return True if `bases[start:end]` has `k` consecutive bases that are not N."""
    while end - start >= k:
        ambiguous_bits = match_ambiguous(bases, start) & make_prefix_bits(k)
        if not ambiguous_bits:
            return True
        start += find_lowest_bit(ambiguous_bits) + 1
    return False
