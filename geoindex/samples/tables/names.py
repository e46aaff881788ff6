"""What the names in an abundance table denote: ids, lineages, unclassified reads, totals and statistics."""

import re

from geoindex.samples.sample import Axis
from geoindex.samples.sheets.columns import QIIME_ID_HEADERS, normalize_column_name

RANK_NAMES = ("domain", "superkingdom", "kingdom", "phylum", "class", "order", "family", "genus", "species")
TAXID_HEADERS = ("taxid", "taxonid", "taxonomyid", "ncbitaxid", "cladetaxid")
SAMPLE_HEADERS = ("sample", "sampleid", "samplename", "samples", "run")
VALUE_HEADERS = (
    *(
        "abundance",
        "count",
        "counts",
        "reads",
        "readcount",
        "numreads",
        "estimatedcounts",
        "value",
        "values",
        "n",
        "freq",
    ),
    *("frequency", "abundances", "relativeabundance", "relabund", "percent", "percentage", "fraction"),
)
"""Headers of abundances that name no sample, by descending priority."""
_FEATURE_ID_HEADERS = (
    *("otuid", "asvid", "featureid", "cladename", "consensustaxonomy", "motu"),
    *TAXID_HEADERS,
)
"""The headers that QIIME, MetaPhlAn, mOTUs and taxpasta put above their features."""
FEATURE_HEADERS = (
    *_FEATURE_ID_HEADERS,
    *("otu", "otus", "asv", "feature", "features", "observation", "taxon", "taxa", "taxonname", "taxonomy"),
    *(
        "go",
        "ko",
        "ipr",
        "pfam",
        "lineage",
        "consensuslineage",
        "clade",
        "classification",
        *reversed(RANK_NAMES),
    ),
)
"""By descending specificity."""

_RANK_PREFIX = re.compile(r"(^|[|;] ?)((sk|[dkpcofgst])__|D_\d+__)")
_UNCLASSIFIED = re.compile(
    r"(root[|;] *|[a-z]{1,2}__)?"
    r"(unclassified|unassigned|unknown|(reads_)?unmapped|unintegrated|ungrouped|no[ _](blast[ _])?hits?"
    r"|not[ _]assigned|-1)([|;.] *+(?>[a-z]{0,2}__)?+(?>other|na|\2)?+)*+"
    r"|[^|;]++(?<=_unassigned)|no_taxonomy(\|.*)?|(unintegrated|ungrouped)\|.*",
    re.IGNORECASE,
)
_PLACEHOLDER_NAME = re.compile(
    r"([a-z]__)?(uncultured|unidentified|unknown \w+|incertae.sedis|metagenome)|[a-z]__", re.IGNORECASE
)
_TOTAL = re.compile(r"(grand |row |column )?(totals?|sum)([ _](reads|counts?))?", re.IGNORECASE)
_FEATURE_ID = re.compile(r"(z?otu|asv|feature|taxon)[ _.-]?\d+|[0-9a-f]{32,40}|[acgt]{30,}", re.IGNORECASE)
_STATISTIC = re.compile(
    r"confidence|consensus|pident|(percent.?)?identity|e.?value|(bit.?)?score|length|coverage|prevalence"
    r"|mean|average|median|sd|stdev|p.?value|padj|(\w+_)?ani|pct|%|.*_coverage",
    re.IGNORECASE,
)


def compact_header(cell: str) -> str:
    """Return `cell` in lower case and without punctuation: `#OTU ID` becomes `otuid`."""
    return normalize_column_name(cell).replace("_", "")


def get_declared_axis(id_header: str) -> Axis | None:
    """Return the axis of the samples, if a tool's format defines it for this header of the row names."""
    if id_header.strip().lower() in QIIME_ID_HEADERS:
        return "rows"
    if id_header.strip() == "#NAME":  # MicrobiomeAnalyst
        return "columns"
    return (
        "columns" if compact_header(id_header) in _FEATURE_ID_HEADERS or is_humann_header(id_header) else None
    )


def is_humann_header(id_header: str) -> bool:
    """HUMAnN 4 appends its version and unit to `# Gene Family` and `# Pathway`."""
    return compact_header(id_header).partition("humann")[0] in ("genefamily", "pathway")


def is_feature_header(cell: str) -> bool:
    return compact_header(cell) in FEATURE_HEADERS


def is_sample_header(cell: str) -> bool:
    return compact_header(cell) in SAMPLE_HEADERS


def is_value_header(name: str) -> bool:
    """Return True if the column `name` holds abundances, but does not name their sample."""
    key = compact_header(name)
    return (
        key in ("", "unnamedsample", *VALUE_HEADERS) or re.fullmatch(r"metaphlan\d?analysis", key) is not None
    )


def is_lineage(name: str) -> bool:
    """Return True if `name` has a rank prefix such as `k__`, or lists several ranks."""
    return ("__" in name and bool(_RANK_PREFIX.search(name))) or name.count(";") + name.count("|") > 1


def is_feature_name(name: str) -> bool:
    """Return True for a lineage, an OTU or ASV id, or a sequence."""
    return is_lineage(name) or _FEATURE_ID.fullmatch(name) is not None


def is_unclassified(name: str) -> bool:
    """Return True for the row of the reads that a profiler assigned to no feature."""
    return _UNCLASSIFIED.fullmatch(name) is not None


def is_placeholder_name(name: str) -> bool:
    """Return True for a name that unrelated taxa share, such as `uncultured`."""
    return _PLACEHOLDER_NAME.fullmatch(name) is not None


def is_total_name(name: str) -> bool:
    """Return True if a spreadsheet may give `name` to a row or a column that sums the others."""
    return not name or _TOTAL.fullmatch(name) is not None


def is_statistic_name(name: str) -> bool:
    """Return True for the header of a column that describes features, such as `confidence`."""
    return len(name) < 100 and _STATISTIC.fullmatch(name) is not None
