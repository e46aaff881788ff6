"""Parse tables whose columns have fixed meanings: the reports of taxonomic profilers, and long format."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from scipy.sparse import csr_array

from geoindex.errors import GeoindexError
from geoindex.samples.suffixes import READS_SUFFIX
from geoindex.samples.tables.names import RANK_NAMES, compact_header, is_placeholder_name
from geoindex.samples.tables.numbers import detect_decimal_mark, parse_abundance
from geoindex.samples.tables.table import RawTable
from geoindex.samples.text import normalize_name

_RANK_CODES = "DKPCOFGS"
_RANK_LEVELS = {
    **{f"R{depth}": depth for depth in range(1, 8)},  # GTDB databases, whose taxa have no NCBI rank
    **{code: level for level, code in enumerate(_RANK_CODES, 11)},
    **{name: level for level, name in enumerate(RANK_NAMES[1:], 11)},
    "domain": 11,
}
_PROFILER_SUFFIX = re.compile(
    r"((^|[._-])(profiled?|(taxonomic|bugs).(profile|list)|metaphlan\d?|kraken(2|uniq)?|k2|bracken(.species)?"
    r"|[kb]?report|kaiju|centrifuge|sylphmpa|out)){1,5}$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ReportColumns:
    """The meaning of a report's columns. Each is named as `compact_header` spells it."""

    feature: str
    value: str
    """A column, or from an underscore on, the suffix of one column for each sample."""
    sample: str = ""
    sample_file: str = ""
    """The column of the profiled file's path, which names the sample."""
    taxid: str = ""
    rank: str = ""
    contig: str = ""
    is_relative: bool | None = False


def strip_profiler_suffix(name: str) -> str:
    """Return `name` without an ending such as `_profile` or `.kraken2.report`."""
    return _PROFILER_SUFFIX.sub("", name)


def parse_report(
    path: Path, columns: ReportColumns, header: Sequence[str], rows: Iterable[tuple[int, Sequence[str]]]
) -> RawTable:
    """Return features by samples. `rows` are the cells below `header`, each with its line number."""
    index_by_key = {compact_header(name): index for index, name in reversed(list(enumerate(header)))}
    feature, sample, taxid, rank, contig = (
        index_by_key.get(key) if key else None
        for key in (
            columns.feature,
            columns.sample or columns.sample_file,
            columns.taxid,
            columns.rank,
            columns.contig,
        )
    )
    if columns.value.startswith("_"):
        value_columns = [
            (index, name.removesuffix(columns.value))
            for index, name in enumerate(header)
            if name.endswith(columns.value) and name != "tot_all"
        ]
    else:
        value_columns = [(index_by_key[columns.value], "")]
    min_width = 1 + max(index or 0 for index in (feature, sample, taxid, rank, contig, *dict(value_columns)))

    sample_names = [name for _, name in value_columns] if sample is None else []
    sample_indices: dict[str, int] = {}
    taxon_indices: dict[tuple[str, ...], int] = {}
    cells: list[tuple[int, int, str, int]] = []
    for number, row in rows:
        if len(row) < min_width or "".join(row[len(header) :]).strip():
            raise GeoindexError(
                f"{path}, line {number}: expected the {len(header)} cells {', '.join(header[:10])}, "
                f"but found {len(row)}. The file may be truncated."
            )
        taxon = tuple("" if index is None else row[index].strip() for index in (feature, taxid, rank, contig))
        taxon_index = taxon_indices.setdefault(taxon, len(taxon_indices))
        for column, (index, _) in enumerate(value_columns):
            if sample is not None:
                column = sample_indices.setdefault(row[sample].strip(), len(sample_indices))
            if row[index] != "0":
                cells.append((taxon_index, column, row[index].strip(), number))
    sample_names += _name_samples_after_files(sample_indices) if columns.sample_file else sample_indices
    sample_names = list(map(normalize_name, sample_names))

    taxa = list(taxon_indices)
    names = _name_taxa(taxa, has_taxids=taxid is not None)
    is_kept = np.array([name is not None for name in names], bool)
    decimal_mark = detect_decimal_mark({cell[2] for cell in cells})
    value_by_text: dict[str, float] = {}
    errors: dict[int, str] = {}
    values = np.zeros(len(cells))
    for index, (taxon_index, column, text, number) in enumerate(cells):
        try:
            if text not in value_by_text:
                value_by_text[text] = parse_abundance(text, decimal_mark)
            values[index] = value_by_text[text]
        except ValueError as error:
            errors.setdefault(column, f", line {number} ({taxa[taxon_index][0][:200]!r}): {error}.")
    coordinates = np.array([cell[:2] for cell in cells], np.int32).reshape(-1, 2).T
    matrix = csr_array((values, tuple(coordinates)), (len(taxa), len(sample_names)))
    if rank is not None:
        # A clade's count includes its descendants, so one rank is kept: the finest that has reads.
        levels = np.array([_get_rank_level(taxon[2], taxon[0]) for taxon in taxa], int)
        is_kept &= levels == max(levels[is_kept & (matrix.sum(axis=1) > 0)].max(initial=0), 1)
    # An invalid cell fails its sample whichever row it is in, which the row index -1 denotes.
    invalid_cells = [(-1, column, message) for column, message in errors.items()]
    kept_names = [name or "" for name, keep in zip(names, is_kept, strict=True) if keep]
    return RawTable(
        kept_names,
        sample_names,
        matrix[is_kept],
        invalid_cells,
        "columns",
        columns.is_relative,
        columns.feature,
    )


def _get_rank_level(rank: str, name: str) -> int:
    """Return a number that grows from domain to species, or 0 for another rank."""
    if name[1:3] == "__" and rank[:1] in ("R", "-"):
        rank = name[0].upper()
    return _RANK_LEVELS.get(rank, 0)


def _name_taxa(taxa: Sequence[tuple[str, ...]], has_taxids: bool) -> list[str | None]:
    """Name each (name, taxid, rank, contig), or give None for unclassified reads.

    A placeholder such as `uncultured` gets its taxid. So does a homonym, unless it has the lowest one.
    """
    taxids_by_name = defaultdict(list)
    for name, taxid, rank, _ in taxa:
        taxids_by_name[name, rank].append((len(taxid), taxid))
    lowest_taxids = {key: min(taxids)[1] for key, taxids in taxids_by_name.items()}
    names: list[str | None] = []
    for name, taxid, rank, contig in taxa:
        if has_taxids and taxid in ("0", "NA", "-1"):
            names.append(None)
        elif has_taxids and (not name or is_placeholder_name(name) or taxid != lowest_taxids[name, rank]):
            names.append(f"{normalize_name(name)} (taxid {taxid})")
        elif contig:  # sylph's viral databases have many genomes in one file
            names.append(f"{name.rpartition('/')[2]} {contig.split()[0]}")
        else:
            names.append(normalize_name(name))
    return names


def _name_samples_after_files(paths: Mapping[str, int]) -> list[str]:
    """Return each file's name without its suffixes, or the whole paths if two names would be equal."""
    stems = (READS_SUFFIX.sub("", PureWindowsPath(path).name) for path in paths)
    names = [strip_profiler_suffix(re.sub(r"\.(tsv|txt)$", "", stem)) for stem in stems]
    return names if len(set(names)) == len(names) else list(paths)
