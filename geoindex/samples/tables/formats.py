"""The registry of table formats. Open an abundance table, identify its format, and parse it."""

import codecs
import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from geoindex.errors import GeoindexError, warn
from geoindex.reads.stream import DECOMPRESSION_ERRORS, open_bytes
from geoindex.runtime.formatting import format_truncated_list
from geoindex.samples.file_kinds import HDF5_MAGIC, WORKBOOK_MAGIC, ZIP_MAGIC
from geoindex.samples.tables.biom import check_buffered_size, parse_artifact, parse_biom
from geoindex.samples.tables.layout import (
    TextLayout,
    detect_layout,
    is_comment,
    is_name_header,
    score_table_rows,
)
from geoindex.samples.tables.matrix import MatrixParser
from geoindex.samples.tables.names import (
    FEATURE_HEADERS,
    SAMPLE_HEADERS,
    VALUE_HEADERS,
    compact_header,
    is_feature_header,
    is_value_header,
)
from geoindex.samples.tables.numbers import is_number
from geoindex.samples.tables.reports import ReportColumns, parse_report
from geoindex.samples.tables.table import RawTable
from geoindex.samples.text import choose_delimiter, decode_lines, normalize_name, split_line
from geoindex.samples.workbook import read_worksheets

MAX_TABLE_BYTES = 8 << 30
"""The limit on the decompressed size of a text table."""
_CORRUPTION_ERRORS: tuple[type[Exception], ...] = (*DECOMPRESSION_ERRORS, zipfile.BadZipFile, csv.Error)
_HEAD_BYTES = 4 << 20
_BLOCK_BYTES = 1 << 18
_LAYOUT_LINES = 200
_LAYOUT_CHARACTERS = 1 << 18
_MIN_LAYOUT_LINES = 20
_IDENTIFYING_COLUMNS = 16
"""A format is identified by this many leading cells of its header, and as many trailing ones."""


@dataclass(frozen=True)
class TextFormat:
    name: str
    header_keys: str
    """The columns that identify the format, as `compact_header` spells them, separated by spaces."""
    columns: ReportColumns | None = None
    """None for a format that is refused."""

    def matches(self, header: Sequence[str], keys: Sequence[str]) -> bool:
        suffix = self.columns.value if self.columns and self.columns.value.startswith("_") else ""
        return set(self.header_keys.split()) <= set(keys) and any(name.endswith(suffix) for name in header)


_KRAKEN_HEADER = ("percentage", "reads", "direct reads", "minimizers", "distinct", "rank", "taxid", "name")
_KRAKEN_COLUMNS = ReportColumns("name", "reads", taxid="taxid", rank="rank")
_MEGAN_COLUMNS = ReportColumns("taxon", "reads")
"""`rma2info --ranks` has no header. Its counts exclude descendants, so every rank is kept."""
_MOTHUR_KEYS = (["label", "group", "numotus"], ["label", "group", "numasvs"])
TEXT_FORMATS = (
    TextFormat(
        "a Bracken report", "name newestreads", ReportColumns("name", "newestreads", taxid="taxonomyid")
    ),
    TextFormat(
        "combined Bracken reports",
        "name taxonomyid taxonomylvl",
        ReportColumns("name", "_num", taxid="taxonomyid"),
    ),
    TextFormat(
        "combined Kraken reports",
        "totall lvltype name",
        ReportColumns("name", "_all", taxid="taxid", rank="lvltype"),
    ),
    TextFormat(
        "a KrakenUniq report",
        "reads taxreads rank taxname",
        ReportColumns("taxname", "reads", taxid="taxid", rank="rank"),
    ),
    TextFormat(
        "a MetaPhlAn or sylph-tax profile",
        "cladename relativeabundance",
        ReportColumns("cladename", "relativeabundance", is_relative=True),
    ),
    TextFormat(
        "a kaiju2table summary",
        "file reads taxonname",
        ReportColumns("taxonname", "reads", sample_file="file", taxid="taxonid"),
    ),
    TextFormat(
        "a sylph profile",
        "samplefile genomefile taxonomicabundance",
        ReportColumns(
            "genomefile",
            "taxonomicabundance",
            sample_file="samplefile",
            contig="contigname",
            is_relative=True,
        ),
    ),
    TextFormat("a sample sheet (pass it with --sheet)", "reads1"),
    TextFormat("a sample sheet (pass it with --sheet)", "fastq1"),
    TextFormat("the output of `sylph query` (use `sylph profile`)", "samplefile adjustedani"),
    TextFormat("a mothur tax.summary (use the shared file)", "taxlevel rankid"),
    TextFormat("a Centrifuge summary (use centrifuge-kreport)", "taxrank numreads"),
    TextFormat("Centrifuge's classification of each read (use centrifuge-kreport)", "readid seqid"),
    TextFormat("mOTUs' counts of marker genes (use its profile)", "insertraw insertnorm"),
    TextFormat("the output of sourmash gather", "intersectbp fmatch"),
    TextFormat("a KMCP profile", "percentage chunksfrac"),
    TextFormat("a CAMI profile", "taxpath percentage"),
    TextFormat("DADA2's read statistics", "input filtered nonchim"),
    TextFormat("DADA2's read statistics", "input filtered nonchimeric"),
    TextFormat("the output of seqkit stats", "numseqs sumlen"),
)
"""The first match applies. Other text is a Kraken report, a mothur shared file, long format or a matrix."""


def parse_table_file(path: Path) -> RawTable:
    """Parse the abundance table at `path`, which may be compressed."""
    try:
        with open_bytes(path) as stream:
            head = stream.read(_HEAD_BYTES)
            blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
            if not head.lstrip().startswith((HDF5_MAGIC, b"{", *WORKBOOK_MAGIC)):
                if len(head) == _HEAD_BYTES and not head.startswith(
                    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
                ):
                    head += stream.readline(_HEAD_BYTES)  # ends the head at a character boundary
                return _parse_text(path, decode_lines(path, head, _limit_size(path, len(head), blocks)))
            # The size is checked in a pass that buffers nothing.
            byte_count = len(head)
            for block in blocks:
                check_buffered_size(path, byte_count := byte_count + len(block))
        if byte_count > len(head):
            with open_bytes(path) as stream:
                head = stream.read(byte_count)
        return _parse_archive(path, head) if head.startswith(WORKBOOK_MAGIC) else parse_biom(path, head)
    except _CORRUPTION_ERRORS as error:
        raise GeoindexError(f"{path} is truncated or corrupt ({error}).") from error


def _limit_size(path: Path, byte_count: int, blocks: Iterable[bytes]) -> Iterator[bytes]:
    for block in blocks:
        if (byte_count := byte_count + len(block)) > MAX_TABLE_BYTES:
            raise GeoindexError(
                f"{path} exceeds the limit for a table, {MAX_TABLE_BYTES >> 30} GiB decompressed. "
                "Split it by sample."
            )
        yield block


def _parse_archive(path: Path, data: bytes) -> RawTable:
    """Parse a QIIME 2 artifact, or the first visible worksheet of a workbook that is not empty."""
    if data.startswith(ZIP_MAGIC) and (table := parse_artifact(path, zipfile.ZipFile(io.BytesIO(data)))):
        return table
    grid = next((grid for grid in read_worksheets(path, data).values() if any(map(any, grid))), [])
    return _parse_text(path, map(_join_cells, grid))


def _join_cells(cells: Iterable[str]) -> str:
    """Return a tab-separated line that `split_line` splits into `cells`."""
    cells = (cell.replace("\t", " ").replace("\n", " ") for cell in cells)
    return "\t".join('"{}"'.format(cell.replace('"', '""')) if '"' in cell else cell for cell in cells)


def _parse_text(path: Path, lines: Iterator[str]) -> RawTable:
    head: list[str] = []
    data_line_count = character_count = 0
    for line in lines:
        head.append(line)
        data_line_count += bool(line.strip()) and not line.startswith("#")
        character_count += len(line)
        if data_line_count >= (_MIN_LAYOUT_LINES if character_count > _LAYOUT_CHARACTERS else _LAYOUT_LINES):
            break
    last_lines = [line for line in head if line.strip(' \t,;"')][-10:]
    delimiter = choose_delimiter(last_lines, score_table_rows, "\t;,") or "\t"
    # Names hold spaces, so a space is the delimiter only if no other one separates numbers.
    has_numbers = any(is_number(cell) for line in last_lines for cell in split_line(line, delimiter)[1:])
    if (
        not has_numbers
        and "\t" not in "".join(last_lines)
        and choose_delimiter(last_lines, score_table_rows, " ")
    ):
        lines = (_join_cells(split_line(line.strip(), " ")) for line in chain(head, lines))
        head, delimiter = list(islice(lines, len(head))), "\t"
    all_lines = chain(head, lines)

    def parse_rows_as_report(columns: ReportColumns, header: Sequence[str], first_line: int) -> RawTable:
        numbered_lines = islice(enumerate(all_lines, 1), first_line, None)
        rows = ((number, split_line(line, delimiter)) for number, line in numbered_lines)
        # Concatenated reports repeat their header.
        data_rows = (
            (number, row)
            for number, row in rows
            if "".join(row).strip() and row != header and not is_comment(row, len(header))
        )
        return parse_report(path, columns, header, data_rows)

    for number, line in enumerate(head):
        cells = [cell.strip() for cell in split_line(line, delimiter)]
        if kraken_header := _match_kraken_row(cells):
            return parse_rows_as_report(_KRAKEN_COLUMNS, kraken_header, number)
        if len(cells) == 3 and re.fullmatch(r"[-DKPCOFGSV]\t.*\t\d+\.0", "\t".join(cells)) and number == 0:
            return parse_rows_as_report(_MEGAN_COLUMNS, ("rank", "taxon", "reads"), 0)
        if not line.startswith(("#", "@")) and any(map(is_number, cells[1:])):
            break  # a header precedes the first row of numbers
        keys = list(map(compact_header, cells[:_IDENTIFYING_COLUMNS] + cells[-_IDENTIFYING_COLUMNS:]))
        if keys[:3] in _MOTHUR_KEYS:
            return _parse_mothur_shared(
                path, cells, delimiter, islice(all_lines, number + 1, None), number + 1
            )
        for text_format in TEXT_FORMATS:
            if text_format.matches(cells, keys):
                if text_format.columns is None:
                    raise GeoindexError(
                        f"{path} is not an abundance table, but seems to be {text_format.name}."
                    )
                return parse_rows_as_report(text_format.columns, cells, number + 1)

    layout = detect_layout(head, delimiter)
    if layout is None:
        raise GeoindexError(
            f"{path} is not an abundance table: expected a header and rows of numbers, "
            f"but it {f'starts with {head[0][:60]!r}' if head else 'is empty'}."
        )
    if not layout.value_columns:
        examples = "".join(
            f" ({cell[:60]!r} is not a number)" for cell in list(layout.text_columns.values())[:1]
        )
        raise GeoindexError(f"{path} is not an abundance table: it has no numeric column{examples}.")
    if columns := _find_long_columns(layout, head):
        return parse_rows_as_report(columns, layout.header, layout.first_data_line)
    _check_header(path, layout)
    table = MatrixParser(path, layout).parse_lines(all_lines)
    _check_matrix(path, table)
    return table


def _match_kraken_row(cells: Sequence[str]) -> Sequence[str] | None:
    """Return the header of a Kraken report if `cells` are a row of one, with or without minimizer counts."""
    if len(cells) not in (6, 8) or not re.fullmatch(r"[URDKPCOFGS]\d*|-", cells[-3]):
        return None
    is_report = all(map(is_number, [*cells[1:-3], cells[-2]])) and not is_number(cells[-1])
    return (*_KRAKEN_HEADER[: len(cells) - 3], *_KRAKEN_HEADER[-3:]) if is_report else None


def _parse_mothur_shared(
    path: Path, header: Sequence[str], delimiter: str, lines: Iterable[str], first_line: int
) -> RawTable:
    """Parse the rows of the first label, as mothur's own commands do. Each label is another clustering."""
    labels: dict[str, None] = {}

    def blank_other_labels(line: str) -> str:
        if (label := line.partition(delimiter)[0].strip()) not in ("", header[0]):
            labels.setdefault(label)
        return line if label == next(iter(labels), None) else ""

    header = [name for name in map(normalize_name, header) if name]
    if len(header) == 3:
        raise GeoindexError(f"{path} is a mothur shared file whose header names no OTU.")
    layout = TextLayout(delimiter, header, first_line, [1], range(3, len(header)), {})
    table = MatrixParser(path, layout).parse_lines(chain([""] * first_line, map(blank_other_labels, lines)))
    first_label, *other_labels = labels
    if other_labels:
        warn(f"{path}: only the label {first_label} is read, not {format_truncated_list(other_labels)}.")
    return replace(table, sample_axis="rows", is_relative=False)


def _find_long_columns(layout: TextLayout, head: Sequence[str]) -> ReportColumns | None:
    """Return the columns of a table that has a row for each pair of a sample and a feature, or None."""
    if len(layout.value_columns) > 1000:
        return None
    keys = list(map(compact_header, layout.header))
    sample, feature, value = (
        next((name for name in names if name in keys), "")
        for names in ((*SAMPLE_HEADERS, "variable"), (*FEATURE_HEADERS, "name", "variable"), VALUE_HEADERS)
    )
    if sample == feature == "variable":  # the output of melt, whose other column is the table's row names
        sample = feature = ""
    if not (sample and feature and value):
        return None
    # A matrix with samples in rows may have the metadata `species` and `reads`, but lists each sample once.
    rows = (split_line(line, layout.delimiter) for line in head[layout.first_data_line :])
    names = [row[keys.index(sample)] for row in rows if len(row) >= len(keys)]
    is_long = len(set(names)) < len(names) or len(layout.value_columns) <= 3 or value == "abundance"
    return ReportColumns(feature, value, sample, is_relative=None) if is_long else None


def _check_header(path: Path, layout: TextLayout) -> None:
    """Raise if the header is a row of data, as in the per-read output of Kraken, DIAMOND and BLAST."""
    names = [layout.header[index] for index in layout.value_columns]
    other_names = [layout.header[layout.name_columns[0]], *layout.text_columns]
    if any(name and is_name_header(name) for name in other_names):
        return
    has_measurements = any(name == "0" or re.search(r"\de|\.0$|\.\d{3}", name) for name in names)
    is_data = all(is_number(name) or name == "-" for name in names) and (
        layout.text_columns or has_measurements or len(set(names)) < len(names) or layout.name_columns[0] > 0
    )
    if (is_data and other_names[0]) or re.fullmatch(r"0\.\d+", other_names[0]):
        raise GeoindexError(
            f"{path} is not an abundance table: line {layout.first_data_line} holds data, where a header of "
            f"sample or feature names is expected ({format_truncated_list(list(layout.header))[:200]})."
        )


def _check_matrix(path: Path, table: RawTable) -> None:
    """Raise if `table` is a distance matrix, or is in long format under unknown headers."""
    row_count = len(table.row_names)
    if row_count > 2 and table.row_names == table.column_names and not (table.values != table.values.T).nnz:
        raise GeoindexError(f"{path} is not an abundance table, but seems to be a matrix of distances.")
    # Repeated genera beside their families are a matrix, whose equal names are summed.
    is_taxonomy = all(map(is_feature_header, [table.id_header, *table.text_columns]))
    has_pairs = table.text_columns and not is_taxonomy and len(set(table.row_names)) < 0.9 * row_count
    if has_pairs and any(name and is_value_header(name) for name in table.column_names[:50]):
        raise GeoindexError(
            f"{path} seems to be in long format, since its column {table.id_header!r} repeats names. "
            "Name its three columns sample, feature and value."
        )
