import bz2
import gzip
import json
import lzma
import zipfile
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import openpyxl
import pytest
from biom import Table as BiomTable

from geoindex.encode.tables import RELATIVE_TOTAL, describe_feature_mismatch, encode_table_sample
from geoindex.errors import GeoindexError, GeoindexWarning
from geoindex.samples.filenames.arguments import make_samples_from_paths
from geoindex.samples.sample import Sample, add_peer_names
from geoindex.samples.tables import delimited, formats, loading

pytestmark = pytest.mark.filterwarnings("error::geoindex.errors.GeoindexWarning")

EXPECTED = {"a": {"x": 5, "é y": 1200}, "007": {"x": 2, "z": 9}}
PLAIN = "feature|a|007\nx|5|2\né y|1200|0\nz|0|9\n"


@pytest.fixture
def write_file(tmp_path):
    """Write text, with | for a tab, or bytes."""

    def write_file(content, name="table.txt"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.replace("|", "\t").encode())
        return path

    return write_file


def get_counts(sample):
    encoded = encode_table_sample(sample)
    return dict(zip(encoded.feature_names, encoded.sketch.counts.tolist(), strict=True))


def read_counts(path, names=tuple(EXPECTED)):
    samples = add_peer_names([Sample(name, ((path,),)) for name in names])
    assert {sample.file_kind for sample in samples} == {"table"}
    return {sample.name: get_counts(sample) for sample in samples}


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("|", ",").replace("\n", "\r\n"),
        PLAIN.replace("|", ";").replace("\n", "\r"),
        "\ufeffSurvey, 2024||\n\n" + PLAIN.replace("z|", "||\n# a remark\n z |") + "\n\n",
        "sample|x|é y|z\n007|2|0|9\na|5|1200|0",
        '"","a","007"\n"x",5,2\n"é y",1200,0\n"z",0,9\n',
        '"","taxon","a","007"\n"1","x",5,2\n"2","é y",1200,0\n"3","z",0,9\n',
        "007|a|feature\n2|5|x\n0|1200|é\xa0y\n9|0|z\n11|1205|\n",
        "z|sample|x|é y\n9|007|2|0\n0|a|5|1200",
        "a|007\nx|5|2\né y|1200|0\nz|0|9\n",
        "# Constructed from biom file\n#OTU ID|a|007|taxonomy\n"
        "x|5.0|2.0|k__B; p__F\né y|1200.0|0.0|\nz|0.0|9.0|k__B",
        "id|lineage|taxid|a|007\nx|B;F|12|5|2\né y|B;P|13|1.2e3|0\nz|B|14|0|9\n",
        "feature|a|007|Total\nx|5|2|7\né y|1200||1200\nz||9|9\nTotal|1205|11|1216\n",
        PLAIN + "UNCLASSIFIED|70|3\nUnassigned;__;__|4|4\n",
        "feature|a|007|\nx|2|2|\né y|1 200|0|\nz|0|9|\nx|3|0|\n",
        "label|Group|numOtus|x|é y|z\n0.03|a|3|5|1200|0\n0.03|007|3|2|0|9\n",
    ],
)
def test_text_layouts_give_the_same_counts(write_file, monkeypatch, text):
    monkeypatch.setattr(delimited, "_CHUNK_CELLS", 7)
    assert read_counts(write_file(text)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_encoding_and_compression_are_detected_from_content(write_file, encoding, compress):
    assert read_counts(write_file(compress(PLAIN.replace("|", "\t").encode(encoding)), "counts")) == EXPECTED


def test_workbook_is_read_as_a_table(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["feature", "a", "007"], ["x", 5, 2], ["é y", 1200, 0], ["z", 0, 9]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "counts.xlsx")
    assert read_counts(tmp_path / "counts.xlsx") == EXPECTED


def test_biom_formats_and_artifacts_give_the_same_counts(tmp_path, write_file):
    table = BiomTable(np.array([[5, 2], [1200, 0], [0, 9]]), ["x", "é y", "z"], ["a", "007"])
    with h5py.File(tmp_path / "hdf5.biom", "w") as file:
        table.to_hdf5(file, "test")
    with zipfile.ZipFile(tmp_path / "table.qza", "w") as archive:
        archive.writestr("0a1b/provenance/metadata.yaml", "")
        archive.write(tmp_path / "hdf5.biom", "0a1b/data/feature-table.biom")
    hdf5_bytes = (tmp_path / "hdf5.biom").read_bytes()
    for path in [
        tmp_path / "hdf5.biom",
        tmp_path / "table.qza",
        write_file(gzip.compress(hdf5_bytes), "hdf5.biom.gz"),
        write_file(hdf5_bytes, "table.h5"),
        write_file(table.to_json("test"), "json.biom"),
        write_file(table.to_tsv(), "tsv.biom"),
    ]:
        assert read_counts(path) == EXPECTED
    document = json.loads(table.to_json("test"))
    document["data"][0][2] = -5
    with pytest.raises(GeoindexError, match="feature 'x', sample 'a': -5 is negative"):
        read_counts(write_file(json.dumps(document), "negative.biom"))
    with pytest.raises(GeoindexError, match="is corrupt, or is not a BIOM table"):
        read_counts(write_file(hdf5_bytes[:2000], "truncated.biom"))


def test_metaphlan_profiles_count_each_species_once(write_file):
    lineages = ["k__B", "k__B/g__G", "k__B/g__G/s__P", "k__B/g__G/s__P/t__1", "k__B/g__G/s__Q"]
    values = [80, 80, 60, 60, 20]

    def write_profile(name, header, row_format):
        rows = [
            row_format.format(*row) for row in zip(["UNCLASSIFIED", *lineages], [20.0, *values], strict=True)
        ]
        return write_file("\n".join([header, *rows]).replace("|", "\t").replace("/", "|").encode(), name)

    paths = [
        write_profile("v2.txt", "#SampleID|Metaphlan2_Analysis", "{}|{}"),
        write_profile(
            "v4.txt",
            "#mpa_vJan21\n#SampleID|Metaphlan_Analysis\n#clade_name|NCBI_tax_id|relative_abundance|additional_species",
            "{}|2|{}|",
        ),
        write_profile(
            "merged2.txt", "ID|a|b\n#SampleID|Metaphlan2_Analysis|Metaphlan2_Analysis", "{}|{}|1.5"
        ),
        write_profile("merged3.txt", "#mpa_v30\nclade_name|NCBI_tax_id|b|a", "{0}|2/1239|{1}|{1}"),
        write_profile("headerless.txt", "", "{}|{}"),
    ]
    for path in paths:
        assert read_counts(path, "a") == {"a": {"k__B|g__G|s__P": 750_000, "k__B|g__G|s__Q": 250_000}}, path
    assert [sample.name for sample in make_samples_from_paths(paths[:2])] == ["v2", "v4"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("taxon|a\nB|9\nB;F|5\nB;P|4\nB;P;E|4", {"B;F": 5, "B;P;E": 4}),
        ("taxon|a\nB|1\nB;F|5\nB;P|4", {"B": 1, "B;F": 5, "B;P": 4}),
        ("Kingdom|Phylum|a\nB|F|5\nB|P|4", {"B;F": 5, "B;P": 4}),
    ],
)
def test_only_cumulative_rows_are_dropped(write_file, text, expected):
    assert read_counts(write_file(text), "a") == {"a": expected}


def test_kraken_and_bracken_reports_give_species_counts(write_file):
    kraken_rows = [
        " 10.00|10|10|{}U|0|unclassified",
        " 90.00|90|0|{}R|1|root",
        " 90.00|90|15|{}G|561|  Escherichia",
        " 70.00|70|40|{}S|562|    Escherichia coli",
        " 30.00|30|30|{}S1|83333|      Escherichia coli K-12",
        "  5.00|5|5|{}S|208962|    Escherichia albertii",
    ]
    for text in [
        "\n".join(row.format("") for row in kraken_rows),
        "\n".join(row.format("300|200|") for row in kraken_rows),
        "name|taxonomy_id|taxonomy_lvl|kraken_assigned_reads|added_reads|new_est_reads|fraction_total_reads\n"
        "Escherichia coli|562|S|60|10|70|0.93333\nEscherichia albertii|208962|S|4|1|5|0.06667\n",
        "name|taxonomy_id|taxonomy_lvl|b_num|b_frac|a_num|a_frac\n"
        "Escherichia coli|562|S|1|1.0|70|0.93333\nEscherichia albertii|208962|S|0|0.0|5|0.06667\n",
    ]:
        assert read_counts(write_file(text), "a") == {
            "a": {"Escherichia coli": 70, "Escherichia albertii": 5}
        }


@pytest.mark.parametrize("seed", range(3))
def test_fractions_and_percentages_are_equal_in_any_row_order(write_file, seed):
    generator = np.random.default_rng(seed)
    fractions = generator.multinomial(2**7 * 5**6, generator.dirichlet(np.ones(200))) / (2**7 * 5**6)
    results = []
    for scale, row_format in [(1, "f{};{}"), (100, "f{};{}"), (100, "f{};{}%")]:
        rows = [row_format.format(index, value * scale) for index, value in enumerate(fractions.tolist())]
        text = "\n".join(["feature;a", *generator.permutation(rows)])
        for variant in (text, text.replace(".", ",")):
            encoded = encode_table_sample(Sample("a", ((write_file(variant),),)))
            assert encoded.is_relative
            assert encoded.sketch.counts.sum() == pytest.approx(RELATIVE_TOTAL, abs=200)
            results.append(encoded.provenance.content_digest)
    assert len(set(results)) == 1


def test_whole_percentages_equal_fractions(write_file):
    assert read_counts(write_file("taxon|a\nx|75\ny|25"), "a") == read_counts(
        write_file("taxon|a\nx|.75\ny|.25"), "a"
    )


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("-2", r"line 4 \('z'\), column 'a': -2 is negative"),
        ("many", r"line 4 \('z'\), column 'a': 'many' is not a number"),
        ("NaN", "'NaN' is not a number"),
        ("inf", "'inf' is not a number"),
        ("", "the cell is blank"),
        ("1,234", "thousands separators"),
    ],
)
def test_invalid_cell_fails_only_its_sample(write_file, cell, message):
    path = write_file(PLAIN.replace("z|0", f"z|{cell}"))
    with pytest.raises(GeoindexError, match=message):
        read_counts(path)
    assert read_counts(path, ["007"]) == {"007": EXPECTED["007"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("feature|a|007\nx|0|1\nunclassified|4|1", "all zero"),
        ("feature|a|007\na|1|2\n007|3|4", "ambiguous orientation: both its header and its first column"),
        ("feature|b|c\nx|1|2\ny|3|4", "no sample of that name. It holds 2 samples: 'b', 'c'"),
        ("feature|a\nx|1\ny|3", "no sample of that name"),
        ("feature|a|a|007\nx|1|2|3\ny|3|4|5", "2 columns named 'a'"),
        ("feature|a|007\nx|1.200|30\ny|3|4", "thousands separators"),
        (PLAIN + "w|4", "line 5: expected 3 cells, as in the header, but found 2"),
        ("sample|ph|reads1\na|7|a.fq", "seems to be a sample sheet"),
        ("sample|city\na|Oslo", "no numeric column"),
        ("", "is empty"),
        (gzip.compress(PLAIN.encode())[:-9], "truncated or corrupt"),
        ("50.0|5|5|S|1|A\n50.0|-5|5|S|2|B", "line 2: expected a Kraken report"),
    ],
)
def test_invalid_tables_are_rejected_with_the_cause(write_file, content, message):
    with pytest.raises(GeoindexError, match=message):
        read_counts(write_file(content, "table.tsv"))


def test_table_over_the_size_limit_is_rejected(write_file, monkeypatch):
    monkeypatch.setattr(formats, "MAX_TABLE_BYTES", 20)
    with pytest.raises(GeoindexError, match="exceeds the limits"):
        read_counts(write_file(PLAIN))


def test_metadata_columns_are_never_features(write_file):
    path = write_file("id,city,latitude,x,é y,z\na,Oslo,59.9,5,1200,0\n007,Lima,-12.1,2,0,9")
    with pytest.warns(GeoindexWarning, match="not taken as features: 'city', 'latitude'"):
        assert read_counts(path) == EXPECTED


def test_numeric_metadata_beside_lineages_is_skipped(write_file):
    path = write_file("index,d__B;p__F,d__B;p__P,year,ph\na,5,7,2009,NA\nb,1,0,2010,6.5")
    with pytest.warns(GeoindexWarning, match="not taken as features: 'year', 'ph'"):
        assert read_counts(path, "ab") == {"a": {"d__B;p__F": 5, "d__B;p__P": 7}, "b": {"d__B;p__F": 1}}


def test_numeric_names_on_both_axes_follow_the_qiime_header(write_file):
    rows = "|1|2\n1|5|6\n2|7|8"
    assert read_counts(write_file(f"#OTU ID{rows}"), "12")["1"] == {"1": 5, "2": 7}
    assert read_counts(write_file(f"#SampleID{rows}"), "12")["1"] == {"1": 5, "2": 6}


def test_table_on_the_command_line_gives_all_its_samples(write_file):
    path = write_file("|x|é y|z\na|5|1200|0\n007|2|0|9")
    samples = make_samples_from_paths([path], None, lambda: ["x", "z"])
    assert {sample.name: get_counts(sample) for sample in samples} == EXPECTED
    (sample,) = make_samples_from_paths([path], "007")
    assert get_counts(sample) == EXPECTED["007"]
    with pytest.raises(GeoindexError, match="ambiguous orientation"):
        make_samples_from_paths([path])


@pytest.mark.parametrize("text", [PLAIN, "not a table"])
def test_file_is_parsed_once_across_threads_until_it_changes(write_file, monkeypatch, text):
    parsed_paths = []
    monkeypatch.setattr(
        loading, "parse_table_file", lambda path: parsed_paths.append(path) or formats.parse_table_file(path)
    )
    path = write_file(text, "table.tsv")
    with ThreadPoolExecutor(8) as pool:
        for _ in range(32):
            pool.submit(read_counts, path)
    assert parsed_paths == [path]
    assert read_counts(write_file(PLAIN + "w|0|1", "table.tsv"))["007"]["w"] == 1


def test_feature_mismatch_is_described_only_if_few_features_are_known(write_file):
    encoded = encode_table_sample(Sample("a", ((write_file(PLAIN),),)))
    assert describe_feature_mismatch(encoded, np.array([True, False]), ["q"]) is None
    message = describe_feature_mismatch(encoded, np.array([False, False]), ["q"])
    assert "0 of the sample's 2 features" in message
    assert "the sample has 'é y', and the index 'q'" in message
