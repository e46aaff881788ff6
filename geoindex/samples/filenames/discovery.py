"""Find the samples in a directory tree."""

import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from pathlib import Path

from geoindex.errors import GeoindexError
from geoindex.samples.file_kinds import detect_file_kind, list_signature_members
from geoindex.samples.filenames.arguments import warn_about_files
from geoindex.samples.filenames.grouping import (
    ORPHANS_MESSAGE,
    TECHNICAL_READS_MESSAGE,
    find_orphans,
    get_sample_name,
    group_files,
    has_copies,
    make_lanes,
    resolve_markers,
)
from geoindex.samples.filenames.parser import ParsedFile, get_library_name, is_copy_directory, parse_file_name
from geoindex.samples.paths import get_file_identity
from geoindex.samples.sample import Sample
from geoindex.samples.suffixes import READS_SUFFIX, SOURMASH_SUFFIXES, ZIP_SUFFIX

_REJECTED_READS = re.compile(
    r"(^|/)(?P<directory>fastq_fail|fastq_skip|fail|unclassified)/"
    r"|(^|/)(?P<file>(?i:undetermined|unassigned)[._]|PhiX(_L\d+)?_[RI]\d[._]|[A-Z]{3}\d{3,5}_(fail|pass_unclassified)_"
    r"|[^/]*(_undecoded|_kneaddata\w*_contam|\.discarded)[._])"
)
"""Relative paths of reads that a demultiplexer, a basecaller or a read filter has rejected."""

type _FileGroup = list[ParsedFile]


def list_files(directory: Path, visited: set[Hashable] | None = None) -> Iterator[Path]:
    """Yield the files in and below `directory` that are not hidden. Links are followed once."""
    visited = set() if visited is None else visited
    visited.add(get_file_identity(directory))
    try:
        paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise GeoindexError(f"Cannot list the directory {directory}: {error.strerror}.") from error
    for path in paths:
        if not path.is_dir():
            yield path
        elif get_file_identity(path) not in visited:
            yield from list_files(path, visited)


def find_samples(directory: Path) -> list[Sample]:
    """Return the samples of reads and sourmash files below the absolute path `directory`, sorted by name."""
    paths = [
        path for path in list_files(directory) if READS_SUFFIX.search(path.name) or _is_sourmash_file(path)
    ]
    rejected_paths = _find_rejected_paths(directory, paths)
    parsed_files = [parse_file_name(path) for path in paths if path not in rejected_paths]
    groups, ambiguous_mate_paths, technical_paths = [], [], set()
    for siblings in group_files(parsed_files, lambda file: file.directory):
        files = resolve_markers(siblings)
        technical_paths |= {file.path for file in siblings if not file.is_index_read} - {
            file.path for file in files
        }
        for group in group_files(files, lambda file: (file.sample, file.illumina_number)):
            groups += _split_copies(group)
        if any(file.has_bare_mate and file.mate is None for file in files):
            second_mates = {file.sample for file in files if file.has_bare_mate and file.mate == 2}
            ambiguous_mate_paths += [
                file.path for file in files if file.mate == 1 and file.sample in second_mates
            ]

    for message, listed_paths in {
        "Undetermined, unassigned, PhiX, failed and discarded reads are left out": rejected_paths,
        TECHNICAL_READS_MESSAGE: technical_paths,
        ORPHANS_MESSAGE: [path for group in groups for path in find_orphans(group)],
        "These are paired with their _2, though such numbers distinguish other samples of the directory": (
            ambiguous_mate_paths
        ),
    }.items():
        warn_about_files(message, [path.relative_to(directory) for path in listed_paths])
    groups_by_name = dict(zip(_choose_unique_names(groups, directory), groups, strict=True))
    warn_about_files(
        "By their names, the samples on each line may be copies, lanes or runs of one sample. "
        "Delete the rows of copies, and give the rows of lanes and runs one name",
        _describe_related_samples(groups_by_name, directory),
    )
    return [Sample(name, make_lanes(groups_by_name[name])) for name in sorted(groups_by_name)]


def _is_sourmash_file(path: Path) -> bool:
    """Inspect the members of a .zip, because most archives beside reads are FastQC's."""
    if path.suffix.lower() != ZIP_SUFFIX:
        return path.name.lower().endswith(SOURMASH_SUFFIXES)
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(list_signature_members(archive))
    except OSError, zipfile.BadZipFile:
        return True  # the error is reported when the file is read


def _find_rejected_paths(directory: Path, paths: Collection[Path]) -> set[Path]:
    """`fail` and `unclassified` may be a user's own directories, unless they are beside nanopore output."""
    texts = {path: path.relative_to(directory).as_posix() for path in paths}
    has_nanopore = any(re.search(r"(^|/)((fastq_)?pass|barcode\d+)/", text) for text in texts.values())
    return {
        path
        for path, text in texts.items()
        if (match := _REJECTED_READS.search(text))
        and (has_nanopore or match["directory"] not in ("fail", "unclassified"))
    }


def _split_copies(files: _FileGroup) -> list[_FileGroup]:
    """Split `files` by one property after another, until no group holds copies."""
    groups = [files]
    properties: list[Callable[[ParsedFile], Hashable]] = [
        lambda file: (file.is_trimmed, detect_file_kind(file.path)),
        lambda file: bool(file.lane),
        lambda file: file.suffix,
        lambda file: file.path.parent,
        lambda file: file.path,
    ]
    for get_property in properties:
        groups = [
            part
            for group in groups
            for part in (group_files(group, get_property) if has_copies(group) else [group])
        ]
    return groups


def _choose_unique_names(groups: Sequence[_FileGroup], directory: Path) -> list[str]:
    """Give each sample the shortest of its candidate names that no other sample has."""
    candidates = []
    for file, *_ in groups:
        name, number = get_sample_name([file]), file.illumina_number
        parents = (
            file.directory.relative_to(directory).parts if file.directory.is_relative_to(directory) else ()
        )
        qualified_name = "_".join(
            parents if parents[-1:] == (name,) and not file.sample else [*parents, name]
        )
        relative_path = file.path.relative_to(directory).as_posix()
        candidates.append(
            [
                name,
                name + number,
                qualified_name + number,
                qualified_name + number + file.suffix,
                relative_path,
            ]
        )
    while True:
        counts = Counter(names[0] for names in candidates)
        conflicts = [names for names in candidates if counts[names[0]] > 1 and len(names) > 1]
        if not conflicts:
            return [names[0] for names in candidates]
        for names in conflicts:
            del names[0]


def _describe_related_samples(groups_by_name: dict[str, _FileGroup], directory: Path) -> list[str]:
    """Return a line for each set of samples whose paths differ only in a processing step or a run."""
    names_by_library = defaultdict(list)
    for name, (file, *_) in sorted(groups_by_name.items()):
        parents = [
            part for part in file.path.relative_to(directory).parts[:-1] if not is_copy_directory(part)
        ]
        # A sequencer's own file names identify a library in any directory.
        is_global = file.illumina_number and file.sample
        names_by_library[get_library_name(file), *(() if is_global else parents)].append(name)
    return [", ".join(names) for names in names_by_library.values() if len(names) > 1]
