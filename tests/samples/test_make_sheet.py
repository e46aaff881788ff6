import csv
from pathlib import Path

import pandas
import pytest

from geoindex import make_sheet
from geoindex.cli.main import run
from geoindex.errors import GeoindexError, GeoindexWarning
from geoindex.samples.sheets import read_sheet

pytestmark = pytest.mark.filterwarnings("error::geoindex.errors.GeoindexWarning")


@pytest.fixture
def write_files(tmp_path):
    """Write each file's text, with | for a tab."""

    def write_files(texts_by_name):
        for name, text in texts_by_name.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.replace("|", "\t"), "utf-8")

    return write_files


def get_labels(sheet):
    return {sample.name: sample.label for sample in read_sheet(sheet, labelled=False)}


def test_labels_come_from_the_name_and_then_the_path(tmp_path, write_files):
    write_files(dict.fromkeys(["LON/NYC7.fq", "LON/x.fq", "y.fq"], ""))
    for regex in ("[A-Z]{3}", "([A-Z]{3})."):
        assert [row["label"] for row in make_sheet(tmp_path, regex)] == ["NYC", "LON", ""]


@pytest.mark.parametrize(
    ("name", "regex", "message"),
    [("", None, "holds no"), ("absent", None, "Cannot list"), ("", "(", "regex")],
)
def test_invalid_arguments_are_rejected(tmp_path, name, regex, message):
    with pytest.raises(GeoindexError, match=message):
        make_sheet(tmp_path / name, regex)


@pytest.mark.parametrize("directory", ["", "sheets", None])
def test_draft_reads_back_from_a_file(tmp_path, write_files, directory):
    write_files(dict.fromkeys(["é_1.fq", "é_2.fq", "é.fq", "#7.fq", "r/NA.fq", "sheets/notes"], ""))
    rows = make_sheet(tmp_path, "^.", None if directory is None else tmp_path / directory)
    assert Path(rows[0]["reads1"]).is_absolute() == (directory is None)
    sheet = tmp_path / (directory or "") / "draft.csv"
    with sheet.open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([rows.columns, *(row.values() for row in rows)])
    samples = read_sheet(sheet, labelled=True)
    assert {sample.name: len(sample.paths) for sample in samples} == {"#7": 1, "NA": 1, "é": 3}
    assert samples == read_sheet(make_sheet(tmp_path, "^."), labelled=True)


def test_qiime_metadata_is_joined_and_both_remainders_are_listed(tmp_path, write_files):
    names = ["A.1_3_L001_R1_001.fq", "A.1_3_L001_R2_001.fq", "b-x.trimmed.fq", "007.fq", "extra.fq"]
    write_files({f"reads/{name}": "" for name in names})
    write_files({"m.tsv": "#SampleID|sample|city\n#q2:types||\nA.1|s|Oslo\nB_x|s|Lima\n007|t|Pune\n7|t|Rome"})
    with pytest.warns(GeoindexWarning) as caught:
        sheet = make_sheet(tmp_path / "reads", metadata=tmp_path / "m.tsv")
    assert [str(warning.message).rpartition(": ")[2] for warning in caught] == ["extra", "7"]
    assert get_labels(sheet) == {"007": "Pune", "A.1": "Oslo", "B_x": "Lima"}
    assert sheet.columns == ["sample", "label", "reads1", "reads2", "metadata_sample", "city"]


def test_sra_run_table_is_joined_by_run(tmp_path, write_files):
    write_files(dict.fromkeys(["r/SRR1_1.fq", "r/SRR1_2.fq", "r/SRR2.fq", "r/SRR3.fq"], ""))
    rows = ["SRR1,SAMN1,a,Oslo,59.91 N 10.75 E", "SRR2,SAMN2,b,Lima,missing", "SRR3,SAMN2,b,Lima,missing"]
    write_files({"runs.csv": "\n".join(["Run,BioSample,Sample Name,geo_loc_name,lat_lon", *rows])})
    with pytest.warns(GeoindexWarning, match=r"share a BioSample.*\s+SRR2, SRR3"):
        sheet = make_sheet(tmp_path / "r", metadata=tmp_path / "runs.csv")
    samples = read_sheet(sheet, labelled=True, label_column="geo_loc_name")
    assert [(sample.name, sample.label, sample.latitude) for sample in samples] == [
        ("SRR1", "Oslo", 59.91),
        ("SRR2", "Lima", None),
        ("SRR3", "Lima", None),
    ]


@pytest.mark.parametrize("counts", ["|a|b\nx|1|2\ny|3|4\nz|5|6", "|x|y|z\na|1|3|5\nb|2|4|6"])
def test_metadata_is_joined_to_a_table_in_either_orientation(tmp_path, write_files, counts):
    write_files({"counts.tsv": counts, "m.csv": "Survey of 2024\nuuid;Town\nb;Lima\na;Oslo"})
    frame = pandas.DataFrame({"town": ["Lima", "Oslo"]}, index=["b", "a"])
    for metadata in (tmp_path / "m.csv", frame):
        sheet = make_sheet(tmp_path / "counts.tsv", metadata=metadata, label_column="town")
        assert get_labels(sheet) == {"a": "Oslo", "b": "Lima"}


def test_directory_of_reports_gives_one_sample_for_each(tmp_path, write_files):
    report = "100.0|5|5|S|562|Escherichia coli\n"
    write_files(
        {"a.kraken2.report.txt": report, "b.kreport": report, "m.tsv": "id|city|ph\na|Oslo|7\nb|Lima|6"}
    )
    assert get_labels(make_sheet(tmp_path, metadata=tmp_path / "m.tsv")) == {"a": "Oslo", "b": "Lima"}
    with pytest.warns(GeoindexWarning, match=r"m\.tsv has columns of metadata"):
        assert list(get_labels(make_sheet(tmp_path))) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,city\nq,Oslo", "no column with the samples' names"),
        ("id,city\na,Oslo\na,Lima", "different labels"),
    ],
)
def test_unusable_metadata_is_rejected(tmp_path, write_files, text, message):
    write_files({"a.fq": "", "m.csv": text})
    with pytest.raises(GeoindexError, match=message):
        make_sheet(tmp_path, metadata=tmp_path / "m.csv")


NUMBERED_COUNTS = "feature|1|2|3\nx|1|2|3\ny|4|5|7"


@pytest.mark.parametrize("header", ["sample-id", "sample", "specimen"])
def test_numeric_column_never_replaces_the_id_column(tmp_path, write_files, header):
    write_files({"t.tsv": NUMBERED_COUNTS, "m.tsv": f"{header}|city|well\n1|Oslo|3\n2|Lima|1\nblank||2"})
    with pytest.warns(GeoindexWarning) as caught:
        sheet = make_sheet(tmp_path / "t.tsv", metadata=tmp_path / "m.tsv")
    assert get_labels(sheet) == {"1": "Oslo", "2": "Lima"}
    assert str(caught[0].message).endswith("without a row in the metadata: 3")


def test_two_id_columns_that_disagree_need_id_column(tmp_path, write_files):
    write_files({"t.tsv": NUMBERED_COUNTS, "m.tsv": "id|name|city\n1|3|Oslo\n2|1|Lima\n3|2|Pune"})
    with pytest.raises(GeoindexError, match="Pass --id-column"):
        make_sheet(tmp_path / "t.tsv", metadata=tmp_path / "m.tsv")
    sheet = make_sheet(tmp_path / "t.tsv", metadata=tmp_path / "m.tsv", id_column="Name")
    assert get_labels(sheet) == {"1": "Lima", "2": "Pune", "3": "Oslo"}


@pytest.mark.parametrize(
    ("cells", "cause"),
    [("swab|sink", "SourceSink"), ("missing|source", "Env is missing"), ("|source", "missing")],
)
def test_draft_omits_samples_that_cannot_be_references(tmp_path, write_files, cells, cause):
    metadata = f"#SampleID|Env|SourceSink\n1|Oslo|source\n2|{cells}\n3|blank|"
    write_files({"t.tsv": NUMBERED_COUNTS, "m.tsv": metadata})
    with pytest.warns(GeoindexWarning, match=f"1 sample .*{cause}.*: 2$"):
        sheet = make_sheet(tmp_path / "t.tsv", metadata=tmp_path / "m.tsv", label_column="Env")
    samples = read_sheet(sheet, labelled=True)
    assert [(sample.name, sample.control) for sample in samples] == [("1", False), ("3", True)]


def test_samples_in_and_id_column_flags_reach_the_sheet(tmp_path, write_files, capsys):
    write_files({"t.tsv": "|1|2\n1|5|6\n2|7|8", "m.tsv": "well|tube|city\n1|2|Oslo\n2|1|Lima"})
    arguments = ["make-sheet", str(tmp_path / "t.tsv"), "--metadata", str(tmp_path / "m.tsv")]
    assert run(arguments) == 1
    assert "--samples-in" in capsys.readouterr().err
    assert run([*arguments, "--samples-in", "rows", "--id-column", "tube"]) == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines(), delimiter="\t")
    assert [(row["sample"], row["label"], row["samples_in"]) for row in rows] == [
        ("1", "Lima", "rows"),
        ("2", "Oslo", "rows"),
    ]


def test_unassigned_and_phix_reads_are_not_samples(tmp_path, write_files):
    write_files({f"{name}_R{mate}.fq": "" for name in ("Oslo-1", "Unassigned", "PhiX") for mate in (1, 2)})
    with pytest.warns(GeoindexWarning, match=r"(?s)PhiX_R1.*Unassigned_R1"):
        assert [row["sample"] for row in make_sheet(tmp_path)] == ["Oslo-1"]


def test_table_may_be_its_own_metadata(tmp_path, write_files):
    write_files({"t.tsv": "sample|city|age|Vibrio|Bacillus\na|Oslo|30|1|2\nb|Lima|40|3|4"})
    with pytest.warns(GeoindexWarning, match="not taken as features: 'city', 'age'"):
        sheet = make_sheet(tmp_path / "t.tsv", metadata=tmp_path / "t.tsv")
    assert sheet.columns == ["sample", "label", "reads1", "reads2", "city", "age"]
