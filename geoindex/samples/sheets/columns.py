"""Assign a purpose to each column of a sample sheet."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

_MANIFEST_PATH_NAMES = ("absolutefilepath", "filename")
_SINGLE_FILE_NAMES = ("fasta", "longreads")
"""nf-core's columns for a row that has no short reads."""
_ACCESSION_NAMES = ("run", "runaccession")
_NAMES_BY_PURPOSE = {
    "sample": ("sample", "sampleid", "samplename", "id", "name", *_ACCESSION_NAMES),
    "reads1": (
        *("reads1", "read1", "fastq1", "fq1", "r1", "shortreads1", "forwardreads", "forwardabsolutefilepath"),
        *_MANIFEST_PATH_NAMES,
        *("fastq", *_SINGLE_FILE_NAMES, "file", "path"),
    ),
    "reads2": (
        *("reads2", "read2", "fastq2", "fq2", "r2", "shortreads2", "reversereads", "reverseabsolutefilepath"),
    ),
    "label": ("label",),
    "latitude": ("latitude", "lat", "decimallatitude", "latitudedeg", "geographiclocationlatitude"),
    "longitude": (
        *(
            "longitude",
            "lon",
            "long",
            "lng",
            "decimallongitude",
            "longitudedeg",
            "geographiclocationlongitude",
        ),
    ),
    "lat_lon": ("latlon", "latlong", "geographiclocationlatitudeandlongitude"),
    "role": ("role",),
    "samples_in": ("samplesin",),
}
"""Column names without underscores, by descending priority. Those that are not chosen stay metadata."""
_LABEL_FALLBACK_NAMES = ("city", "location", "site", "class")
_COLUMN_NAMES = frozenset(_LABEL_FALLBACK_NAMES).union(*_NAMES_BY_PURPOSE.values())
_PUNCTUATION = re.compile(r"[\W_]+")
QIIME_ID_HEADERS = ("#sampleid", "#sample id", "sample-id")


@dataclass(frozen=True)
class SheetColumns:
    """The key of the column that serves each purpose, where the sheet has one."""

    sample: str
    reads1: str | None = None
    reads2: str | None = None
    direction: str | None = None
    label: str | None = None
    latitude: str | None = None
    longitude: str | None = None
    lat_lon: str | None = None
    role: str | None = None
    samples_in: str | None = None
    single_files: tuple[str, ...] = ()
    """Read in place of a blank `reads1`."""
    alternative_id_columns: tuple[str, ...] = ()
    """Other columns that could equally be the sample's name."""
    metadata: tuple[str, ...] = ()


def normalize_column_name(name: str) -> str:
    """Return the key of a column in `Sample.metadata`: `Host Age (y)` becomes `host_age_y`."""
    return _PUNCTUATION.sub("_", unicodedata.normalize("NFKC", name).lower()).strip("_")


def score_header(cells: Iterable[str]) -> int:
    """Count the purposes that `cells` would serve as a header. Without a sample column, the score is 0."""
    keys_by_purpose = find_candidate_columns(map(normalize_column_name, cells))
    return len(keys_by_purpose) if "sample" in keys_by_purpose else 0


def is_sheet_column(name: str) -> bool:
    """Return True if a sample sheet gives the column `name` a purpose, as it does `latitude`."""
    return normalize_column_name(name).replace("_", "") in _COLUMN_NAMES


def find_label_fallbacks(keys: Collection[str]) -> list[str]:
    """Return the columns that could replace a missing `label`."""
    return [key for key in _LABEL_FALLBACK_NAMES if key in keys]


def find_candidate_columns(keys: Iterable[str]) -> dict[str, list[str]]:
    """Return the `keys` that could serve each purpose, by descending priority."""
    keys_by_name: dict[str, list[str]] = {}
    for key in keys:
        keys_by_name.setdefault(key.replace("_", ""), []).append(key)
    return {
        purpose: candidates
        for purpose, names in _NAMES_BY_PURPOSE.items()
        if (candidates := [key for name in names for key in keys_by_name.get(name, ())])
    }


def choose_label_column(
    keys: Collection[str], label_column: str | None, excluded: Collection[str] = ()
) -> str | None:
    """Return the key of `label_column` if given, else `label`, else the only fallback not in `excluded`."""
    if label_column is not None:
        return key if (key := normalize_column_name(label_column)) in keys else None
    fallbacks = [key for key in find_label_fallbacks(keys) if key not in excluded]
    return "label" if "label" in keys else fallbacks[0] if len(fallbacks) == 1 else None


def choose_columns(
    headers: Mapping[str, str], label_column: str | None, known_metadata: Collection[str]
) -> SheetColumns:
    """Assign the purposes. `headers` maps each column's key to its header as written.

    A column in `known_metadata`, which the index already holds as metadata, is never a fallback for the
    label: a sheet that only corrects `site` must not relabel every sample.
    """
    candidates = find_candidate_columns(headers)
    chosen: dict[str, str | None] = {purpose: keys[0] for purpose, keys in candidates.items()}
    chosen["label"] = choose_label_column(headers, label_column, known_metadata)
    reads_name = (chosen.get("reads1") or "").replace("_", "")
    if reads_name in _MANIFEST_PATH_NAMES and "reads2" not in chosen and "direction" in headers:
        chosen["direction"] = "direction"

    sample, *alternative_id_columns = candidates["sample"]
    first_key, first_header = next(iter(headers.items()))
    is_manifest = reads_name.endswith("absolutefilepath") and first_key in candidates["sample"]
    if is_manifest or first_header.lower() in QIIME_ID_HEADERS:
        sample, alternative_id_columns = first_key, []  # QIIME's identifier is always the first column
    elif sample == "sample":
        alternative_id_columns = []
    del chosen["sample"]

    single_files = [
        key for key in candidates.get("reads1", [])[1:] if key.replace("_", "") in _SINGLE_FILE_NAMES
    ]
    used_keys = {sample, *single_files, *chosen.values()} - {chosen.get("lat_lon")}
    return SheetColumns(
        sample,
        **chosen,
        single_files=tuple(single_files),
        alternative_id_columns=tuple(
            key for key in alternative_id_columns if key.replace("_", "") not in _ACCESSION_NAMES
        ),
        metadata=tuple(key for key in headers if key not in used_keys),
    )
