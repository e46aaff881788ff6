"""Host filter files."""

from collections.abc import Sequence
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from geoindex.encode.host import HostFilter, build_filter_words
from geoindex.errors import GeoindexError, warn
from geoindex.samples.suffixes import READS_SUFFIX
from geoindex.settings import Resources
from geoindex.store.arrays import ArrayFile, write_arrays
from geoindex.store.files import compute_file_key, copy_atomically
from geoindex.store.layout import IndexDirectory, list_written_filters, record_written_filters

FILTER_SUFFIX = ".filter"
_STORED_NAMES = {"genome_name": "genome", "checksum": "checksum", "words": "words"}
"""Two keys of the metadata, and the dataset."""


def map_filter(file: ArrayFile) -> HostFilter:
    if _STORED_NAMES["genome_name"] not in file.metadata:
        raise GeoindexError(f"{file.path} is not a host filter.")
    stored = {**file.metadata, **file.map_into_memory()}
    return HostFilter(*(stored[key] for key in _STORED_NAMES.values()))


def open_filter(path: Path) -> HostFilter:
    return map_filter(ArrayFile.open(path))


def make_filter(source: Path, layout: IndexDirectory, resources: Resources) -> tuple[str, HostFilter]:
    """Store the filter of a genome, or a copy of a filter file, unless the index has it already.

    Return its name in filters/ and the filter. A copy keeps its name, unless a file that
    `record_written_filters` has not been told of, or another filter, has that name.
    """
    source_name = source.name.encode(errors="replace").decode()  # the catalog can hold only UTF-8
    copied = open_filter(source) if source.suffix == FILTER_SUFFIX else None
    genome_name = READS_SUFFIX.sub("", source_name)
    stem = Path(source_name).stem if copied else f"{genome_name}-{compute_file_key([source], None)[:8]}"
    written_names = list_written_filters(layout)
    while (path := layout.filters / f"{stem}{FILTER_SUFFIX}").exists():
        if path.name in written_names or not copied:
            try:
                host = open_filter(path)
            except GeoindexError:
                break  # corrupt, so it is written again
            if not copied or host.checksum == copied.checksum:
                return path.name, host
        stem += f"-{xxh3_128_hexdigest(stem.encode())[:8]}"
    record_written_filters(layout, [path.name])
    if copied:
        copy_atomically(source, path)
    else:
        words = build_filter_words(source, resources)
        metadata = {
            _STORED_NAMES["genome_name"]: genome_name,
            _STORED_NAMES["checksum"]: xxh3_128_hexdigest(words.data),
        }
        write_arrays(path, metadata, {_STORED_NAMES["words"]: words}, sync=True)
    return path.name, open_filter(path)


def make_filters(
    genomes: Sequence[Path], layout: IndexDirectory, resources: Resources
) -> dict[str, HostFilter]:
    """Return the filter of each genome by its name in filters/."""
    return dict(make_filter(genome, layout, resources) for genome in genomes)


def keep_previous_filters(
    requested: dict[str, HostFilter], previous_names: Sequence[str], layout: IndexDirectory
) -> dict[str, HostFilter]:
    """Return `requested`, followed by each filter in `previous_names` that has other content."""
    filters, checksums = dict(requested), {host.checksum for host in requested.values()}
    for name in (name for name in previous_names if name not in requested):
        try:
            host = open_filter(layout.filters / name)
        except (GeoindexError, FileNotFoundError) as error:
            raise GeoindexError(
                f"The host filter {layout.filters / name} is damaged or missing. Pass --drop-filters, "
                "and --exclude for each genome that should still be excluded."
            ) from error
        if host.checksum not in checksums:
            filters[name] = host
            warn(f"The index keeps its host filter {host.name!r}. To build without it, pass --drop-filters.")
    return filters
