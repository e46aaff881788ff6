"""BIOM tables as JSON or HDF5, and the QIIME 2 artifacts that hold them."""

import json
import re
import zipfile
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from scipy.sparse import coo_array

from geoindex.errors import GeoindexError
from geoindex.samples.file_kinds import HDF5_MAGIC
from geoindex.samples.tables.table import RawTable, remove_invalid_values
from geoindex.samples.text import normalize_name

MAX_BUFFERED_BYTES = 2 << 30
"""The limit on the decompressed size of a format that is parsed in memory."""

_IS_RELATIVE_BY_TYPE = {
    "FeatureTable[Frequency]": False,
    "FeatureTable[RelativeFrequency]": True,
    "FeatureTable[PresenceAbsence]": True,
    "FeatureTable[Composition]": True,
}


def check_buffered_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_BUFFERED_BYTES:
        raise GeoindexError(
            f"{path} exceeds the limit for its format, {MAX_BUFFERED_BYTES >> 30} GiB decompressed. "
            "Split it by sample."
        )


def parse_artifact(path: Path, archive: zipfile.ZipFile) -> RawTable | None:
    """Return the feature table of a QIIME 2 artifact, or None if `archive` is no artifact."""
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    table = next((member for name, member in members.items() if re.fullmatch(r"data/.*\.biom", name)), None)
    semantic_type = "FeatureTable[Frequency]"
    if "metadata.yaml" in members:
        with archive.open(members["metadata.yaml"]) as stream:
            match = re.search(
                r"^type: *['\"]?(\w+(\[\w+)?)", stream.read(4096).decode("latin-1"), re.MULTILINE
            )
        semantic_type = match[1] + "]" * bool(match[2]) if match else "unknown"
    elif table is None:
        return None
    if table is None or semantic_type not in _IS_RELATIVE_BY_TYPE:
        raise GeoindexError(
            f"{path} is a QIIME 2 artifact of the type {semantic_type}, but only "
            f"{', '.join(_IS_RELATIVE_BY_TYPE)} hold abundances. Extract reads with `qiime tools export`."
        )
    check_buffered_size(path, table.file_size)
    return replace(parse_biom(path, archive.read(table)), is_relative=_IS_RELATIVE_BY_TYPE[semantic_type])


def parse_biom(path: Path, data: bytes) -> RawTable:
    """`data` is the decompressed content of a BIOM 1.0 (JSON) or 2.x (HDF5) file."""
    import h5py
    from biom import Table
    from biom.exception import BiomException

    try:
        if data.startswith(HDF5_MAGIC):
            with h5py.File(BytesIO(data)) as file:
                file.visititems(lambda _, node: check_buffered_size(path, getattr(node, "nbytes", 0)))
                table = Table.from_hdf5(file)
        else:
            table = Table.from_json({"type": None, "generated_by": None, "date": None} | json.loads(data))
    except (BiomException, OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise GeoindexError(
            f"{path} is corrupt, or is not a BIOM table ({type(error).__name__}: {error})."
        ) from error
    feature_names, sample_names = (
        [normalize_name(str(name)) for name in table.ids(axis)] for axis in ("observation", "sample")
    )
    values, invalid_cells = remove_invalid_values(
        coo_array(table.matrix_data), feature_names, sample_names, ("feature", "sample")
    )
    return RawTable(feature_names, sample_names, values, invalid_cells, "columns")
