"""Determining from their names whether two reads are mates."""

import numpy as np

from geoindex.reads.records import Records
from geoindex.reads.split import NAME_END, NAME_START, SPACE, TAB
from geoindex.runtime.arrays import Bytes, Ints
from geoindex.runtime.intrinsics import find_byte, find_lowest_bit
from geoindex.runtime.jit import inlined, kernel
from geoindex.runtime.simd import VECTOR_BYTES, Buffer, Value, simd

NAMES_DIFFER, SAME_STEM, SAME_ID = range(3)
INTERLEAVING_SAMPLE_SIZE = 64
"""The number of records that decide whether a file is interleaved."""

_BARCODE_PREFIX, _ONE, _FOUR, _R = b"#14R"
_SEPARATORS = tuple(b"/._-:")


@simd
def _match_difference_or_space(names: Buffer, start: Value, mate_names: Buffer, mate_start: Value) -> Value:
    characters = names.load(start)
    is_equal = characters.equals(mate_names.load(mate_start))
    return (~is_equal | characters.equals(SPACE) | characters.equals(TAB)).to_bits()


@inlined
def _measure_id(names: Bytes, start: int, end: int) -> tuple[int, int]:
    """Return the length of a read's id, and of its stem: the id without a mate number or a barcode."""
    stem_end = end = find_byte(names, TAB, start, find_byte(names, SPACE, start, end))
    if end - start >= 2 and _ONE <= names[end - 1] <= _FOUR:
        separator = end - 3 if names[end - 2] == _R else end - 2
        if separator >= start and names[separator] in _SEPARATORS:
            stem_end = separator
    return end - start, find_byte(names, _BARCODE_PREFIX, start, stem_end) - start


@kernel
def _compare_names(names: Bytes, spans: Ints, mate_names: Bytes, mate_spans: Ints, relations: Bytes) -> None:
    for row in range(len(relations)):
        start, end = spans[row, NAME_START], spans[row, NAME_END]
        mate_start, mate_end = mate_spans[row, NAME_START], mate_spans[row, NAME_END]
        max_length, common_length = min(end - start, mate_end - mate_start), 0
        while common_length < max_length:
            bits = _match_difference_or_space(
                names, start + common_length, mate_names, mate_start + common_length
            )
            if bits:
                common_length += find_lowest_bit(bits)
                break
            common_length += VECTOR_BYTES
        if (
            common_length < max_length
            and names[start + common_length] == mate_names[mate_start + common_length]
        ):
            relations[row] = SAME_ID  # both ids end at this space
            continue
        common_length = min(common_length, max_length)
        id_length, stem_length = _measure_id(names, start, end)
        mate_id_length, mate_stem_length = _measure_id(mate_names, mate_start, mate_end)
        if common_length == id_length == mate_id_length:
            relations[row] = SAME_ID
        elif common_length >= stem_length == mate_stem_length:
            relations[row] = SAME_STEM


def compare_read_names(first: Records, second: Records) -> Bytes:
    """Return NAMES_DIFFER, SAME_STEM or SAME_ID for each row."""
    relations = np.zeros(min(len(first), len(second)), np.uint8)
    _compare_names(first.names, first.spans, second.names, second.spans, relations)
    return relations


def is_interleaved(head: Records) -> bool:
    """Return True if names match more closely within consecutive pairs of `head` than across them.

    Sequential numbering alone matches equally in both.
    """
    head = head[:INTERLEAVING_SAMPLE_SIZE]
    within, across = compare_read_names(head[::2], head[1::2]), compare_read_names(head[1::2], head[2::2])
    if not len(across):
        first_name = head.get_name(0)
        return len(within) == 1 and bool(within[0]) and ("/1" in first_name or " 1:" in first_name)
    return bool(within.min() > across.min())
