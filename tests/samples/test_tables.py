import bz2
import gzip
import json
import lzma
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import openpyxl
import pandas
import pytest
from biom import Table as BiomTable
from hypothesis import given
from hypothesis import strategies as st

from geoindex.errors import GeoindexError, GeoindexWarning
from geoindex.samples.filenames.arguments import make_samples_from_paths
from geoindex.samples.sheets import read_sheet
from geoindex.samples.tables import biom, formats, loading, matrix

pytestmark = pytest.mark.filterwarnings(
    "error::geoindex.errors.GeoindexWarning", "ignore:.*is read as cp1252"
)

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


def get_counts(samples):
    """Return each sample's nonzero values by feature name, or raise the first failure."""
    groups, failures = loading.find_table_rows(samples)
    if failures:
        raise GeoindexError(next(iter(failures.values())))
    return {
        sample.name: {name: value for name, value in zip(table.feature_names, row, strict=True) if value}
        for table, members, rows in groups
        for sample, row in zip(members, table.values[rows].toarray(), strict=True)
    }


def read_counts(path, names=tuple(EXPECTED), **columns):
    """Read the samples `names` through a sheet, which has the further `columns`."""
    return get_counts(
        read_sheet([{"sample": name, "reads1": path, **columns} for name in names], labelled=False)
    )


def read_all_counts(path, **options):
    return get_counts(make_samples_from_paths([path], **options))


def list_relative_samples(path):
    ((table, samples, rows),), _ = loading.find_table_rows(make_samples_from_paths([path]))
    return [sample.name for sample, row in zip(samples, rows, strict=True) if table.is_relative[row]]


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
        '"a" "007"\n"x" 5 2\n"é y" 1200 0\n"z" 0 9\n',
        '"id","a","007"\n"x","5","2"\n"é y","1200","0"\n"z","0","9"\n',
        "taxon|count|sample\nx|5|a\nx|2|007\né y|1200|a\nz|9|007",
        ",OTU,Sample,Abundance,city,ph\n1,x,a,5,P,6.5\n2,x,007,2,Q,7\n3,é y,a,1200,P,6.5\n4,z,007,9,Q,7",
        PLAIN + "-1|1|1\nUNINTEGRATED|1|1\nmOTUv4.0_unassigned|1|1\nNot assigned|1|1\n",
        "Taxa|Reads|\n" + PLAIN.replace("feature", "#OTU ID"),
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
    monkeypatch.setattr(matrix, "_CHUNK_CELLS", 7)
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
        assert read_counts(path, "a") == {"a": {"k__B|g__G|s__P": 60, "k__B|g__G|s__Q": 20}}, path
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


@pytest.mark.parametrize("cells", ["0.75;0.25", "0,75;0,25", "0,75%;0,25 %", "7.5E-1;.25", '"0,75";"0,25"'])
def test_number_spellings_give_the_same_values(write_file, cells):
    assert read_counts(write_file(f"sample;x;y\na;{cells}"), "a") == {"a": {"x": 0.75, "y": 0.25}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("taxon|a|b|c\nx|5|2.5|99\ny|3|1|1", ["b"]),
        ("taxon|a|b|c\nx|75.5|2.5|100\ny|24.5|97.5|0", ["a", "b", "c"]),
        ("taxon|a\nx|75\ny|25", ["a"]),
        ("taxon|a\nx|75%\ny|5%", ["a"]),
        ("taxon|a\nx|1\ny|0", []),
        ("100.0|100|100|S|562|Escherichia coli", []),
    ],
)
def test_counts_or_proportions_is_decided_for_each_sample(write_file, text, expected):
    assert list_relative_samples(write_file(text)) == expected


@given(
    cells=st.lists(st.sampled_from(["0", "0.0", "", "10", "7", "00"]), min_size=1),
    zero=st.sampled_from(["0", "0.0", ""]),
)
def test_find_nonzero_cells_equals_splitting(cells, zero):
    text = ",".join(["", *cells, ""]).encode()
    found = zip(*matrix.find_nonzero_cells(np.frombuffer(text, np.uint8), b",", zero.encode()), strict=True)
    assert [(ordinal, text[start:end].decode()) for ordinal, start, end in found] == [
        (ordinal, cell) for ordinal, cell in enumerate(cells) if cell != zero
    ]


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
        ("|a|007\na|1|2\n007|3|4", "ambiguous orientation: .* Pass --samples-in"),
        ("taxlevel|rankID|taxon|daughterlevels|total|a\n0|0|Root|1|5|5", "mothur tax.summary"),
        ("Sample_file|Genome_file|Adjusted_ANI\na.fq|g.fa|99.1", "sylph query"),
        ("C|read1|562|150|562:116\nU|read2|0|150|0:116", "line 1 holds data"),
        ("0.03|a|2|5|6\n0.03|007|2|1|0", "line 1 holds data"),
        ("feature|a|007\nx|1|2\ny|some|many\nz|1|1", "'some' is not a number"),
        ("read1|562|1.2e-10\nread2|0|0", "line 1 holds data"),
        ("|a|007|c\na|0|.2|.3\n007|.2|0|.4\nc|.3|.4|0", "matrix of distances"),
        ("Var1|Var2|value\nx|a|1\nx|b|2\ny|a|3", "long format"),
        ("feature|b|c\nx|1|2\ny|3|4", "no sample of that name. It holds 2 samples: 'b', 'c'"),
        ("feature|a\nx|1\ny|3", "no sample of that name"),
        ("feature|a|a|007\nx|1|2|3\ny|3|4|5", "2 columns named 'a'"),
        ("feature|a|007\nx|1.200|30\ny|3|4", "thousands separators"),
        (PLAIN + "w|4", "line 5: expected 3 cells, as in the header, but found 2"),
        ("sample|ph|reads1\na|7|a.fq", "seems to be a sample sheet"),
        ("sample|city\na|Oslo", "no numeric column"),
        ("", "is empty"),
        (gzip.compress(PLAIN.encode())[:-9], "truncated or corrupt"),
        ("50.0|5|5|S|1|A\n50.0|5|5", "line 2: expected the 6 cells"),
    ],
)
def test_invalid_tables_are_rejected_with_the_cause(write_file, content, message):
    with pytest.raises(GeoindexError, match=message):
        read_counts(write_file(content, "table.tsv"))


def test_table_over_the_size_limit_is_rejected(write_file, monkeypatch):
    monkeypatch.setattr(formats, "_HEAD_BYTES", 16)
    monkeypatch.setattr(formats, "MAX_TABLE_BYTES", 20)
    monkeypatch.setattr(biom, "MAX_BUFFERED_BYTES", 20)
    for name, text in (("table.tsv", PLAIN), ("table.biom", "{" + " " * 100)):
        with pytest.raises(GeoindexError, match="exceeds the limit"):
            read_counts(write_file(gzip.compress(text.encode()), name))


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
    assert read_all_counts(path, get_known_features=lambda: ["x", "z"]) == EXPECTED
    assert read_all_counts(path, samples_in="rows") == EXPECTED
    assert read_all_counts(path, name="007") == {"007": EXPECTED["007"]}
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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#OTU ID|SV1|b\n1|5|6\n2|7|8", {"SV1": {"1": 5, "2": 7}, "b": {"1": 6, "2": 8}}),
        ("sample-id|x|y\nASV1|5|6\nASV2|7|8", {"ASV1": {"x": 5, "y": 6}, "ASV2": {"x": 7, "y": 8}}),
        (
            "#SampleID|a|b\nRoot;k__B|5|6\nRoot;k__A|7|0",
            {"a": {"Root;k__B": 5, "Root;k__A": 7}, "b": {"Root;k__B": 6}},
        ),
        (
            "#OTU ID|SUM|#1\n#1|5|1\n0|7|0\nSUM|0|1\nx|0|9",
            {"SUM": {"#1": 5, "0": 7}, "#1": {"#1": 1, "SUM": 1, "x": 9}},
        ),
        ("GO|description|a|b\nGO:1|binding|5|0\nGO:2|transport|0|6", {"a": {"GO:1": 5}, "b": {"GO:2": 6}}),
        ("|k__B|k__B.s__P|k__B.s__Q\na|9|5|4", {"a": {"k__B|s__P": 5, "k__B|s__Q": 4}}),
        ("2|994.0\n0|7.0\n-2|1.0\n6|3.0", {"table": {"2": 994, "6": 3}}),
        ("d_B|9\nd_B¦g_G|9\nd_B¦g_G¦s_P|7\nd_B¦g_H|0", {"table": {"d_B|g_G|s_P": 7}}),
        (
            "taxonomy|a\nsk__B|90\nsk__B;k__;p__F|5\nsk__B;k__;p__P|4",
            {"a": {"sk__B": 90, "sk__B;k__;p__F": 5, "sk__B;k__;p__P": 4}},
        ),
        (
            "# Pathway|a\nUNMAPPED|3.5\n"
            "UNINTEGRATED|7\nUNINTEGRATED¦g__B.s__B_t|9\nP1|3.5\nP1¦g__B.s__B_t|2\n"
            "P1¦unclassified|2.5\nP2|1",
            {"a": {"P1": 3.5, "P2": 1}},
        ),
        (
            "# motus version 3\n#consensus_taxonomy|NCBI_tax_id|a\n"
            "L a [ref_1]|100053|4\nC [ref_2]|NA|0\nunassigned|NA|17",
            {"a": {"L a [ref_1]": 4}},
        ),
        ("#tool_version=4.1.0|x=1|y=2\nmOTU|Taxonomy|a\nmOTUv4.0_1|d__B;p__F|48", {"a": {"mOTUv4.0_1": 48}}),
        (
            "file|percent|reads|taxon_id|taxon_name\nrun/a_kaiju.out|60.0|6|5|X\n"
            "run/a_kaiju.out|40.0|4|NA|unclassified\n"
            "run/b_kaiju.out|50.0|2|7|Y\nrun/b_kaiju.out|50.0|2|0|cannot be assigned to a (non-viral) genus",
            {"a": {"X": 6}, "b": {"Y": 2}},
        ),
        (
            "Sample_file|Genome_file|Taxonomic_abundance|Sequence_abundance|Adjusted_ANI|Contig_name\n"
            "a.fq.gz|db/v.fna|60.5|1.5|95.2|c1 phage\na.fq.gz|db/v.fna|39.5|2.5|98.4|c2",
            {"a": {"v.fna c1": 60.5, "v.fna c2": 39.5}},
        ),
        (
            "#SampleID|a.fq|Taxonomies_used:[]\nclade_name|relative_abundance|sequence_abundance|ANI\n"
            "NO_TAXONOMY|100.0|100.0|NA\nNO_TAXONOMY¦t__g.fa|100.0|100.0|98.6",
            {"table": {}},
        ),
        (
            "# KrakenUniq\n%|reads|taxReads|kmers|dup|cov|taxID|rank|taxName\n"
            "10|1|1|5|1.1|NA|0|no rank|unclassified\n"
            "90|9|2|40|1.8|0.1|561|genus|  E\n70|7|7|30|1.8|0.1|562|species|    E c",
            {"table": {"E c": 7}},
        ),
        (
            "#Number of Samples: 2\n#a|a.kreport\n#perc|tot_all|tot_lvl|a_all|a_lvl|b_all|b_lvl|"
            "lvl_type|taxid|name\n"
            "100|9|0|5|0|4|0|R|1|root\n100|9|2|5|2|4|0|G|2|  E\n77|7|7|3|3|4|4|S|3|    E c",
            {"a": {"E c": 3}, "b": {"E c": 4}},
        ),
        ("100|9|0|R|1|root\n100|9|2|R1|2| d__B\n77|7|7|R2|3|  p__P", {"table": {"p__P": 7}}),
        ("100|9|0|R|1|root\n100|9|2|R6|2| E\n77|7|7|R7|3|  E c", {"table": {"E c": 7}}),
        (
            "50|5|5|G|11|uncultured\n30|3|3|G|12|uncultured\n10|1|1|G|55087|Bacillus\n20|2|2|G|1386|Bacillus",
            {
                "table": {
                    "uncultured (taxid 11)": 5,
                    "uncultured (taxid 12)": 3,
                    "Bacillus (taxid 55087)": 1,
                    "Bacillus": 2,
                }
            },
        ),
        ("100.0|967|967|U|0|unclassified", {"table": {}}),
        ("#NAME|a|b\n#CLASS|P|Q\nx|5|0\ny|0|6", {"a": {"x": 5}, "b": {"y": 6}}),
        ("genus|a|family\nuncultured|1|L\nuncultured|3|R", {"a": {"uncultured (L)": 1, "uncultured (R)": 3}}),
        ("-nan|0|0|U|0|unclassified", {"table": {}}),
        ("D|2|994.0\nG|6|3.0", {"table": {"2": 994, "6": 3}}),
        (
            "# Gene Family HUMAnN v4 CPMs|a\nREADS_UNMAPPED|9\nK1|5\nK1¦other|5\nK2|1",
            {"a": {"K1": 5, "K2": 1}},
        ),
        ("name|taxonomy_id|taxonomy_lvl|a\nE c|562|S|5\nE a|7|S|1", {"a": {"E c": 5, "E a": 1}}),
        ("id|1|2|taxonomy\nx|5|0|B;F\ny|0|6|B;P", {"1": {"x": 5}, "2": {"y": 6}}),
    ],
)
def test_formats_give_their_samples_and_features(write_file, text, expected):
    assert read_all_counts(write_file(text.replace("|", "\t").replace("¦", "|").encode())) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "sample|age|hiv_status|patient_number|x|é y|z\na|30|1|7|5|1200|0\n007|NA|0|8|2|0|9",
            "'age', 'hiv_status', 'patient_number'",
        ),
        ("sample|x|é y|z|city|cage\na|5|1200|0|Oslo|3\n007|2|0|9|Lima|4", "'city', 'cage'"),
        (
            "feature|a|007\nage|30|NA\ncage|1|2\ncity|Oslo|Lima\nlatitude|59.9|-12.1\n"
            + PLAIN.partition("\n")[2],
            "'age', 'cage', 'city', 'latitude'",
        ),
        (
            "label|Group|numOtus|x|é y|z\n0.01|a|3|5|1200|0\n0.01|007|3|2|0|9\n0.03|a|1|1205\n0.03|007|1|11",
            "only the label 0.01",
        ),
        (
            "feature|a|007|confidence\nx|5|2|0.9\né y|1200|0|1\nz|0|9|0.7",
            "not taken as samples.*'confidence'",
        ),
    ],
)
def test_metadata_and_statistics_are_left_out_with_a_warning(write_file, text, message):
    with pytest.warns(GeoindexWarning, match=message):
        assert read_all_counts(write_file(text), get_known_features=lambda: ["x"]) == EXPECTED


@pytest.mark.parametrize(
    ("column", "cells", "values"),
    [
        ("Cd4", (310, 420), (5, 7)),
        ("viscosity", (310, 420), (5, 7)),
        ("Turbidity", (1.5, 2.5), (5, 7)),
        ("Inhabitants", (700_000, 9_000_000), (19.5, 19.25)),
    ],
)
def test_numeric_columns_unlike_the_taxa_are_not_features(write_file, column, cells, values):
    taxa = ["Bacillus", "Listeria", "Rothia", "Vibrio", "gut metagenome"]
    rows = [[name, *[value] * 5, cell] for name, value, cell in zip("ab", values, cells, strict=True)]
    path = write_file("\n".join("|".join(map(str, row)) for row in [["sample", *taxa, column], *rows]))
    with pytest.warns(GeoindexWarning, match=f"not taken as features: '{column}'"):
        assert list(read_counts(path, "ab", CD4="1")["a"]) == taxa


def test_columns_beyond_recognised_metadata_are_not_features(write_file):
    taxa = [f"Taxon {letter}" for letter in "abcdefghijklmnopqrst"]
    path = write_file(f"sample|{'|'.join(taxa)}|city_total_population|Rainy\na{'|2' * 20}|700000|90")
    with pytest.warns(GeoindexWarning, match="'city_total_population', 'Rainy'"):
        assert read_counts(path, "a") == {"a": dict.fromkeys(taxa, 2)}


def test_ids_may_follow_the_samples(write_file):
    path = write_file("a|b|c|OTU_ID|genus|votes\n1|2|3|x|Vibrio|9\n4|5|6|y|Rothia|9")
    with pytest.warns(GeoindexWarning, match="not taken as samples.*'votes'"):
        assert read_all_counts(path) == {"a": {"x": 1, "y": 4}, "b": {"x": 2, "y": 5}, "c": {"x": 3, "y": 6}}


def test_samples_in_column_orients_a_table_with_numeric_names(write_file):
    path = write_file("|1|2\n1|5|6\n2|7|8")
    assert read_counts(path, "12", samples_in="rows")["1"] == {"1": 5, "2": 6}
    assert read_counts(path, "12", samples_in="columns")["1"] == {"1": 5, "2": 7}


@pytest.mark.parametrize(
    ("semantic_type", "expected"),
    [("Frequency", []), ("PresenceAbsence", ["a"]), ("Composition", ["a"]), ("PercentileNormalized", None)],
)
def test_artifact_type_is_honoured(tmp_path, semantic_type, expected):
    with zipfile.ZipFile(tmp_path / "table.qza", "w") as archive:
        archive.writestr("0a1b/metadata.yaml", f"uuid: 0a1b\ntype: FeatureTable[{semantic_type}]\n")
        archive.writestr(
            "0a1b/data/feature-table.biom", BiomTable(np.ones((2, 1)), ["x", "y"], ["a"]).to_json("test")
        )
    if expected is None:
        with pytest.raises(GeoindexError, match=r"of the type FeatureTable\[PercentileNormalized"):
            list_relative_samples(tmp_path / "table.qza")
    else:
        assert list_relative_samples(tmp_path / "table.qza") == expected


@pytest.mark.parametrize("part", ["1", " ", "x;", "unknown;", "_a", "k__"])
def test_long_cells_take_linear_time(write_file, part):
    cell, start = f"{part * 30_000}!", time.process_time()
    path = write_file(f"feature|a|007|{cell}\n{cell}|1|{cell}|1\nx{cell}|0|1|1\nx|5|2|1")
    assert read_counts(path, "a")["a"]["x"] == 5
    assert time.process_time() - start < 2


def test_data_frame_gives_the_same_counts_as_a_file():
    frame = pandas.DataFrame(EXPECTED)
    dense = frame.T.fillna(0)
    assert get_counts(loading.list_frame_samples(frame, "columns")) == EXPECTED
    for variant in (
        dense,
        dense.reset_index(),
        dense.convert_dtypes(),
        dense.astype(pandas.SparseDtype(float, 0)),
    ):
        assert get_counts(loading.list_frame_samples(variant)) == EXPECTED
    with pytest.raises(GeoindexError, match="row 'a', column 'x': -5 is negative"):
        get_counts(loading.list_frame_samples(-dense))
