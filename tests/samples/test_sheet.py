import csv
import datetime
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import openpyxl
import pandas
import pytest

from geoindex.errors import GeoindexError, GeoindexWarning
from geoindex.runtime.table import Table
from geoindex.samples.sample import Sample
from geoindex.samples.sheets import normalize_column_name, read_sheet
from geoindex.samples.sheets.coordinates import parse_coordinate, parse_coordinate_pair
from geoindex.samples.sheets.rows import MAX_BYTES

pytestmark = pytest.mark.filterwarnings(
    "error::geoindex.errors.GeoindexWarning", "ignore:.*is read as cp1252"
)

A, B, C, D = (Path(f"{letter}.fq") for letter in "abcd")


@pytest.fixture
def read_text(tmp_path):
    """Read a sheet that is in the directory of a.fq to d.fq."""
    for path in (A, B, C, D):
        (tmp_path / path).touch()

    def read_text(text, encoding="utf-8", labelled=True, **options):
        (tmp_path / "sheet.txt").write_bytes(text.encode(encoding))
        return read_sheet(tmp_path / "sheet.txt", labelled=labelled, **options)

    return read_text


def get_lane_names(sample):
    return [[path.name for path in lane] for lane in sample.lanes]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("separator", "newline"), [("\t", "\n"), (",", "\r\n"), (";", "\r")])
def test_encoding_delimiter_and_padding_do_not_change_samples(
    read_text, tmp_path, encoding, separator, newline
):
    lines = [
        "Swabs, spring; by city",
        "",
        " Sample |LABEL|Reads 1|reads2|Latitude|Longitude|Host Age (y)|",
        '007| São\xa0Paulo |a.fq|b.fq|"-23,55"|-46.63|1e5|',
        "|||",
        "# a remark",
        "NA|no\0|c.fq|NA",
    ]
    assert read_text(newline.join(lines).replace("|", separator), encoding) == [
        Sample(
            "007", ((tmp_path / A, tmp_path / B),), "São Paulo", -23.55, -46.63, False, {"host_age_y": "1e5"}
        ),
        Sample("NA", ((tmp_path / C,),), "no", metadata={"host_age_y": ""}),
    ]


@pytest.mark.parametrize("label", ["Zürich", "Île-de-France", "Москва", "東京", "Ñuñoa ±5°", "Đà Nẵng", "É"])
def test_utf8_is_not_taken_for_cp1252(read_text, label):
    assert read_text(f"sample,label,reads1\nx,{label},a.fq\n")[0].label == label
    assert read_text(f"{label}\nsample,label,reads1\nx,{label},a.fq\n")[0].label == label


def test_text_that_is_not_unicode_is_reported_with_a_decoded_name(read_text):
    with pytest.warns(GeoindexWarning, match="is read as cp1252, which gives '£ódŸ'"):
        read_text("sample,label,reads1\nx,Łódź,a.fq\n", "cp1250")


@pytest.mark.parametrize(("label", "encoding"), [("€5", "utf-8"), ("±2°C", "cp1252")])
def test_symbols_do_not_change_the_detected_encoding(read_text, tmp_path, label, encoding):
    for count in (1, 2, 8, 150):
        known = {f"S{i}": Sample(f"S{i}", ((tmp_path / f"r/S{i}_R1.fq.gz",),)) for i in range(count)}
        text = "sample;label;reads1\n" + "".join(f"{name};{label};r/{name}_R1.fq.gz\n" for name in known)
        assert {sample.label for sample in read_text(text, encoding, known=known)} == {label}


def test_workbook_cells_are_read_as_shown(tmp_path):
    (tmp_path / A).touch()
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    worksheet = workbook.create_sheet("Swabs")
    worksheet.append([])
    worksheet.append([None, "sample", "label", "reads1", "day", "wet", "ph"])
    worksheet.append([None, 7, "007", "a.fq", datetime.date(2024, 2, 1), True, 7.5])
    workbook.save(tmp_path / "s.xlsx")
    metadata = {"day": "2024-02-01", "wet": "TRUE", "ph": "7.5"}
    expected = Sample("7", ((tmp_path / A,),), "007", metadata=metadata)
    assert read_sheet(tmp_path / "s.xlsx", labelled=True) == [expected]
    worksheet.append([None, 8, "x", "gone.fq"])
    workbook.save(tmp_path / "s.xlsx")
    with pytest.raises(GeoindexError, match=r"row 4: .*gone\.fq does not exist"):
        read_sheet(tmp_path / "s.xlsx", labelled=True)


@pytest.mark.parametrize(
    "text",
    [
        "sample,fastq_1,fastq_2\nx,a.fq,b.fq",
        "#SampleID,forward-absolute-filepath,reverse-absolute-filepath\n#q2:types,categorical,\nx,a.fq,b.fq",
        "sample-id,absolute-filepath,direction\n# made by hand\nx,$PWD/b.fq,reverse\nx,${PWD}/a.fq,forward",
        "sample,reads1,reads2\nsample,reads1,reads2\nx,.\\a.fq,~/b.fq",
    ],
)
def test_nf_core_and_qiime_columns_are_recognised(read_text, tmp_path, monkeypatch, text):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_text(text, labelled=False) == [Sample("x", ((tmp_path / A, tmp_path / B),))]


def test_row_order_does_not_change_a_sample(read_text):
    rows = ["x,P,c.fq,,2", "x,P,a.fq,b.fq,1"]
    first, second = (read_text("\n".join(["sample,label,reads1,reads2,run", *r])) for r in (rows, rows[::-1]))
    assert first == second
    assert get_lane_names(first[0]) == [["a.fq", "b.fq"], ["c.fq"]]
    assert first[0].metadata == {"run": "1; 2"}


def test_label_column_is_chosen_by_option_or_fallback(read_text):
    assert read_text("sample,City,reads1\nx,Oslo,a.fq")[0].label == "Oslo"
    (sample,) = read_text("sample,label,Body Site,reads1\nx,Oslo,gut,a.fq", label_column="body-site")
    assert (sample.label, sample.metadata) == ("gut", {"label": "Oslo"})
    assert normalize_column_name("Body Site") == "body_site"
    two = "sample,city,site,reads1\nx,Oslo,bench,a.fq"
    assert read_text(two, labelled=False)[0].label is None
    with pytest.raises(GeoindexError, match="city or site with --label-column"):
        read_text(two)
    with pytest.raises(GeoindexError, match="no column 'town'"):
        read_text(two, label_column="town")


def test_control_has_no_label(read_text):
    samples = read_text("sample,label,reads1,role\nx,,a.fq,Control\ny,Oslo,b.fq,control\nz,Oslo,c.fq,")
    assert [(s.control, s.label) for s in samples] == [(True, None), (True, None), (False, "Oslo")]


def test_names_are_normalized_and_lose_the_formula_guard(read_text):
    samples = read_text("sample,label,reads1\n'-x,Sa\u0303o,a.fq\n'y,'=1,b.fq\n#c,'s-Hertogenbosch #c,c.fq")
    assert [(s.name, s.label) for s in samples] == [
        ("-x", "São"),
        ("'y", "=1"),
        ("#c", "'s-Hertogenbosch #c"),
    ]


def test_every_problem_is_listed_with_its_row(read_text, tmp_path):
    (tmp_path / "link.fq").symlink_to(A)
    (tmp_path / "x.sig").touch()
    rows = [
        ("x,P,a.fq,,,", None),
        ("x,Q,b.fq,,,", "'x' has the label 'Q', but 'P' in row 2"),
        ("y,P,link.fq,,,", "link.fq is the same file as one of 'x' in row 2"),
        ("z,P,c.fq,c.fq,,", "both mates are the same file"),
        ("u,,d.fq,,,", "the label of 'u' is blank"),
        ("v,P,gone.fq,,,", "gone.fq does not exist"),
        ("w,P,.,,,", "is a directory"),
        ("s,P,,,,", "'s' has no file under reads1"),
        ("t,P,t.fq,,91,0", "'91' is not between -90 and 90"),
        ("r,P,r.fq,,5,", "has a latitude but no longitude"),
        (",P,q.fq,,,", "name is blank"),
        ("x,P,x.sig,,,", "x.sig is a whole sample"),
        ("p,P,p.fq,,1,5,2,5", "8 cells under a header of 6"),
    ]
    with pytest.raises(GeoindexError) as caught:
        read_text("\n".join(["sample,label,reads1,reads2,lat,lon", *(row for row, _ in rows)]))
    lines = str(caught.value).splitlines()
    for number, (_, problem) in enumerate(rows, 2):
        row_lines = [line for line in lines if line.startswith(f"  row {number}: ")]
        assert any(problem in line for line in row_lines) if problem else not row_lines


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("@r1\nACGT\n+\nIIII\n", "seems to hold reads"),
        ("PK\x03\x04corrupt", "not a workbook"),
        ("x,P,a.fq", "no header"),
        ("sample,label,reads1\n", "no samples"),
        ("sample,label\nx,P", "no reads1 column"),
        ("sample,label,reads1\nx,not collected,a.fq", "'not collected', a missing value"),
        ("sample,label,reads1,lat_lon\nx,P,a.fq,Oslo", "row 2: the lat_lon 'Oslo'"),
        ("sample,label,reads1\nx,P,t.tsv\ny,P,t.tsv", r"a problem:\s+row 2: .* exist \(also in row 3\)"),
        ("sample_id,sample_name,label,reads1\n1,x,P,a.fq\n1,y,P,b.fq", "both sample_id and sample_name"),
        ("sample,label,Label,reads1\nx,P,Q,a.fq", "2 columns are named label"),
        ('sample,label,reads1,note\nx,P,a.fq,"open\ny,P,b.fq,', "row 2: a quotation mark"),
        ('sample,label,reads1,note\nx,P,a.fq,"\ny,P,b.fq,"', "row 2: a quotation mark"),
        ("id,label,filename,direction\nx,P,a.fq,up", "not forward or reverse"),
        ("id,label,filename,direction\nx,P,a.fq,forward\nx,P,b.fq,forward\nx,P,c.fq,reverse", "do not pair"),
        ("sample,label,reads1\n" + "".join(f"{i},P,{i}.fq\n" for i in range(60)), r"\.\.\. and 10 more$"),
    ],
    ids=range(16),
)
def test_invalid_sheets_are_rejected(read_text, text, message):
    with pytest.raises(GeoindexError, match=message):
        read_text(text)


def test_sheet_over_the_size_limit_is_rejected(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(GeoindexError, match="over 32 MiB"):
        read_sheet(tmp_path / "big", labelled=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample,label,reads1\nx,Oslo,a.fq\ny,OSLO,b.fq", "'OSLO' and 'Oslo'"),
        ("sample,label,reads1\nx,P,a.fq\n#y,P,b.fq", "row 3: #y"),
        ("sample,label,reads1,mate\nx,P,a.fq,b.fq", "the column mate names read files"),
        ("sample,label,reads1\nx,NA,a.fq", "'NA' may mean a missing value, but is taken as a label"),
        ("sample,label,fastq_1,long_reads\nx,P,a.fq,b.fq", "the column long_reads names read files"),
        ("sample,label,reads1,role\nx,P,a.fq,mock", "only the role 'control'"),
    ],
)
def test_suspicious_cells_give_warnings(read_text, text, message):
    with pytest.warns(GeoindexWarning, match=message):
        read_text(text)


def test_a_quoted_cell_may_span_lines(read_text, tmp_path):
    with (tmp_path / "s.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["sample", "reads1", "note"], ["x", "a.fq", 'wet,\n"cold"']])
    assert read_sheet(tmp_path / "s.csv", labelled=False)[0].metadata == {"note": 'wet,\n"cold"'}


def test_a_fifo_is_a_file_and_is_not_opened(read_text, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert read_text("sample,label,reads1\nx,P,pipe")[0].lanes == ((tmp_path / "pipe",),)


def test_known_samples_keep_values_of_absent_columns(read_text, tmp_path):
    old = Sample("x", ((tmp_path / "gone.fq",),), "P", 1.0, 2.0, metadata={"site": "bench", "ph": "7"})
    blank = Sample("k", ((tmp_path / "lost.fq",),), control=True)
    known = {"x": old, "k": blank}
    old, blank = replace(old, lanes=()), replace(blank, lanes=())
    for text in (
        "sample,label\nx,Q\nk,",
        "sample,label,reads1\nx,Q,\nk,,",
        "id,label,reads1\nx,Q,gone.fq\nk,,",
        "id,label,reads1\nx,Q,elsewhere/gone.fq\nk,,",
    ):
        assert read_text(text, known=known) == [replace(old, label="Q"), blank]
    assert read_text("sample,site\nx,rail", known=known) == [
        replace(old, metadata={"site": "rail", "ph": "7"})
    ]
    assert read_text("sample,lat,lon\nx,,", known=known) == [replace(old, latitude=None, longitude=None)]
    assert read_text("sample,reads1\nx,a.fq", known=known) == [replace(old, lanes=((tmp_path / A,),))]
    with pytest.raises(GeoindexError, match=r"gone\.fq does not exist"):
        read_text("sample,reads1\nx,gone.fq\nx,a.fq", known=known)


@pytest.mark.parametrize(
    "text", ["-23.5", "−23,5", "23.5 s", "S 23.5°", "23°30'S", "-2.35e1", "23 30 0 S", "-23:30"]
)
def test_coordinate_spellings(text):
    assert parse_coordinate(text, "latitude") == -23.5


@pytest.mark.parametrize("text", ["inf", "1_0", "23 E", "-23 S", "N 2 S", "1°60'", "1,234.5", "N"])
def test_invalid_coordinates_are_rejected(text):
    with pytest.raises(ValueError, match="latitude"):
        parse_coordinate(text, "latitude")


@pytest.mark.parametrize(
    "text",
    [
        "12.5 S 77.25 W",
        "12.5S77.25W",
        "-12.5, -77.25",
        "(-12,5; -77,25)",
        "12°30'S 77°15'W",
        "12.5_S_77.25_W",
    ],
)
def test_lat_lon_spellings(text):
    assert parse_coordinate_pair(text) == (-12.5, -77.25)


@pytest.mark.parametrize("term", ["NA", "N/A", "not applicable", "Not Provided", "missing: control sample"])
def test_missing_value_terms_give_no_coordinates(read_text, term):
    samples = read_text(
        f"sample,label,reads1,lat,lon,lat_lon\nx,P,a.fq,{term},{term},{term}\ny,P,b.fq,,,1 N 2 W"
    )
    assert [(sample.latitude, sample.longitude) for sample in samples] == [(None, None), (1, -2)]


@pytest.mark.parametrize("header", ["#SampleID,sample_id", "#SampleID,sample", "sample,id"])
def test_the_id_column_of_the_format_wins(read_text, header):
    assert [sample.name for sample in read_text(f"{header},label,reads1\nx,1,P,a.fq\ny,1,P,b.fq")] == [
        "x",
        "y",
    ]


def test_nf_core_rows_may_have_only_fasta_or_long_reads(read_text):
    samples = read_text(
        "sample,label,fastq_1,fastq_2,fasta,long_reads\nx,P,a.fq,b.fq,,\ny,P,,,c.fq,\nz,P,,,,d.fq"
    )
    assert list(map(get_lane_names, samples)) == [[["a.fq", "b.fq"]], [["c.fq"]], [["d.fq"]]]


def test_merged_cells_and_number_formats_are_read_as_shown(read_text, tmp_path):
    workbook = openpyxl.Workbook()
    worksheet = workbook.active
    worksheet.append(["sample", "label", "reads1", "cage", "lat", "lon"])
    rows = [(7, "000", A), (1.1, "0.0", B), (1.1, "0.00", C), (4, '"S"00', D)]
    for number, (name, number_format, path) in enumerate(rows, 2):
        worksheet.append([name, "P", str(path), f"cage{number}", 40.7128, 2])
        worksheet.cell(number, 1).number_format = number_format
        worksheet.cell(number, 5).number_format = "0.00"
    worksheet.merge_cells("D2:D4")
    workbook.save(tmp_path / "s.xlsx")
    samples = read_sheet(tmp_path / "s.xlsx", labelled=True)
    assert {sample.name: sample.metadata["cage"] for sample in samples} == {
        "007": "cage2",
        "1.1": "cage2",
        "1.10": "cage2",
        "S04": "cage5",
    }
    assert {sample.latitude for sample in samples} == {40.7128}


def test_data_frames_and_tables_equal_the_file(read_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = read_text("sample,label,reads1,reads2,lat,lon,age\n7,P,a.fq,b.fq,1.5,2,30\nx,Q,c.fq,,,,")
    rows = [
        {"sample": 7, "label": "P", "reads1": A, "reads2": "b.fq", "lat": 1.5, "lon": 2, "age": 30},
        {"sample": "x", "label": "Q", "reads1": "c.fq", "reads2": None},
    ]
    frame = pandas.DataFrame(rows)
    for source in (rows, Table(rows), frame, frame.convert_dtypes(), frame.set_index("sample")):
        assert read_sheet(source, labelled=True) == expected
    with pytest.raises(
        GeoindexError, match=r"The DataFrame has a problem:\s+row 2: the label of 'x' is blank"
    ):
        read_sheet(frame.assign(label=["P", None]), labelled=True)
    with pytest.raises(GeoindexError, match="no sample column"):
        read_sheet(frame.drop(columns="sample"), labelled=True)


@pytest.mark.parametrize(
    ("cells", "cleared_names", "message"),
    [
        (["0,0", "0.0,-0", "0,9"], "ab", "0, 0 is a placeholder"),
        (["-23.5,-46.6", "23.6,-46.6", "-23.4,-46.7"], "b", "mirror each other"),
        (["59.9,10.7", "59.9,10.7", "10.7,59.9"], "c", "mirror each other"),
        (["40.7,-74", "40.7,74"], "ab", "mirror each other"),
    ],
)
def test_placeholder_and_mirrored_coordinates_are_left_out(read_text, cells, cleared_names, message):
    rows = [f"{name},P,{name}.fq,{cell}" for name, cell in zip("abc", cells, strict=False)]
    with pytest.warns(GeoindexWarning, match=message):
        samples = read_text("\n".join(["sample,label,reads1,lat,lon", *rows]))
    assert "".join(sample.name for sample in samples if sample.latitude is None) == cleared_names


def test_label_may_span_the_prime_meridian(read_text):
    samples = read_text("sample,label,reads1,lat,lon\na,London,a.fq,51.5,-0.1\nb,London,b.fq,51.5,0.1")
    assert [sample.longitude for sample in samples] == [-0.1, 0.1]


@pytest.mark.parametrize(
    ("column", "cell", "is_control"),
    [
        ("role", "Blank", True),
        ("sample_type", "control blank", True),
        ("Sample_or_Control", "Control Sample", True),
        ("is.neg", "TRUE", True),
        ("sample_type", "control", False),
        ("note", "blank", False),
    ],
)
def test_marked_blanks_are_controls(read_text, column, cell, is_control):
    (sample,) = read_text(f"sample,label,reads1,{column}\nx,P,a.fq,{cell}")
    assert (sample.control, sample.label) == (is_control, None if is_control else "P")


def test_sinks_are_queries_but_not_references(read_text):
    text = "sample,label,reads1,SourceSink,surface\nx,P,a.fq,source,sink\ny,swab,b.fq,sink,"
    with pytest.warns(GeoindexWarning, match="1 row marked as sink"):
        assert [sample.name for sample in read_text(text)] == ["x"]
    assert [sample.name for sample in read_text(text, labelled=False)] == ["x", "y"]


def test_file_that_many_rows_name_is_inspected_once(read_text, tmp_path, monkeypatch):
    (tmp_path / "t.tsv").touch()
    paths, get_status = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: paths.append(path) or get_status(path, **options))
    samples = read_text("sample,label,reads1,claim\n" + "".join(f"{i},P,t.tsv,Oslo\n" for i in range(100)))
    assert {(sample.file_kind, sample.metadata["claim"]) for sample in samples} == {("table", "Oslo")}
    assert len(paths) < 10


@pytest.mark.parametrize(
    ("cell", "message"), [("across", "not rows or columns"), ("columns", "'rows' in row 2")]
)
def test_invalid_samples_in_is_rejected(read_text, tmp_path, cell, message):
    (tmp_path / "t.tsv").touch()
    with pytest.raises(GeoindexError, match=message):
        read_text(f"sample,label,reads1,samples_in\nx,P,t.tsv,rows\ny,P,t.tsv,{cell}")


def test_import_loads_no_heavy_library():
    code = "import sys, geoindex.samples.sheets, geoindex.samples.filenames.arguments; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "numba", "charset_normalizer", "python_calamine"} & set(loaded.split())
