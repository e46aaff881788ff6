"""Make samples of the files that are given on a command line."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from geoindex.errors import GeoindexError, warn
from geoindex.reads.sources import STDIN
from geoindex.runtime.formatting import format_lines
from geoindex.samples.file_kinds import detect_file_kind
from geoindex.samples.filenames.grouping import (
    ORPHANS_MESSAGE,
    TECHNICAL_READS_MESSAGE,
    find_orphans,
    get_sample_name,
    has_copies,
    make_lanes,
    resolve_markers,
)
from geoindex.samples.filenames.parser import ParsedFile, parse_file_name, parse_possible_lane
from geoindex.samples.paths import describe_file_error, get_file_identity, is_stream_path, make_absolute
from geoindex.samples.sample import Axis, Sample, TableOptions


def warn_about_files(message: str, files: Iterable[Path | str]) -> None:
    """Issue one warning that lists `files`, unless there are none."""
    if lines := sorted(map(str, files)):
        warn(f"{message}:{format_lines(lines)}")


def make_samples_from_paths(
    paths: Sequence[Path],
    name: str | None = None,
    get_known_features: Callable[[], Collection[str]] = tuple,
    samples_in: Axis | None = None,
) -> list[Sample]:
    """Return every sample of the abundance tables at `paths`, or else the one sample that they make up.

    `name` selects one sample of a table. `get_known_features` returns an index's feature names, and is
    called only for a table whose orientation is not evident.
    """
    if not paths or any(detect_file_kind(path) != "table" for path in paths) or (name and len(paths) > 1):
        return [make_sample_from_paths(paths, name)]
    from geoindex.samples.tables.loading import list_table_samples

    options = TableOptions(samples_in, frozenset([name] if name else ()))
    samples: dict[str, Sample] = {}
    for path in paths:
        _check_paths([path])
        for sample in list_table_samples(make_absolute(path), options, get_known_features):
            if name:
                return [replace(sample, name=name)]
            if (other := samples.setdefault(sample.name, sample)) is not sample:
                raise GeoindexError(f"Both {other.paths[0]} and {path} have a sample named {sample.name!r}.")
    return list(samples.values())


def make_sample_from_paths(paths: Sequence[Path], name: str | None = None) -> Sample:
    """Return one sample of `paths`, or raise GeoindexError if their names identify several."""
    _check_paths(paths)
    files = [parse_file_name(path if path == STDIN else make_absolute(path)) for path in paths]
    if len(files) == 1:
        files = [files[0].drop_mate()] if files[0].has_bare_mate or files[0].mate not in (1, 2) else files
    elif _is_streamed_pair(files):
        if files[0].mate == 2 or files[1].mate == 1:
            files.reverse()
        return Sample(name or get_sample_name(files), (tuple(file.path for file in files),))
    else:
        given_paths = {file.path for file in files}
        files = [parse_possible_lane(file) for file in resolve_markers(files)]
        warn_about_files(TECHNICAL_READS_MESSAGE, given_paths - {file.path for file in files})
        if len({(file.sample, file.illumina_number) for file in files}) != 1 or has_copies(files):
            raise GeoindexError(
                "By their names, these files are not the mates and lanes of one sample:"
                f"{format_lines([str(path) for path in paths])}\n"
                "List them in a sheet and pass --sheet. Rows that share a sample's name are pooled."
            )
        if any(file.mate == 2 for file in files):
            warn_about_files(ORPHANS_MESSAGE, find_orphans(files))
    return Sample(name or get_sample_name(files), make_lanes(files))


def _check_paths(paths: Sequence[Path]) -> None:
    if not paths:
        raise GeoindexError("No reads were given. Name a sample's files, or pass --sheet.")
    errors = []
    path_by_identity: dict[Hashable, Path] = {}
    for path in paths:
        identity = STDIN if path == STDIN else get_file_identity(path)
        if path != STDIN and (error := describe_file_error(path)):
            errors.append(f"{path} {error}.")
        elif identity in path_by_identity:
            errors.append(f"The same file is given twice: {path_by_identity[identity]} and {path}.")
        elif len(paths) > 1 and detect_file_kind(path) != "reads":
            errors.append(f"{path} is a whole sample, and cannot be pooled with other files.")
        path_by_identity[identity] = path
    if errors:
        hint = "Give the files of one sample, or list several samples in a sheet and pass --sheet."
        raise GeoindexError("\n".join([*errors, hint]))


def _is_streamed_pair(files: Sequence[ParsedFile]) -> bool:
    """Return True for two streams without markers. The read parser checks that their reads pair."""
    if len(files) != 2 or any(file.singleton_marker for file in files):
        return False
    if any(is_stream_path(file.path) for file in files):
        return True
    return all(file.path.is_fifo() and not file.mate and not file.lane for file in files)
