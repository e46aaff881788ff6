"""HDF5 files, packed sketches and catalog rows, each against a plain reader."""

import tarfile
from dataclasses import fields
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from index_helpers import flip_bit
from xxhash import xxh3_128_hexdigest

from geoindex import Settings
from geoindex.encode.sample import MAX_HASH, EncodedSample, Provenance, Sketch
from geoindex.encode.scan import EncodingContext
from geoindex.runtime.disk_arrays import TempFileArray
from geoindex.store import files
from geoindex.store.arrays import ArrayFile, write_arrays
from geoindex.store.database import connect_database, insert_rows
from geoindex.store.files import CorruptFileError
from geoindex.store.samples import (
    EncodingParameters,
    StoredSample,
    pack_sketch,
    unpack_counts,
    unpack_hashes,
    write_sample,
)

ARRAYS = {
    "scalar": np.float64(1.5),
    "flag": np.array(True),
    "empty": np.empty((0, 3), np.float32),
    "transposed": np.arange(12, dtype=np.int16).reshape(3, 4).T,
    "mask": np.arange(9) % 2 == 0,
    "large": np.arange(5000, dtype=np.uint64),
}


@pytest.mark.parametrize("compressed", [(), ("empty", "transposed", "large")])
def test_array_file_and_h5py_read_what_was_written(tmp_path, monkeypatch, compressed):
    monkeypatch.setattr("geoindex.runtime.disk_arrays.SLICE_BYTES", 4096)
    spilled = TempFileArray(np.uint64, tmp_path)
    spilled.append(ARRAYS["large"])
    write_arrays(path := tmp_path / "arrays.h5", {"key": "é"}, ARRAYS | {"spilled": spilled}, compressed)
    with h5py.File(path, "r") as hdf5_file:
        file = ArrayFile.open(path, lazy=True)
        for name, expected in (ARRAYS | {"spilled": ARRAYS["large"]}).items():
            np.testing.assert_array_equal(file.read(name), expected, strict=True)
            np.testing.assert_array_equal(file.map_into_memory()[name], expected, strict=True)
            np.testing.assert_array_equal(hdf5_file[name][()], expected, strict=True)
    assert ArrayFile.open(path).metadata["key"] == "é"


def test_format_1_file_opens_while_h5py_has_it_open(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = next(tmp_path.glob("index/samples/*"))
    with h5py.File(path, "r") as file:
        assert np.array_equal(StoredSample(path).sketch.hashes, file["sketch_hashes"])


def test_lazy_file_verifies_each_dataset_that_is_read(tmp_path):
    write_arrays(path := tmp_path / "arrays.h5", {}, ARRAYS)
    flip_bit(path, ArrayFile.open(path).datasets["large"].offset + 30_000)
    file = ArrayFile.open(path, lazy=True)
    assert file.read("scalar") == 1.5
    for read in (file.read, file.get_column, lambda name: ArrayFile.open(path)):
        with pytest.raises(CorruptFileError):
            read("large")


@pytest.mark.parametrize(("start", "stop"), [(0, None), (512, None), (70_001, 200_003), (9, 9), (5, 10**9)])
def test_file_checksum_equals_that_of_the_bytes(tmp_path, monkeypatch, start, stop):
    monkeypatch.setattr(files, "_CHECKSUM_WINDOW_BYTES", 1 << 16)
    (path := tmp_path / "data").write_bytes(data := np.random.default_rng(1).bytes(300_000))
    assert files.compute_file_checksum(path, start, stop) == xxh3_128_hexdigest(data[start:stop])


@given(data=st.data(), hash_bits=st.integers(1, 64))
def test_packed_sketch_gives_any_slice_of_the_original(data, hash_bits):
    count_by_hash = data.draw(
        st.dictionaries(st.integers(0, 2**hash_bits - 1), st.just(1) | st.integers(0, 2**32 - 1), min_size=1)
    )
    hashes = np.array(sorted(count_by_hash), np.uint64)
    counts = np.array([count_by_hash[value] for value in hashes.tolist()], np.uint32)
    start, stop = sorted(data.draw(st.tuples(*[st.integers(0, len(hashes))] * 2)))
    packed = pack_sketch(hashes, counts)
    unpacked_hashes = unpack_hashes(packed.low_bytes[start:stop].ravel(), packed.bucket_sizes, start, stop)
    unpacked_counts = unpack_counts(packed.repeat_bits, packed.repeat_counts, start, stop)
    np.testing.assert_array_equal(unpacked_hashes, hashes[start:stop], strict=True)
    np.testing.assert_array_equal(unpacked_counts, counts[start:stop], strict=True)


@pytest.mark.parametrize("hash_count", [0, 10, 50_000])
def test_sample_file_restores_sample_compactly(tmp_path, hash_count):
    rng = np.random.default_rng(hash_count)
    hashes = np.unique(rng.integers(2**60, size=hash_count, dtype=np.uint64))
    sketch = Sketch(hashes, rng.geometric(0.8, hash_count).astype(np.uint32), MAX_HASH)
    signature_counts = rng.poisson(0.3, (200, 512)).astype(np.uint8)
    sample = EncodedSample(Provenance("0" * 32, ()), sketch, signature_counts=signature_counts)
    write_sample(
        path := tmp_path / "sample.h5", sample, EncodingParameters.from_context(EncodingContext(Settings()))
    )
    stored = StoredSample(path, lazy=True)
    np.testing.assert_array_equal(stored.signature_counts, signature_counts, strict=True)
    for name in ("hashes", "counts"):
        np.testing.assert_array_equal(getattr(stored.sketch, name), getattr(sketch, name), strict=True)
        np.testing.assert_array_equal(
            getattr(stored.kmers, name)[3:-2], getattr(sketch, name)[3:-2], strict=True
        )
    assert path.stat().st_size < 6.5 * hash_count + signature_counts.nbytes / 4 + 20_000


def test_every_setting_has_a_stored_key():
    settings = Settings(k=21, trim_left=(1, 2))
    assert len(settings.to_stored()) == len(fields(Settings))
    assert Settings.from_stored(settings.to_stored()) == settings


@pytest.mark.parametrize(
    ("row", "message"),
    [({"b": 1}, "t has no column b"), ({"a": 1, "items": [{"x": 1}, {"y": 2}]}, "t.items has no column y")],
)
def test_inserting_unknown_key_raises(row, message):
    with connect_database() as connection:
        connection.execute("CREATE TABLE t (a INTEGER, items STRUCT(x INTEGER)[], m MAP(VARCHAR, INTEGER))")
        insert_rows(connection, {"t": [{"m": {"any": 1}}]})
        with pytest.raises(ValueError, match=message):
            insert_rows(connection, {"t": [{"a": 2}, row]})
        assert connection.execute("FROM t").fetchall() == [(None, None, {"any": 1})]
