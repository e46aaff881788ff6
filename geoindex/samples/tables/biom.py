"""BIOM tables as JSON or HDF5, and the QIIME 2 artifacts that hold them."""

import json
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from geoindex.errors import GeoindexError
from geoindex.samples.file_kinds import HDF5_MAGIC
from geoindex.samples.tables.table import RawTable, normalize_name


def find_artifact_table(archive: zipfile.ZipFile) -> str | None:
    """Return the member of a QIIME 2 artifact that is its feature table, if it has one."""
    members = (name for name in archive.namelist() if name.split("/")[1:2] == ["data"])
    return next((name for name in members if name.endswith(".biom")), None)


def parse_biom(path: Path, data: bytes) -> RawTable:
    """`data` is the decompressed content of a BIOM 1.0 (JSON) or 2.x (HDF5) file."""
    import h5py
    from biom import Table
    from biom.exception import BiomException

    try:
        if data.startswith(HDF5_MAGIC):
            with h5py.File(BytesIO(data)) as file:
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
    cells = table.matrix_data.tocoo()
    is_valid = np.isfinite(cells.data) & (cells.data >= 0)
    invalid_indices = np.flatnonzero(~is_valid)
    errors = {}
    for index in invalid_indices[np.unique(cells.col[invalid_indices], return_index=True)[1]]:
        value, column = cells.data[index], int(cells.col[index])
        position = f"feature {feature_names[cells.row[index]]!r}, sample {sample_names[column]!r}"
        errors[column] = f", {position}: {value:g} is {'negative' if value < 0 else 'not a number'}."
    cells.data[invalid_indices] = 0
    values = csr_array(cells, dtype=np.float64)
    return RawTable(feature_names, sample_names, values, "columns", cell_errors={"columns": errors})
