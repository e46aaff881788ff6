"""Match the rows of a metadata table to samples, by name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from geoindex.errors import GeoindexError, warn
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.samples.filenames.arguments import warn_about_files
from geoindex.samples.sheets.columns import (
    QIIME_ID_HEADERS,
    find_candidate_columns,
    normalize_column_name,
    score_header,
)
from geoindex.samples.sheets.rows import (
    SheetRow,
    SheetSource,
    SheetTable,
    ValidationErrors,
    get_sheet_name,
    read_table,
)

_KNOWN_HEADER_SCORE = 1 << 20
_NUMBER = re.compile(r"[-\d.,]+")
_PUNCTUATION = re.compile(r"[\W_]")


@dataclass(frozen=True)
class MetadataJoin:
    """`rows_by_sample` has the matched samples. `id_key` is the column that their names are in."""

    id_key: str
    rows_by_sample: Mapping[str, Sequence[SheetRow]]


def read_metadata(source: SheetSource) -> SheetTable:
    """Read a metadata table. Unlike a sheet, it may have its sample names under any header."""
    errors = ValidationErrors(get_sheet_name(source))
    table = read_table(source, errors, _score_metadata_header)
    errors.raise_if_any()
    return table


def _score_metadata_header(cells: Sequence[str]) -> int:
    """Prefer a row with a known header for the sample names, and otherwise the first row of full width."""
    if len(cells) < 2 or any("\t" in cell.strip() for cell in cells):
        return 0
    # R and pandas leave the header of the row names blank.
    filled_count = len({cell.strip() for cell in cells[1:]} - {""})
    is_known = score_header(cells[:1]) or (score_header(cells) and not any(map(_NUMBER.fullmatch, cells)))
    return filled_count + _KNOWN_HEADER_SCORE * bool(is_known)


def list_id_columns(source: SheetSource, table: SheetTable, id_column: str | None) -> list[str]:
    """Return the keys of the columns that `id_column` or their headers declare to hold the sample names."""
    first_key, first_header = next(iter(table.headers.items()))
    if id_column is not None:
        return [find_column(source, table, id_column, "sample names")]
    if first_header.lower() in QIIME_ID_HEADERS:
        return [first_key]
    return find_candidate_columns(table.headers).get("sample", [first_key])


def find_column(source: SheetSource, table: SheetTable, name: str, content: str) -> str:
    """Return the key of the column `name`, or raise GeoindexError. `content` is for the message."""
    if (key := normalize_column_name(name)) not in table.headers:
        raise GeoindexError(
            f"{get_sheet_name(source)} has no column {name!r} to take the {content} from "
            f"(the columns are {format_truncated_list(list(table.headers.values()), 50)})."
        )
    return key


def _choose_join(
    source: SheetSource,
    table: SheetTable,
    aliases_by_sample: Mapping[str, Sequence[str]],
    id_column: str | None,
) -> MetadataJoin:
    id_keys = list_id_columns(source, table, id_column)
    joins = [MetadataJoin(key, _match_rows(table.rows, key, aliases_by_sample)) for key in id_keys]
    match_count = max(len(join.rows_by_sample) for join in joins)
    is_declared = id_column is not None or table.headers[id_keys[0]].lower() in QIIME_ID_HEADERS
    if id_column is None and (
        not match_count or (not is_declared and 2 * match_count < len(aliases_by_sample))
    ):
        # Numbers match numeric names by chance, so other columns match only by text.
        for key in (key for key in table.headers if key not in id_keys):
            rows = [row for row in table.rows if not _NUMBER.fullmatch(row.get_text(key))]
            joins.append(MetadataJoin(key, _match_rows(rows, key, aliases_by_sample)))
    join = max(joins, key=lambda join: len(join.rows_by_sample))
    if not join.rows_by_sample:
        sample_names = format_truncated_list([repr(name) for name in aliases_by_sample], 3)
        ids = format_truncated_list([repr(row.get_text(join.id_key)) for row in table.rows], 3)
        raise GeoindexError(
            f"{get_sheet_name(source)} has no column with the samples' names: "
            f"the samples are {sample_names}, and its column {table.headers[join.id_key]} has {ids}. "
            "--id-column selects another."
        )
    for other in joins:
        for name, rows_of_sample in other.rows_by_sample.items():
            if (first_rows := join.rows_by_sample.get(name)) and rows_of_sample[0] not in first_rows:
                raise GeoindexError(
                    f"{get_sheet_name(source)} has the sample {name!r} in row {first_rows[0].number} under "
                    f"{table.headers[join.id_key]}, and in row {rows_of_sample[0].number} under "
                    f"{table.headers[other.id_key]}. Pass --id-column with the column of the sample names."
                )
    return join


def join_metadata(
    source: SheetSource,
    table: SheetTable,
    aliases_by_sample: Mapping[str, Sequence[str]],
    id_column: str | None,
) -> MetadataJoin:
    """Match the rows of `table` to samples, and warn about the rest on both sides.

    Args:
        source: The origin of `table`, for messages.
        table: The metadata.
        aliases_by_sample: The names that each sample may have in the table, by descending priority.
        id_column: The column of the sample names, or None to take it from the headers.

    Raises:
        GeoindexError: No column matches a sample, or two columns give one sample different rows.
    """
    join, name = _choose_join(source, table, aliases_by_sample, id_column), get_sheet_name(source)
    matched_numbers = {row.number for rows in join.rows_by_sample.values() for row in rows}
    unmatched_samples = [name for name in aliases_by_sample if name not in join.rows_by_sample]
    unmatched_ids = [
        row.get_text(join.id_key) or f"(row {row.number})"
        for row in table.rows
        if row.number not in matched_numbers
    ]
    for description, names in {
        f"{format_count(len(unmatched_samples), 'sample')} without a row in the metadata": unmatched_samples,
        f"{format_count(len(unmatched_ids), 'row')} of the metadata without a sample's data": unmatched_ids,
    }.items():
        if names:
            warn(f"{name}: left out of the sheet, {description}: {', '.join(names)}")
    if "biosample" in table.headers:
        _warn_about_shared_biosamples(join)
    return join


def _normalize_exactly(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _normalize_loosely(name: str) -> str:
    """Sequencers, QIIME and R each replace the punctuation of names in their own way."""
    return _PUNCTUATION.sub("_", _normalize_exactly(name).casefold())


def _match_rows(
    rows: Sequence[SheetRow], key: str, aliases_by_sample: Mapping[str, Sequence[str]]
) -> dict[str, Sequence[SheetRow]]:
    """Match by alias priority, exact spellings first. A match must be unique on both sides."""
    rows_by_id = defaultdict(list)
    for row in rows:
        if text := row.get_text(key):
            rows_by_id[text].append(row)
    matches: dict[str, Sequence[SheetRow]] = {}
    for aliases in zip_longest(*aliases_by_sample.values()):
        if not rows_by_id or len(matches) == len(aliases_by_sample):
            break
        for normalize_name in (_normalize_exactly, _normalize_loosely):
            candidates = zip(aliases, aliases_by_sample, strict=True)
            samples = _index_unique(
                (normalize_name(alias), sample)
                for alias, sample in candidates
                if alias and sample not in matches
            )
            ids = _index_unique((normalize_name(text), text) for text in rows_by_id)
            for name in samples.keys() & ids.keys():
                matches[samples[name]] = rows_by_id.pop(ids[name])
    return matches


def _index_unique(items: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return `items` as a dict, without the keys that occur more than once."""
    pairs = list(items)
    counts = Counter(key for key, _ in pairs)
    return {key: value for key, value in pairs if counts[key] == 1}


def _warn_about_shared_biosamples(join: MetadataJoin) -> None:
    names_by_biosample = defaultdict(list)
    for row, *_ in join.rows_by_sample.values():
        if not row.is_missing("biosample"):
            names_by_biosample[row.get_text("biosample")].append(row.get_text(join.id_key))
    warn_about_files(
        "These runs share a BioSample. Give their rows one name to pool them, or pass --group-by biosample",
        [", ".join(sorted(names)) for names in names_by_biosample.values() if len(names) > 1],
    )
