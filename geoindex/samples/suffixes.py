"""The file name suffixes that the package recognises. All are lower case, and are matched in any case."""

import re
from collections.abc import Iterable

COMPRESSION_SUFFIXES = (".gz", ".gzip", ".bgz", ".bgzf", ".bz2", ".xz", ".zst", ".zstd")
SEQUENCE_SUFFIXES = (".fastq", ".fq", ".fasta", ".fa", ".fna", ".fas")
SIGNATURE_SUFFIX = ".sig"
ZIP_SUFFIX = ".zip"
SOURMASH_SUFFIXES = (SIGNATURE_SUFFIX, f"{SIGNATURE_SUFFIX}.gz", ZIP_SUFFIX)
ENCODED_SUFFIX = ".h5"
TABLE_SUFFIXES = (".tsv", ".csv", ".tab", ".biom", ".qza", ".kreport", ".kreport2", ".k2report", ".bracken")
GENERIC_SUFFIXES = (".txt", ".seq", ".dat", ".report", ".profile", ".json", ".xlsx")
"""These do not identify the kind of content."""


def _format_alternatives(suffixes: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, suffixes))})"


def _compile_suffix_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(f"{pattern}{_format_alternatives(COMPRESSION_SUFFIXES)}?$", re.IGNORECASE)


READS_SUFFIX = _compile_suffix_pattern(rf"{_format_alternatives(SEQUENCE_SUFFIXES)}(?:\.txt)?")
TABLE_SUFFIX = _compile_suffix_pattern(_format_alternatives(TABLE_SUFFIXES))
OTHER_SUFFIX = _compile_suffix_pattern(
    _format_alternatives((*SOURMASH_SUFFIXES, ENCODED_SUFFIX, *TABLE_SUFFIXES, *GENERIC_SUFFIXES)) + "*"
)
"""Matches every name, possibly with an empty match at its end."""
