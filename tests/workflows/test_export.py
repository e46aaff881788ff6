"""An export answers as the original does, and has none of its private data."""

import h5py
import numpy as np
import pytest
from index_helpers import assert_no_unused_files, read_column, truncate_file

from geoindex import GeoindexError, GeoindexWarning, Index
from geoindex.methods.registry import METHODS
from geoindex.store.build import Build
from geoindex.store.layout import IndexDirectory
from geoindex.workflows.references import get_catalog_groups

REGIONS = {"Lisbon": "West", "Nairobi": "West", "Osaka": "East"}


@pytest.fixture
def original(small_dataset):
    rows = [
        row | {"Donor": f"secret-donor-{number // 2}", "surface": "bench", "region": REGIONS[row["label"]]}
        for number, row in enumerate(small_dataset.rows)
    ]
    truncate_file(rows[0]["reads1"])
    options = {"group_by": "Donor", "hierarchy": "region", "exclude": small_dataset.survey.write_host()}
    with pytest.warns(GeoindexWarning, match="salvaged"):
        index = small_dataset.build_index("index", rows, salvage=True, **options)
    index.query(small_dataset.swab, name="secret-query")
    return index


def get_answers(index, swab):
    answers = (index.query(swab, method=method)[0] for method in METHODS)
    return [{**vars(answer), "query_id": None, "time": None} for answer in answers]


def test_export_has_no_private_data(original, small_dataset, cli):
    output = small_dataset.directory / "shared"
    assert cli("export", original.path, "-o", output, "--keep-metadata", "Surface").status == 0
    exported = Index.open(output)
    assert_no_unused_files(exported)
    private_strings = [b"secret", b"fastq", small_dataset.directory.name.encode()]
    for index, expected in ((original, private_strings), (exported, [])):
        content = b"".join(path.read_bytes() for path in index.path.rglob("*") if path.is_file())
        assert [string for string in private_strings if string in content] == expected
    assert read_column(exported, "metadata")["ref1"] == {"surface": "bench", "region": "West"}
    assert "secret" not in str(exported.sql("FROM samples")) + str(exported.sql("FROM queries"))
    assert (len(original.sample("ref1").signatures), len(exported.sample("ref1").signatures)) == (50, 0)
    with h5py.File(exported.sample("ref1").path) as file:
        assert not [name for name in file if "signature" in name]


def test_export_answers_as_original_also_after_update(original, small_dataset):
    exported = original.export(small_dataset.directory / "shared")
    assert get_answers(exported, small_dataset.swab) == get_answers(original, small_dataset.swab)
    groups = []
    for index in (original, exported):
        index.remove("ref8")
        layout = IndexDirectory(index.path)
        groups.append(get_catalog_groups(Build(layout, layout.read_manifest()).catalog).tolist())
    assert groups[0] == groups[1]
    assert len(set(groups[0])) == 4
    assert exported.query(small_dataset.swab)[0].ranking == original.query(small_dataset.swab)[0].ranking
    with pytest.raises(GeoindexError, match="needs the reads"):
        exported.evaluate("kmers")


def test_export_rejects_used_directory_and_unknown_column(original, small_dataset):
    with pytest.raises(GeoindexError, match="will not be overwritten"):
        original.export(small_dataset.directory / "reads")
    with pytest.raises(GeoindexError, match=r"has no column 'age'. The columns are: donor, region, surface"):
        original.export(small_dataset.directory / "shared", keep_metadata="age")
    original.sample("ref3").path.unlink()
    with pytest.raises(GeoindexError, match="is missing"):
        original.export(small_dataset.directory / "shared")
    assert not [*small_dataset.directory.glob("shared"), *small_dataset.directory.glob(".*")]


def test_samples_added_to_an_export_keep_their_group(original, small_dataset):
    exported = original.export(small_dataset.directory / "shared")
    rows = [
        small_dataset.survey.write_sample(name, "Osaka", 100) | {"Donor": donor, "region": "East"}
        for name, donor in (("new0", "x"), ("new1", "x"), ("new2", "y"))
    ]
    exported.add([*rows, {"sample": "ref2", "label": "Osaka", "Donor": "y"}])
    for index in (exported, exported.export(small_dataset.directory / "shared again")):
        layout = IndexDirectory(index.path)
        catalog = Build(layout, layout.read_manifest()).catalog
        names = np.array([sample.name for sample in catalog.references])
        codes = get_catalog_groups(catalog)
        groups = {" ".join(sorted(names[codes == code])) for code in codes}
        assert groups == {"ref0 ref1", "new2 ref2 ref3", "ref4 ref5", "ref6 ref7", "ref8", "new0 new1"}


def test_export_says_whether_a_host_filter_was_used(original, small_dataset, cli):
    result = cli("export", original.path, "-o", small_dataset.directory / "filtered")
    assert ("Host filters were applied to reads: host." in result.out, result.err) == (True, "")
    assert "Metadata columns: region." in result.out
    with pytest.warns(GeoindexWarning, match="no host filter"):
        exported = small_dataset.build_index("plain", small_dataset.rows[1:3]).export(
            small_dataset.directory / "x"
        )
    assert "No host filter was used." in exported.info()[0]["contents"]
