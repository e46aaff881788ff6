"""Interpret and group parsed file names in the context of the other files of a directory."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from geoindex.reads.sources import Lane
from geoindex.samples.file_kinds import detect_file_kind
from geoindex.samples.filenames.parser import (
    NOT_A_MATE,
    ParsedFile,
    parse_mate_marker,
    strip_processing_steps,
)
from geoindex.samples.paths import is_stream_path, sort_lanes

ORPHANS_MESSAGE = "These files have no mate, and are taken as single-end reads"
TECHNICAL_READS_MESSAGE = "Index reads and technical reads are left out"

_SRA_RUN = re.compile(r"[SED]RR\d+(_pass)?")


def group_files(
    files: Iterable[ParsedFile], get_key: Callable[[ParsedFile], Hashable]
) -> list[list[ParsedFile]]:
    groups = defaultdict(list)
    for file in files:
        groups[get_key(file)].append(file)
    return list(groups.values())


def resolve_markers(files: Sequence[ParsedFile]) -> list[ParsedFile]:
    """Return `files` with their markers confirmed or corrected, and without index and technical reads."""
    return _propagate_sample_numbers(
        _resolve_mates(_pair_sra_reads(_pair_renamed_mates(_pool_mgi_runs(files))))
    )


def _pool_mgi_runs(files: Sequence[ParsedFile]) -> Sequence[ParsedFile]:
    """Name the files after their directory if it holds one MGI barcode, from any flow cells."""
    is_one_barcode = len({file.mgi_barcode for file in files}) == 1 and bool(files[0].mgi_barcode)
    if not is_one_barcode or any(file.directory != file.path.parent for file in files):
        return files
    return [replace(file, sample=file.sample.partition(file.mgi_barcode)[2]) for file in files]


def _pair_renamed_mates(files: Sequence[ParsedFile]) -> list[ParsedFile]:
    """Pair x_R1.clean_1 with x_R2.clean_2, where a tool has appended its own marker to each mate's name."""
    mates = {(file.sample, file.mate) for file in files}
    renamed = {}
    for file in files:
        if file.mate and (file.sample, 3 - file.mate) not in mates:
            inner = parse_mate_marker(replace(file, mate=None))
            if inner.mate == file.mate and inner.sample != strip_processing_steps(inner.sample):
                renamed[file] = replace(inner, sample=strip_processing_steps(inner.sample))
    return [renamed.get(file, file) for file in files]


def _pair_sra_reads(files: Sequence[ParsedFile]) -> list[ParsedFile]:
    """Take the two largest of an SRA run's numbered files as its mates, since technical reads are short."""
    paired_files = []
    for group in group_files(files, lambda file: (file.sample, file.suffix, file.has_bare_mate)):
        is_sra_run = group[0].has_bare_mate and _SRA_RUN.fullmatch(group[0].sample)
        if is_sra_run and len(group) > 1 and any(file.mate == NOT_A_MATE for file in group):
            largest = sorted(group, key=lambda file: (-_get_size(file.path), file.path))[:2]
            mates = sorted(largest, key=lambda file: file.path)
            group = [replace(file, mate=mate) for mate, file in enumerate(mates, 1)]
        paired_files += group
    return paired_files


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _resolve_mates(files: Sequence[ParsedFile]) -> list[ParsedFile]:
    """Return markers to the name where they number samples: site_1 and site_2 beside site_3."""
    series = {(file.sample, file.has_bare_mate) for file in files if file.mate == NOT_A_MATE}
    mated_files = [file for file in files if file.mate and (file.sample, file.has_bare_mate) not in series]
    first_mates, second_mates = (
        {file.sample for file in mated_files if file.mate == mate} for mate in (1, 2)
    )
    mated_samples, paired_samples = first_mates | second_mates, first_mates & second_mates
    resolved_files = []
    for file in files:
        if file.is_index_read:
            if file.sample not in mated_samples and not file.illumina_number:
                resolved_files.append(file.drop_mate())
        elif file.mate is not None and (file.sample, file.has_bare_mate) in series:
            resolved_files.append(file.drop_mate())
        elif file.has_bare_mate and file.sample not in paired_samples and not file.lane:
            resolved_files.append(replace(file, sample=file.stem))
        else:
            resolved_files.append(file)
    return resolved_files


def _propagate_sample_numbers(files: Sequence[ParsedFile]) -> list[ParsedFile]:
    """Assign x_singletons to x_S1, if no other sample number has the name x."""
    numbered_files = []
    for group in group_files(files, lambda file: file.sample):
        numbers = {
            file.illumina_number for file in group if file.illumina_number or not file.singleton_marker
        }
        number = numbers.pop() if len(numbers) == 1 else ""
        numbered_files += [replace(file, illumina_number=file.illumina_number or number) for file in group]
    return numbered_files


def has_copies(files: Sequence[ParsedFile]) -> bool:
    """Return True if two files would be the same part of one sample, as x.fq and x.fq.gz would."""
    if len(files) > 1 and any(detect_file_kind(file.path) != "reads" for file in files):
        return True
    # Beside a pair, a plain x holds the singletons, as SRA writes them. Beside lanes, it is the lanes joined.
    if any(file.lane for file in files) and not all(file.lane or file.singleton_marker for file in files):
        return True
    return len({(file.lane, file.mate, file.singleton_marker) for file in files}) < len(files)


def _group_by_lane(files: Iterable[ParsedFile]) -> list[list[ParsedFile]]:
    lanes = group_files(
        files, lambda file: file.lane if file.mate and not file.singleton_marker else file.path
    )
    return [sorted(lane, key=lambda file: file.mate or 0) for lane in lanes]


def make_lanes(files: Iterable[ParsedFile]) -> tuple[Lane, ...]:
    """Return the lanes of one sample's `files`."""
    return sort_lanes(tuple(file.path for file in lane) for lane in _group_by_lane(files))


def find_orphans(files: Iterable[ParsedFile]) -> list[Path]:
    """Return those of one sample's `files` that are named as a mate, but have none."""
    lanes = _group_by_lane(files)
    return [file.path for file, *mates in lanes if file.mate and not file.singleton_marker and not mates]


def get_sample_name(files: Sequence[ParsedFile]) -> str:
    """Name a sample after its files, or after their directory if they are just R1.fq and R2.fq."""
    for file in files:
        if not is_stream_path(file.path):
            return file.sample.strip("._ ") or file.directory.name or file.path.name
    return "stdin" if files[0].path.name in ("-", "stdin") else "stream"
