"""Identifying a file that holds neither FASTA nor FASTQ."""

from geoindex.reads.stream import detect_compression

WHITESPACE = b" \t\r\n"

_DESCRIPTIONS_BY_MAGIC = (
    ((b"BAM\x01", b"CRAM", b"@HD\t", b"@SQ\t"), "BAM, CRAM or SAM. Convert it with `samtools fastq`"),
    ((b"PK\x03\x04",), "a zip archive. Unpack it"),
    ((b"NCBI.sra",), "an SRA archive. Convert it with `fasterq-dump`"),
    ((b"<",), "an HTML or XML page, such as a failed download leaves. Download it again"),
    ((b"\xff\xfe", b"\xfe\xff"), "UTF-16 text. Save it as plain text"),
    ((b"\x89HDF",), "an HDF5 file. An encoded sample's name must end in .h5"),
)


def detect_foreign_format(head: bytes) -> str | None:
    """Describe the file whose decompressed content starts with `head`, unless it is FASTA or FASTQ."""
    if head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
        return "seems to be a tar archive. Unpack it."
    if detect_compression(head):
        return "seems to be compressed twice. Decompress it once."
    text = head.lstrip(WHITESPACE)
    for magics, description in _DESCRIPTIONS_BY_MAGIC:
        if text.startswith(magics):
            return f"seems to be {description}."
    if text[:1] not in (b"@", b">", b""):
        return f"is neither FASTQ nor FASTA: expected @ or > at its start, found {repr(text[:20])[1:]}."
    if b"\n" not in text and b"\r" in text.rstrip():
        return "has lines that end in a bare carriage return. Convert it with `mac2unix`."
    return None
