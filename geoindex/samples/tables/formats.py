"""Open an abundance table, detect its format from its content, and parse it."""

import csv
import io
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from geoindex.errors import GeoindexError
from geoindex.reads.stream import DECOMPRESSION_ERRORS, open_bytes
from geoindex.samples.file_kinds import HDF5_MAGIC, ZIP_MAGIC
from geoindex.samples.sheets.columns import normalize_column_name
from geoindex.samples.tables.biom import find_artifact_table, parse_biom
from geoindex.samples.tables.delimited import DelimitedParser
from geoindex.samples.tables.layout import detect_layout, is_comment
from geoindex.samples.tables.profilers import is_kraken_report, parse_kraken_report, select_profiler_columns
from geoindex.samples.tables.table import RawTable
from geoindex.samples.text_decoding import SUPPORTED_ENCODINGS, detect_encoding
from geoindex.samples.workbook import read_worksheets

MAX_TABLE_BYTES = 8 << 30
"""The limit on a table's decompressed size."""
MAX_LINE_LENGTH = 64 << 20
_CORRUPTION_ERRORS: tuple[type[Exception], ...] = (*DECOMPRESSION_ERRORS, zipfile.BadZipFile, csv.Error)
_ENCODING_SAMPLE_BYTES = 4 << 20
_LAYOUT_LINES = 200
_LAYOUT_CHARACTERS = 1 << 20
_MIN_LAYOUT_LINES = 20


def parse_table_file(path: Path) -> RawTable:
    """Parse the abundance table at `path`, which may be compressed."""
    try:
        with open_bytes(path) as stream:
            head = stream.read(_ENCODING_SAMPLE_BYTES)
            if head.lstrip().startswith((HDF5_MAGIC, b"{")):
                return parse_biom(path, head + _read_to_limit(path, stream))
            if head.startswith(ZIP_MAGIC):
                return _parse_archive(path, head + _read_to_limit(path, stream))
        is_partial = len(head) == _ENCODING_SAMPLE_BYTES
        encoding = detect_encoding(head[: head.rfind(b"\n")] if is_partial else head)
        if encoding is None:
            raise GeoindexError(f"{path} is neither a BIOM table nor {SUPPORTED_ENCODINGS} text.")
        with open_bytes(path) as stream:
            text = io.TextIOWrapper(stream, encoding)
            return _parse_text(path, _iterate_lines(path, text))
    except UnicodeError as error:
        raise GeoindexError(f"{path} is not {error.args[0]} text throughout. Save it as UTF-8.") from error
    except _CORRUPTION_ERRORS as error:
        raise GeoindexError(f"{path} is truncated or corrupt ({error}).") from error


def _make_size_error(path: Path) -> GeoindexError:
    return GeoindexError(
        f"{path} exceeds the limits for an abundance table: {MAX_TABLE_BYTES >> 30} GiB decompressed, "
        f"and {MAX_LINE_LENGTH >> 20} MiB in a line. Split it by sample."
    )


def _read_to_limit(path: Path, stream: io.BufferedIOBase | IO[bytes]) -> bytes:
    buffer = io.BytesIO()
    while block := stream.read(1 << 20):
        buffer.write(block)
        if buffer.tell() > MAX_TABLE_BYTES:
            raise _make_size_error(path)
    return buffer.getvalue()


def _iterate_lines(path: Path, text: IO[str]) -> Iterator[str]:
    total_length = 0
    for line in iter(partial(text.readline, MAX_LINE_LENGTH), ""):
        total_length += len(line)
        if len(line) == MAX_LINE_LENGTH or total_length > MAX_TABLE_BYTES:
            raise _make_size_error(path)
        yield line


def _parse_archive(path: Path, data: bytes) -> RawTable:
    """Parse a QIIME 2 artifact, or the first visible worksheet of a workbook that is not empty."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if member := find_artifact_table(archive):
            with archive.open(member) as stream:
                return parse_biom(path, _read_to_limit(path, stream))
        if "xl/workbook.xml" in archive.namelist():
            text = io.StringIO()
            grid = next(filter(None, read_worksheets(path, data).values()), [])
            csv.writer(text, delimiter="\t", lineterminator="\n").writerows(grid)
            return _parse_text(path, io.StringIO(text.getvalue()))
    raise GeoindexError(
        f"{path} is an archive without a feature table. A QIIME 2 artifact must be of the type FeatureTable; "
        "extract reads with `qiime tools export`."
    )


def _parse_text(path: Path, lines: Iterator[str]) -> RawTable:
    head: list[str] = []
    data_line_count = character_count = 0
    for line in lines:
        head.append(line)
        data_line_count += bool(line.strip()) and not is_comment(line)
        character_count += len(line)
        if data_line_count >= (_MIN_LAYOUT_LINES if character_count > _LAYOUT_CHARACTERS else _LAYOUT_LINES):
            break
    if is_kraken_report(head):
        return parse_kraken_report(path, chain(head, lines))
    layout = detect_layout(head)
    if layout is None:
        raise GeoindexError(
            f"{path} is not an abundance table: expected a header and rows of numbers, separated by tabs, "
            f"commas or semicolons, but it {f'starts with {head[0][:60]!r}' if head else 'is empty'}."
        )
    if {"reads1", "fastq_1"} & set(map(normalize_column_name, layout.text_columns)):
        raise GeoindexError(
            f"{path} seems to be a sample sheet, not an abundance table. Pass it with --sheet."
        )
    if profiler_layout := select_profiler_columns(layout):
        table = DelimitedParser(path, profiler_layout).parse_lines(chain(head, lines))
        return replace(table, sample_axis="columns", text_columns={})
    if not layout.value_columns:
        examples = "".join(f" ({cell!r} is not a number)" for cell in list(layout.text_columns.values())[:1])
        raise GeoindexError(f"{path} is not an abundance table: it has no numeric column{examples}.")
    return DelimitedParser(path, layout).parse_lines(chain(head, lines))
