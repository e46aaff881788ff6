"""Metadata columns that group samples: `--group-by`, and the coarser labels of `--hierarchy`."""

from collections.abc import Sequence

from geoindex.errors import GeoindexError
from geoindex.runtime.formatting import format_lines, format_truncated_list
from geoindex.samples.missing_values import is_missing_value
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import normalize_column_name


def get_column_values(samples: Sequence[Sample], column: str) -> list[str | None]:
    """Return each sample's value in `column`, or None for a blank or a term such as `NA`."""
    key = normalize_column_name(column)
    if key == "label" and not any(key in sample.metadata for sample in samples):
        return [sample.label for sample in samples]
    values = [sample.metadata.get(key) or "" for sample in samples]
    missing_values = {value for value in set(values) if is_missing_value(value)}
    return [None if value in missing_values else value for value in values]


def check_column(samples: Sequence[Sample], column: str | None, flag: str) -> None:
    """Raise if there are samples and none has a value in `column`, which the option `flag` named."""
    if column and samples and not any(get_column_values(samples, column)):
        columns = format_truncated_list(sorted({key for sample in samples for key in sample.metadata}), 30)
        raise GeoindexError(
            f"{flag}: no sample has a value for {column!r}. The columns are: {columns or 'none'}."
        )


def resolve_hierarchy(references: Sequence[Sample], columns: Sequence[str]) -> list[list[str]]:
    """Return each reference's value in each of `columns`, which are ordered from the finest.

    A reference without a value takes that of the others in its finer group. Raise unless each label, and each
    value of a column, has exactly one value in the next column.
    """
    levels: list[list[str]] = []
    finer_column, finer_values = "label", [str(sample.label) for sample in references]
    for column in columns:
        check_column(references, column, "--hierarchy")
        parents: dict[str, dict[str, str]] = {value: {} for value in finer_values}
        for sample, child, parent in zip(
            references, finer_values, get_column_values(references, column), strict=True
        ):
            if parent is not None:
                parents[child].setdefault(parent, sample.name)
        problems = [
            f"{finer_column} {child!r} has "
            + (
                format_truncated_list([f"{value!r} (sample {name})" for value, name in found.items()])
                or "none"
            )
            for child, found in parents.items()
            if len(found) != 1
        ]
        if problems:
            raise GeoindexError(
                f"--hierarchy lists columns from the finest, and each {finer_column} must have exactly one "
                f"{column}. NA and similar terms count as none.{format_lines(problems)}"
            )
        finer_column, finer_values = column, [next(iter(parents[child])) for child in finer_values]
        levels.append(finer_values)
    return levels
