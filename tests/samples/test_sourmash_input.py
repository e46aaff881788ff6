import json
import zipfile

import numpy as np
import pytest
from sourmash import MinHash, SourmashSignature
from sourmash.save_load import SaveSignaturesToLocation

from geoindex.encode import sourmash
from geoindex.encode.sourmash import check_k, detect_k, read_signature
from geoindex.errors import GeoindexError
from geoindex.samples.sample import Sample
from geoindex.settings import Settings


def write_signatures(path, *specifications, **options):
    """Each specification is a name, a k and the counts by hash."""
    with SaveSignaturesToLocation(str(path)) as output:
        for name, k, counts in specifications:
            minhash = MinHash(0, k, scaled=10, track_abundance=True, **options)
            minhash.set_abundances(counts)
            output.add(SourmashSignature(minhash, name=name))
    return path


def read_counts(path, name, k=24):
    sketch = read_signature(Sample(name, ((path,),)), Settings(k=k)).sketch
    return dict(zip(sketch.hashes.tolist(), sketch.counts.tolist(), strict=True))


@pytest.mark.parametrize("suffix", [".sig", ".sig.gz", ".zip"])
def test_sketch_is_selected_by_name_and_then_by_k(tmp_path, suffix):
    path = write_signatures(tmp_path / f"x{suffix}", ("a", 31, {1: 2}), ("b", 24, {3: 4}), ("b", 21, {5: 6}))
    assert read_counts(path, "b") == {3: 4}
    with pytest.raises(GeoindexError, match="k = 31, but the index needs 24"):
        read_counts(path, "a")
    with pytest.raises(GeoindexError, match=r"no sketch with the sample's name\. It holds 'a', 'b'"):
        read_counts(path, "c")


def test_only_sketch_serves_one_sample_of_any_name(tmp_path):
    path = write_signatures(tmp_path / "x.sig", ("a", 24, {1: 2}), ("a", 31, {3: 4}))
    assert read_counts(path, "other") == {1: 2}
    other = Sample("other", ((path,),), shares_file=True)
    with pytest.raises(GeoindexError, match="no sketch with the sample's name"):
        read_signature(other, Settings())


def test_zip_members_with_a_numbered_suffix_are_read(tmp_path):
    path = write_signatures(tmp_path / "x.zip", ("a", 24, {1: 2}), ("b", 24, {1: 3}))
    with zipfile.ZipFile(path) as archive:
        assert any(name.endswith(".sig.gz_0") for name in archive.namelist())
    assert [read_counts(path, name) for name in "ab"] == [{1: 2}, {1: 3}]


def test_collection_is_parsed_once(tmp_path, monkeypatch):
    path = write_signatures(tmp_path / "x.sig", *((f"s{i}", 24, {i: 1}) for i in range(5)))
    texts, parse_json = [], json.loads
    monkeypatch.setattr(sourmash.json, "loads", lambda text: texts.append(text) or parse_json(text))
    assert detect_k([path]) == 24
    assert [read_counts(path, f"s{i}") for i in range(5)] == [{i: 1} for i in range(5)]
    assert len(texts) == 1


def test_k_is_the_commonest_and_then_the_nearest_to_the_default(tmp_path):
    both = write_signatures(tmp_path / "a.sig", ("a", 21, {1: 1}), ("a", 31, {1: 1}))
    one = write_signatures(tmp_path / "b.sig", ("b", 31, {1: 1}))
    assert [detect_k(paths) for paths in ([both], [both, one], [tmp_path / "c.fq"])] == [21, 31, None]
    with pytest.raises(GeoindexError, match="k = 21, 31, but the index needs 24"):
        check_k([both, one], 24)


def test_sketch_is_truncated_to_the_sketch_size(tmp_path):
    path = write_signatures(tmp_path / "x.sig", ("a", 24, dict.fromkeys(range(1, 10), 1)))
    sketch = read_signature(Sample("a", ((path,),)), Settings(sketch_size=4)).sketch
    np.testing.assert_array_equal(sketch.hashes, [1, 2, 3, 4])
    assert sketch.threshold == 4


def test_other_seeds_and_other_files_are_rejected(tmp_path):
    with pytest.raises(GeoindexError, match="seed = 7, but the index needs 42"):
        read_counts(write_signatures(tmp_path / "x.sig", ("a", 24, {1: 1}), seed=7), "a")
    for name, text in [("y.sig", "{}x"), ("z.sig", '[{"name": "a"}]'), ("z.zip", "text")]:
        (tmp_path / name).write_text(text)
        with pytest.raises(GeoindexError, match="not a sourmash signature"):
            read_counts(tmp_path / name, "a")
