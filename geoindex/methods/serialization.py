"""Model files. A model is a frozen dataclass: its arrays are datasets, and the rest is the codec's JSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from geoindex.runtime.codec import from_stored, to_stored
from geoindex.runtime.disk_arrays import get_unmapped_column, make_readonly_view
from geoindex.store.arrays import write_arrays
from geoindex.store.build import Build, get_model_filename

_STRUCTURE_DATASET = "structure"
"""UTF-8 JSON of the model's fields. An array is its shape and the name of its dataset, a dotted path."""
_COMPRESSED_SIZES = range(16 << 10, 48 << 20)
"""In bytes. The largest takes about 0.2 s to decompress. Larger arrays are memory-mapped."""
_models_by_build: WeakKeyDictionary[Build, dict[str, Any]] = WeakKeyDictionary()


class ModelFile(NamedTuple):
    """`is_compressed` trades a slower first query for a smaller index."""

    stem: str
    model: Any
    is_compressed: bool = False


def serialize_model(model: Any) -> dict[str, NDArray[Any]]:
    """Return the datasets of `model` by name."""
    arrays = {}

    def extract_arrays(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := ".".join(path)] = value
            return {"dataset": name, "shape": value.shape}
        if isinstance(value, dict):
            return {key: extract_arrays(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [extract_arrays(item, (*path, str(index))) for index, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    structure = json.dumps(extract_arrays(to_stored(model), ())).encode()
    return arrays | {_STRUCTURE_DATASET: np.frombuffer(structure, np.uint8)}


def deserialize_model[Model](cls: type[Model], arrays: Mapping[str, NDArray[Any]]) -> Model:
    """Invert `serialize_model`. Nested classes come from the annotations of `cls`, never from the file."""

    def insert_array(node: dict[str, Any]) -> Any:
        is_array = node.keys() == {"dataset", "shape"}
        return make_readonly_view(arrays[node["dataset"]].reshape(node["shape"])) if is_array else node

    return from_stored(cls, json.loads(arrays[_STRUCTURE_DATASET].tobytes(), object_hook=insert_array))


def write_model_file(directory: Path, file: ModelFile) -> None:
    """Write `file` into the build `directory`. A large array in a temporary file is copied in slices."""
    arrays = serialize_model(file.model)
    compressed = {name for name in arrays if file.is_compressed and arrays[name].nbytes in _COMPRESSED_SIZES}
    columns = {name: get_unmapped_column(array) for name, array in arrays.items()}
    columns |= {name: columns[name][:] for name in compressed}
    write_arrays(directory / get_model_filename(file.stem), {}, columns, compressed)


def read_model_file[Model](build: Build, stem: str, cls: type[Model]) -> Model:
    """Return the model in the file `stem` of `build`, which is deserialized once for each build.

    Raises:
        GeoindexError: The file is corrupt.
        OSError: It cannot be read.
    """
    models = _models_by_build.setdefault(build, {})
    if stem not in models:
        models[stem] = deserialize_model(cls, build.load_arrays(stem))
    return models[stem]
