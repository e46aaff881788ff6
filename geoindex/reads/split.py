"""Kernels that split FASTQ and FASTA text into records."""

import numpy as np

from geoindex.runtime.arrays import Bytes, Ints
from geoindex.runtime.intrinsics import find_lowest_bit
from geoindex.runtime.jit import inlined, kernel
from geoindex.runtime.simd import VECTOR_BYTES, Buffer, Value, simd

NEWLINE, RETURN, SPACE, TAB, FASTQ_PREFIX, PLUS, FASTA_PREFIX = b"\n\r \t@+>"
A, C, G, T, N = b"ACGTN"

PADDING = 2 * VECTOR_BYTES
"""Bytes of arbitrary content before and after the data in a buffer, which vector loads may overrun."""

# The columns of a `spans` array.
START, END, NAME_START, NAME_END = range(4)

# Why a split stopped before the end of its text.
NO_ERROR, MISSING_HEADER, MISSING_SEPARATOR, LENGTH_MISMATCH, TRUNCATED = range(5)

_NORMALIZED_BASES = np.zeros(256, np.uint8)
"""A, C, G, T or N for each legal letter, and zero for the others."""
for _letters, _base in ((b"Aa", A), (b"Cc", C), (b"Gg", G), (b"TtUu", T)):
    _NORMALIZED_BASES[list(_letters)] = _base
_NORMALIZED_BASES[list(b"NRYSWKMBDHVXnryswkmbdhvx.-")] = N

type SplitResult = tuple[int, int, int, int, int]
"""Complete records, the bytes that they took, the error code, and the two lengths of a LENGTH_MISMATCH."""


@simd
def _copy_and_match_newlines(text: Buffer, position: Value, out: Buffer, offset: Value) -> Value:
    characters = text.load(position)
    out.store(offset, characters)
    return characters.equals(NEWLINE).to_bits()


@inlined
def _copy_line(text: Bytes, start: int, size: int, out: Bytes, offset: int) -> tuple[int, int]:
    """Copy the line at `text[start:size]` to `out[offset:]`.

    Return its length without the line ending, and the start of the next line, which exceeds `size` if the
    line is unterminated.
    """
    newline = start
    while newline < size:
        newline_bits = _copy_and_match_newlines(text, newline, out, offset + newline - start)
        if newline_bits:
            newline += find_lowest_bit(newline_bits)
            break
        newline += VECTOR_BYTES
    end = newline = min(newline, size)
    while end > start and text[end - 1] == RETURN:
        end -= 1
    return end - start, newline + 1


@inlined
def _skip_whitespace(text: Bytes, position: int, size: int) -> int:
    while position < size and (
        (text[position] == NEWLINE)
        | (text[position] == RETURN)
        | (text[position] == SPACE)
        | (text[position] == TAB)
    ):
        position += 1
    return position


@inlined
def _set_span(spans: Ints, row: int, start: int, length: int, name_start: int, name_length: int) -> None:
    spans[row, START], spans[row, END] = start, start + length
    spans[row, NAME_START], spans[row, NAME_END] = name_start, name_start + name_length


@kernel
def split_fastq(
    text: Bytes, size: int, is_final: bool, bases: Bytes, qualities: Bytes, names: Bytes, spans: Ints
) -> SplitResult:
    """Copy the complete records of `text[:size]`, which must end with a newline if `is_final`.

    Quality lines are distinguished from headers by length alone, since they too may start with @.
    """
    consumed, offset, name_offset = 0, PADDING, PADDING
    incomplete = TRUNCATED if is_final else NO_ERROR
    for row in range(len(spans)):
        consumed = _skip_whitespace(text, consumed, size)
        if consumed == size:
            return row, consumed, NO_ERROR, 0, 0
        if text[consumed] != FASTQ_PREFIX:
            return row, consumed, MISSING_HEADER, 0, 0
        name_length, position = _copy_line(text, consumed + 1, size, names, name_offset)
        length = quality_count = 0
        while position < size and text[position] != PLUS:
            if text[position] == FASTQ_PREFIX:
                return row, consumed, MISSING_SEPARATOR, 0, 0
            line_length, position = _copy_line(text, position, size, bases, offset + length)
            length += line_length
        if position >= size:
            return row, consumed, incomplete, 0, 0
        if text[position + 1] == NEWLINE:
            position += 2
        else:  # the copy is discarded
            position = _copy_line(text, position, size, qualities, offset)[1]
        while quality_count < length and position < size:
            is_header = quality_count > 0 and text[position] == FASTQ_PREFIX
            line_length, position = _copy_line(text, position, size, qualities, offset + quality_count)
            if position <= size and quality_count + line_length > length:
                return (
                    row,
                    consumed,
                    LENGTH_MISMATCH,
                    length,
                    quality_count + (0 if is_header else line_length),
                )
            quality_count += line_length
        if quality_count < length or position > size:
            return row, consumed, incomplete, 0, 0
        _set_span(spans, row, offset, length, name_offset, name_length)
        consumed, offset, name_offset = position, offset + length, name_offset + name_length
    return len(spans), consumed, NO_ERROR, 0, 0


@inlined
def _remove_blanks(line: Bytes) -> int:
    """Remove spaces and tabs from `line` in place, and return its new length."""
    has_blanks = False
    for i in range(len(line)):
        has_blanks |= line[i] <= SPACE
    if not has_blanks:
        return len(line)
    length = 0
    for letter in line:
        line[length] = letter
        length += letter != SPACE and letter != TAB
    return length


@kernel
def split_fasta(
    text: Bytes, size: int, is_final: bool, bases: Bytes, qualities: Bytes, names: Bytes, spans: Ints
) -> SplitResult:
    """Copy the complete records of `text[:size]`: those that a header follows, and the last if `is_final`."""
    consumed, offset, name_offset = 0, PADDING, PADDING
    for row in range(len(spans)):
        consumed = _skip_whitespace(text, consumed, size)
        if consumed == size:
            return row, consumed, NO_ERROR, 0, 0
        name_length, position = _copy_line(text, consumed + 1, size, names, name_offset)
        end = offset
        while position < size and text[position] != FASTA_PREFIX:
            line_length, position = _copy_line(text, position, size, bases, end)
            end += _remove_blanks(bases[end : end + line_length])
        if position >= size and not is_final:
            return row, consumed, NO_ERROR, 0, 0
        _set_span(spans, row, offset, end - offset, name_offset, name_length)
        consumed, offset, name_offset = min(position, size), end, name_offset + name_length
    return len(spans), consumed, NO_ERROR, 0, 0


@kernel
def normalize_bases(bases: Bytes) -> int:
    """Rewrite each base as A, C, G, T or N. Return the index of the first illegal one, or `len(bases)`.

    Nearly all blocks are normalized already, and only pass through a loop that vectorises.
    """
    for start in range(0, len(bases), 1024):
        block, is_normalized = bases[start : start + 1024], True
        for i in range(len(block)):
            base = block[i]
            is_normalized &= (base == A) | (base == C) | (base == G) | (base == T) | (base == N)
        for i in range(0 if is_normalized else len(block)):
            if not _NORMALIZED_BASES[block[i]]:
                return start + i
            block[i] = _NORMALIZED_BASES[block[i]]
    return len(bases)
