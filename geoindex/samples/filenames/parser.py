"""Parse the name of a read file by the conventions of sequencers, archives and read processing tools."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from geoindex.samples.file_kinds import detect_file_kind
from geoindex.samples.paths import is_stream_path
from geoindex.samples.suffixes import OTHER_SUFFIX, READS_SUFFIX

NOT_A_MATE = 0
"""The value of `ParsedFile.mate` for a number in the mate's position that is neither 1 nor 2."""


def _compile_token(pattern: str) -> re.Pattern[str]:
    """Match `pattern` as a whole token of a name, with the separator before it."""
    return re.compile(rf"(?:^|[._ -])(?:{pattern})(?=$|[._ -])", re.IGNORECASE)


_PROCESSING_STEP = (
    r"raw|(?:trim|clean|filt|dedup|decontam|subsampl)[a-z]*|qc(?:ed)?|fastp|cutadapt|bbduk|kneaddata|truncated"
    r"|(?:de|no|non)[._-]?(?:host(?:ed)?|human)|host[._-]?(?:removed|depleted|free)|rmhost|unmapped|effective"
    r"|(?:un)?merged|joined|extendedFrags|notCombined|(?:un)?assembled|collapsed"
)
_FLOW_CELL = r"[ABCH2][A-Z0-9]{4}[A-Z]{2}X[A-Z0-9]|2[A-Z0-9]{5}LT\d|0{9}-[A-Z0-9]{5}|AA[A-Z0-9]{5}(?:M5|HV)"

_ILLUMINA_NUMBER = re.compile(r"_S\d+(?=_L\d{3}([._]|$)|_[RI]\d_\d{3})")
_ILLUMINA_RUN = re.compile(rf"(?<=.)[._-](?:{_FLOW_CELL})(?:_L\d\d?)?(?=$|[._])")
_NOVOGENE_RUN = re.compile(r"(?<=.)_[A-Z]{3,5}\d{7,}(?:-\w+?)*_[A-Z0-9]{9,10}_L\d+(?=$|[._])")
_MGI_NAME = re.compile(r"(?P<flow_cell>[A-Z]{1,3}\d{8,}[A-Z]*)(?P<lane>_L0\d)(?P<barcode>_[^._]+)")
_NANOPORE_NAME = re.compile(
    r"[A-Z]{3}\d{3,5}(?:_pass|_fail)?(?:_(?P<sample>.+?))??(?:_[0-9a-f]{8}){1,2}_\d+"
    r"|fastq_runid_[0-9a-f]+(?:_\d+)+"
)
_NANOPORE_DIRECTORY = re.compile(r"barcode\d{2,}")
_LANE_DIRECTORY = re.compile(r"L\d{2,3}|lane_?\d+|.+_L\d{3}[_-]ds\..+", re.IGNORECASE)
_LANE = _compile_token(r"L00\d|lane_?\d+")
_POSSIBLE_LANE = _compile_token(r"(L|run|part|chunk)_?\d+")
_PAIRED = _compile_token(r"paired|val_[12]|(?<=R[12][._-])P")
_SINGLETON = _compile_token(
    r"(?<=[._R][12]_)unpaired_[12]|singletons?|singles?|unpaired|unmatched|orphans?|(?<=R[12][._-])U"
)
_TRIMMOMATIC_MARKER = re.compile(r"(?<=[._-][12])[PU]$")
_KNEADDATA_INPUT_MATE = re.compile(r"[._]R1(_001)?(?=_kneaddata)")
_DADA2_MATE = re.compile(r"(?<=_)[FR](?=_filt$)")
_INDEX_READ = _compile_token(r"I[12](?P<chunk>_\d{3})?")
_NAMED_MATE = _compile_token(
    r"(?:(?:R|reads?|mate|pair)(?=\d)|(?!\d))(?P<mate>\d+|forward|fwd|reverse|rev)(?P<chunk>_\d{3})?"
)
_BARE_MATE = _compile_token(rf"(?P<mate>\d+)(?=([._-]({_PROCESSING_STEP}|(qc|sub|sequence)[a-z]*))*$)")
_MATE_NUMBERS = {"1": 1, "forward": 1, "fwd": 1, "2": 2, "reverse": 2, "rev": 2}
_PROCESSING_TOKEN = _compile_token(rf"kneaddata.*|{_PROCESSING_STEP}")
_RUN_TOKEN = _compile_token(rf"{_FLOW_CELL}|[A-Z]{{1,3}}\d{{8,}}(?=_\d)|(flowcell|fc)_?\d+")
_COPY_DIRECTORY = _compile_token(
    rf"({_PROCESSING_STEP})[._ -]?(data|reads|fastqs?)?"
    rf"|(run|seq|flowcell|fc|lane)[._-]?\d+|[AB]?({_FLOW_CELL})"
)


@dataclass(frozen=True)
class ParsedFile:
    """A file, and the part of a sample that its name identifies."""

    path: Path
    sample: str
    stem: str
    """The sample's name if the mate's number turns out to be part of it."""
    suffix: str
    illumina_number: str = ""
    """Such as `_S1`."""
    lane: str = ""
    """Everything that distinguishes lanes, flow cells and chunks."""
    mgi_barcode: str = ""
    mate: int | None = None
    has_bare_mate: bool = False
    """True if the mate's marker is `_1` and not `_R1`."""
    singleton_marker: str = ""
    is_trimmed: bool = False
    is_index_read: bool = False

    @property
    def directory(self) -> Path:
        """The file's directory or, if that holds only one lane, its parent."""
        parent = self.path.parent
        return parent.parent if self.lane and _LANE_DIRECTORY.fullmatch(parent.name) else parent

    def drop_mate(self) -> ParsedFile:
        return replace(self, sample=self.stem, mate=None)


def _remove_last_match(pattern: re.Pattern[str], text: str) -> tuple[str, str]:
    """Return `text` without the last match of `pattern`, and that match, which is empty if there is none."""
    if matches := list(pattern.finditer(text)):
        return text[: matches[-1].start()] + text[matches[-1].end() :], matches[-1][0]
    return text, ""


def parse_file_name(path: Path) -> ParsedFile:
    """Parse one name by itself. `grouping.resolve_markers` corrects it from the other names."""
    suffix = READS_SUFFIX.search(path.name) or OTHER_SUFFIX.search(path.name)
    assert suffix is not None  # OTHER_SUFFIX matches every name
    stem = path.name[: suffix.start()]
    if is_stream_path(path) or detect_file_kind(path) != "reads":
        stem = READS_SUFFIX.sub("", stem)
        return ParsedFile(path, stem, stem, suffix[0])
    if (sample := _find_nanopore_sample(path, stem)) is not None:
        return ParsedFile(path, sample, sample, suffix[0], lane=stem)

    stem = _TRIMMOMATIC_MARKER.sub(lambda marker: "_paired" if marker[0] == "P" else "_unpaired", stem)
    stem = _DADA2_MATE.sub(lambda marker: "R1" if marker[0] == "F" else "R2", stem)
    stem, run = _remove_last_match(_NOVOGENE_RUN, stem)
    stem, flow_cell = _remove_last_match(_ILLUMINA_RUN, stem)
    stem, illumina_number = _remove_last_match(_ILLUMINA_NUMBER, stem)
    stem, lane = _remove_last_match(_LANE, _KNEADDATA_INPUT_MATE.sub("", stem))
    stem, singleton_marker = _remove_last_match(_SINGLETON, stem)
    stem, paired_marker = _remove_last_match(_PAIRED, stem)
    if flow_cell:  # a sample has another number on each flow cell
        run, illumina_number = flow_cell + illumina_number, ""
    marker_offset, mgi_barcode = 0, ""
    if mgi := _MGI_NAME.match(stem):
        stem, mgi_barcode = mgi["flow_cell"] + stem[mgi.end("lane") :], mgi["barcode"]
        lane, marker_offset = mgi["flow_cell"] + mgi["lane"], len(mgi["flow_cell"] + mgi_barcode)
    file = ParsedFile(
        path,
        sample=stem,
        stem=stem,
        suffix=suffix[0],
        illumina_number=illumina_number,
        lane=run + lane.strip("._ -"),
        mgi_barcode=mgi_barcode,
        singleton_marker=singleton_marker,
        is_trimmed=bool(singleton_marker or paired_marker),
    )
    return parse_mate_marker(file, marker_offset)


def _find_nanopore_sample(path: Path, stem: str) -> str | None:
    """Return the sample of a nanopore chunk, "" if it is named after its directory, or None."""
    if match := _NANOPORE_NAME.fullmatch(stem):
        return match["sample"] or ""
    is_chunk = re.search(r"(^|[._-])\d+$", stem) and _NANOPORE_DIRECTORY.fullmatch(path.parent.name)
    return path.parent.name if is_chunk else None


def parse_mate_marker(file: ParsedFile, offset: int = 0) -> ParsedFile:
    """Move the last mate or index marker in `file.sample[offset:]` into the fields of `file`."""
    # In soil_R1_2, R1 is a replicate and 2 is the mate. Only the 001 of R1_001 is not a marker.
    patterns = _NAMED_MATE, _INDEX_READ, _BARE_MATE
    markers = [marker for pattern in patterns for marker in pattern.finditer(file.sample, offset)]
    if not markers:
        return file
    marker = max(markers, key=lambda marker: marker.end())
    groups = marker.groupdict()
    return replace(
        file,
        sample=file.sample[: marker.start()] + file.sample[marker.end() :],
        lane=file.lane + (groups.get("chunk") or ""),
        mate=_MATE_NUMBERS.get(groups["mate"].lower(), NOT_A_MATE) if "mate" in groups else None,
        has_bare_mate=marker.re is _BARE_MATE,
        is_index_read=marker.re is _INDEX_READ,
    )


def parse_possible_lane(file: ParsedFile) -> ParsedFile:
    """Take L1 or run2 as a lane too. This is safe only among files that were given as one sample."""
    markers = "".join(marker[0] for marker in _POSSIBLE_LANE.finditer(file.sample))
    return replace(file, sample=_POSSIBLE_LANE.sub("", file.sample), lane=file.lane + markers)


def strip_processing_steps(name: str) -> str:
    """Return `name` without tokens such as `trimmed` and `raw`."""
    return _PROCESSING_TOKEN.sub("", name).strip("._ -")


def get_library_name(file: ParsedFile) -> str:
    """Return a name that the possible copies, runs and parts of one library have in common."""
    name = strip_processing_steps(_RUN_TOKEN.sub("", parse_possible_lane(file).sample))
    return name or file.sample or file.directory.name


def is_copy_directory(name: str) -> bool:
    """Return True if a directory is named after a processing step, a sequencing run or a flow cell."""
    return _COPY_DIRECTORY.search(name) is not None
