import json
from dataclasses import is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pytest

from geoindex.methods.model_version import MODEL_VERSION
from geoindex.methods.registry import METHODS, get_method
from geoindex.methods.serialization import ModelFile, deserialize_model, write_model_file
from geoindex.methods.signatures.centroids import Centroids
from geoindex.methods.signatures.method import SignatureModel
from geoindex.runtime.codec import list_keys
from geoindex.runtime.disk_arrays import TempFileArray, get_unmapped_column
from geoindex.store.arrays import ArrayFile

SNAPSHOT_PATH = Path(__file__).with_name("stored_model_names.json")


def list_stored_names(annotation):
    """Return the stored keys of each class that a field with this `annotation` can hold."""
    if not (is_dataclass(annotation) or hasattr(annotation, "_fields")):
        return {
            name: keys
            for argument in get_args(annotation)
            for name, keys in list_stored_names(argument).items()
        }
    names = {annotation.__name__: " ".join(sorted(list_keys(annotation).values()))}
    for hint in get_type_hints(annotation).values():
        names |= list_stored_names(hint)
    return names


def make_snapshot():
    names = {"MODEL_VERSION": MODEL_VERSION}
    for method in METHODS:
        names |= list_stored_names(get_method(method).model_class)
    return names


def test_stored_names_are_those_of_the_model_version():
    """After changing a stored field, increment MODEL_VERSION and run this file as a script."""
    assert make_snapshot() == json.loads(SNAPSHOT_PATH.read_text())


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("row_count", [0, 1000])
def test_model_with_a_matrix_in_a_temporary_file_is_restored(tmp_path, row_count, is_compressed):
    expected = np.random.default_rng(0).random((row_count, 8), np.float32)
    file = TempFileArray(np.float32, tmp_path)
    file.append(expected.ravel())
    centroids = Centroids(file.map_into_memory().reshape(-1, 8), expected[:, 0], np.arange(row_count))
    write_model_file(
        tmp_path,
        ModelFile("model", SignatureModel(np.arange(3), np.int64(2), (None, centroids)), is_compressed),
    )
    model = deserialize_model(SignatureModel, ArrayFile.open(tmp_path / "model.h5").map_into_memory())
    assert (model.unused_count, model.levels[0], model.levels[1].links) == (2, None, None)
    np.testing.assert_array_equal(model.levels[1].vectors, expected, strict=True)
    np.testing.assert_array_equal(model.levels[1].half_squared_norms, expected[:, 0], strict=True)
    assert not model.labels.flags.writeable


def test_only_a_whole_mapping_is_read_from_its_temporary_file(tmp_path):
    file = TempFileArray(np.int64, tmp_path)
    file.append(np.arange(6))
    matrix = file.map_into_memory().reshape(2, 3)
    assert get_unmapped_column(matrix) is file
    for array in (matrix[:1], matrix.T, matrix[::-1], matrix.view(np.float64), matrix.copy()):
        assert get_unmapped_column(array) is array


if __name__ == "__main__":
    SNAPSHOT_PATH.write_text(json.dumps(make_snapshot(), indent=2) + "\n")
