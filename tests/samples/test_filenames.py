import os
import zipfile
from pathlib import Path

import pytest

from geoindex.errors import GeoindexError, GeoindexWarning
from geoindex.reads.sources import STDIN
from geoindex.samples.filenames.arguments import make_sample_from_paths
from geoindex.samples.filenames.discovery import find_samples
from geoindex.samples.sample import Sample

pytestmark = pytest.mark.filterwarnings("error::geoindex.errors.GeoindexWarning")

# A sample's lanes, with + between mates.
ONE_SAMPLE = [
    "x.fastq.gz",
    "x_1.fq+x_2.fq.gz",
    "x.1.fa+x.2.fa",
    "x_R1.FASTQ+x_R2.FASTQ",
    "x_forward.fq+x_reverse.fq",
    "x/R1.fq+x/R2.fq",
    "x/forward.fq+x/reverse.fq",
    "x/reads1.fq+x/reads2.fq",
    "x_S1_L001_R1_001.fq+x_S1_L001_R2_001.fq x_S1_L002_R1_001.fq+x_S1_L002_R2_001.fq",
    "x_R1_001.fq+x_R2_001.fq x_R1_002.fq+x_R2_002.fq",
    "x_L001.fq x_L002.fq",
    "x.fq x_1.fq+x_2.fq",
    "x_R1.fq+x_R2.fq x_singletons.fq",
    "x_1P.fq+x_2P.fq x_1U.fq x_2U.fq",
    "x_R1_paired.fq+x_R2_paired.fq x_R1_unpaired.fq x_R2_unpaired.fq",
    "x_R1_unpaired_1.fq x_R1_val_1.fq+x_R2_val_2.fq x_R2_unpaired_2.fq",
    "x.sig.gz",
    "x_S1_L001_R1_001.fq+x_S1_L001_R2_001.fq x_singletons.fq",
    "x_L001_ds.1f/x_S1_L001_R1_001.fq+x_L001_ds.1f/x_S1_L001_R2_001.fq x_L002_ds.9c/x_S1_L002_R1_001.fq"
    "+x_L002_ds.9c/x_S1_L002_R2_001.fq",
    "x_H2ABCDSX5_S1_L001_R1_001.fq+x_H2ABCDSX5_S1_L001_R2_001.fq x_HWXYZDRXY_S7_L001_R1_001.fq"
    "+x_HWXYZDRXY_S7_L001_R2_001.fq",
    "x/V350012345_L01_44_1.fq+x/V350012345_L01_44_2.fq x/V350099999_L03_44_1.fq+x/V350099999_L03_44_2.fq",
    "x_EKDN230001234-1A_22FCKGLT3_L1_1.fq+x_EKDN230001234-1A_22FCKGLT3_L1_2.fq "
    "x_EKDN230001234-1A_H2ABCDSX5_L4_1.fq+x_EKDN230001234-1A_H2ABCDSX5_L4_2.fq",
    "x_H2ABCDSX5_L1_1.fq+x_H2ABCDSX5_L1_2.fq x_H2ABCDSX5_L2_1.fq+x_H2ABCDSX5_L2_2.fq",
    "FAX12345_pass_x_1a2b3c4d_5e6f7a8b_0.fq FAX12345_pass_x_1a2b3c4d_5e6f7a8b_1.fq",
    "x/PAW12345_pass_1a2b3c4d_5e6f7a8b_1.fq x/PAW12345_pass_1a2b3c4d_5e6f7a8b_2.fq",
    "x/fastq_runid_0a1b_0_0.fq x/fastq_runid_0a1b_1_0.fq",
    "x_R1.clean_1.fq+x_R2.clean_2.fq",
    "x_1.clean_1.fq+x_2.clean_2.fq",
    "x_S1_L001_R1_001.clean_1.fq+x_S1_L001_R2_001.clean_2.fq",
    "x_1_val_1.fq+x_2_val_2.fq",
]


def create_files(directory, names):
    paths = [directory / name for name in names.replace("+", " ").split()]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


def format_layout(sample, directory):
    return " ".join("+".join(str(path.relative_to(directory)) for path in lane) for lane in sample.lanes)


def find_layouts(directory):
    return {sample.name: format_layout(sample, directory) for sample in find_samples(directory)}


@pytest.mark.parametrize("lanes", ONE_SAMPLE)
def test_mates_and_lanes_form_one_sample(tmp_path, lanes):
    paths = create_files(tmp_path, lanes)
    assert find_layouts(tmp_path) == {"x": lanes}
    assert [make_sample_from_paths(paths)] == [make_sample_from_paths(paths[::-1])] == find_samples(tmp_path)


@pytest.mark.parametrize(
    "expected",
    [
        {"site_1": "site_1.fq", "site_2": "site_2.fq", "site_3": "site_3.fq"},
        {"m_R1": "m_R1.fq", "m_R2": "m_R2.fq", "m_R3": "m_R3.fq"},
        {"s_1": "s_1_R1.fq+s_1_R2.fq", "s_2": "s_2_R1.fq+s_2_R2.fq"},
        {"s_R1": "s_R1_1.fq+s_R1_2.fq", "s_R2": "s_R2_1.fq+s_R2_2.fq"},
        {"a_x": "a/x_1.fq+a/x_2.fq", "b_x": "b/x_1.fq+b/x_2.fq"},
        {"barcode01": "barcode01/a_0.fq barcode01/a_1.fq", "barcode02": "barcode02/a_0.fq"},
        {"V350012345_1": "V350012345_L01_1.fq", "V350012345_2": "V350012345_L01_2.fq"},
        {"p_SAMPLE001": "p_SAMPLE001_L001.fq", "p_SAMPLE002": "p_SAMPLE002_L001.fq"},
        {"s_1.clean": "s_1.clean_1.fq+s_1.clean_2.fq", "s_2.clean": "s_2.clean_1.fq+s_2.clean_2.fq"},
        {"plot_I1": "plot_I1.fq", "plot_I2": "plot_I2.fq"},
        {"a": "a.fq", "b": "b.fq"},
    ],
)
def test_different_samples_are_never_pooled(tmp_path, expected):
    paths = create_files(tmp_path, " ".join(expected.values()))
    assert find_layouts(tmp_path) == expected
    with pytest.raises(GeoindexError, match="--sheet"):
        make_sample_from_paths(paths)


@pytest.mark.parametrize(
    "expected",
    [
        {"ERR100003": "ERR100003_1.fq+ERR100003_3.fq"},
        {"V350012345_44": "L01/V350012345_L01_44.fq L02/V350012345_L02_44.fq"},
        {"x.fastp": "x_1.fastp.fq+x_2.fastp.fq"},
        {"x_filt": "x_F_filt.fq+x_R_filt.fq"},
        {"x.truncated": "x.pair1.truncated.fq+x.pair2.truncated.fq x.singleton.truncated.fq"},
        {
            "x_kneaddata": "x_R1_kneaddata_paired_1.fq+x_R1_kneaddata_paired_2.fq "
            "x_R1_kneaddata_unmatched_1.fq x_R1_kneaddata_unmatched_2.fq"
        },
    ],
)
def test_tool_outputs_form_one_sample(tmp_path, expected):
    paths = create_files(tmp_path, *expected.values())
    assert find_layouts(tmp_path) == expected
    assert [make_sample_from_paths(paths)] == find_samples(tmp_path)


def test_other_files_are_ignored(tmp_path):
    pair = "x_S1_L001_R1_001.fq+x_S1_L001_R2_001.fq"
    paths = create_files(tmp_path, f"{pair} x_S1_L001_I1_001.fq ._x.fq .cache/y.fq x.fq.md5")
    (tmp_path / "loop").symlink_to(tmp_path)
    for name, member in [("x_fastqc.zip", "report.html"), ("z.sig.zip", "signatures/0.sig.gz")]:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(member, "")
    assert find_layouts(tmp_path) == {"x": pair, "z": "z.sig.zip"}
    with pytest.warns(GeoindexWarning, match="Index reads"):
        assert format_layout(make_sample_from_paths(paths[:3]), tmp_path) == pair


def test_orphans_are_kept_and_listed_once(tmp_path):
    create_files(tmp_path, "a_R1.fq b_R2.fq c_1.fq")
    with pytest.warns(GeoindexWarning, match=r"a_R1.fq\s+b_R2.fq\s+c_1.fq") as caught:
        assert find_layouts(tmp_path) == {"a": "a_R1.fq", "b": "b_R2.fq", "c_1": "c_1.fq"}
    assert len(caught) == 1


def test_a_pair_among_numbered_samples_gives_a_warning(tmp_path):
    create_files(tmp_path, "a_1.fq a_2.fq a_3.fq b_1.fq b_2.fq")
    with pytest.warns(GeoindexWarning, match=r"b_1\.fq"):
        assert find_layouts(tmp_path)["b"] == "b_1.fq+b_2.fq"


@pytest.mark.parametrize(
    ("expected", "related"),
    [
        ({"x_S1": "x_S1_R1_001.fq+x_S1_R2_001.fq", "x_S2": "x_S2_R1_001.fq+x_S2_R2_001.fq"}, "x_S1, x_S2"),
        ({"x.fq": "x.fq", "x.fq.gz": "x.fq.gz", "x.sig": "x.sig"}, "x.fq, x.fq.gz, x.sig"),
        ({"x": "x_R1.fq+x_R2.fq", "x.trimmed": "x_R1.trimmed.fq+x_R2.trimmed.fq"}, "x, x.trimmed"),
        (
            {"x": "x_1.fq+x_2.fq", "x.raw": "x.raw_1.fq+x.raw_2.fq", "x.extendedFrags": "x.extendedFrags.fq"},
            "x, x.extendedFrags, x.raw",
        ),
        ({"x_L1": "x_L1_1.fq+x_L1_2.fq", "x_L2": "x_L2_1.fq+x_L2_2.fq", "y": "y.fq"}, "x_L1, x_L2"),
        ({"00.RawData_x": "00.RawData/x.fq", "clean_x": "clean/x.fq"}, "00.RawData_x, clean_x"),
        ({"run1_x": "run1/x.fq", "run2_x": "run2/x.fq"}, "run1_x, run2_x"),
        ({"may_x_S1": "may/x_S1_L001.fq", "june_x_S1": "june/x_S1_L001.fq"}, "june_x_S1, may_x_S1"),
        (
            {
                "V350000001_7": "V350000001_L01_7.fq V350000001_L02_7.fq",
                "V350000001_8": "V350000001_L01_8.fq",
                "V350000002_7": "V350000002_L01_7.fq",
            },
            "V350000001_7, V350000002_7",
        ),
    ],
)
def test_possible_copies_and_runs_are_kept_and_listed(tmp_path, expected, related):
    create_files(tmp_path, " ".join(expected.values()))
    with pytest.warns(GeoindexWarning, match="copies, lanes or runs") as caught:
        assert find_layouts(tmp_path) == expected
    assert [str(warning.message).splitlines()[1:] for warning in caught] == [[f"  {related}"]]


@pytest.mark.parametrize(
    "rejected",
    [
        "Undetermined_S0_L001_R1_001.fq",
        "fastq_fail/barcode01/FAX12345_fail_barcode01_1a2b3c4d_0.fq",
        "unclassified/FAX12345_pass_unclassified_1a2b3c4d_0.fq",
        "x_kneaddata_hg38_bowtie2_paired_contam_1.fq",
        "x.discarded.fq",
    ],
)
def test_rejected_reads_are_omitted_and_listed(tmp_path, rejected):
    create_files(tmp_path, f"barcode01/reads_0.fq {rejected}")
    with pytest.warns(GeoindexWarning, match=rejected):
        assert find_layouts(tmp_path) == {"barcode01": "barcode01/reads_0.fq"}


def test_sra_run_pairs_its_two_largest_files(tmp_path):
    first, _, third = create_files(tmp_path, "SRR7_1.fq SRR7_2.fq SRR7_3.fq")
    for path in (first, third):
        path.write_text("@r\nACGT\n+\nIIII\n")
    with pytest.warns(GeoindexWarning, match=r"technical reads.*\s+SRR7_2.fq"):
        assert find_layouts(tmp_path) == {"SRR7": "SRR7_1.fq+SRR7_3.fq"}


def test_loosely_named_lanes_on_the_command_line(tmp_path):
    lanes = "x_L1_1.fq+x_L1_2.fq x_L2_1.fq+x_L2_2.fq"
    sample = make_sample_from_paths(create_files(tmp_path, lanes), "mine")
    assert (sample.name, format_layout(sample, tmp_path)) == ("mine", lanes)


def test_streams_are_paired_in_argument_order(tmp_path):
    assert make_sample_from_paths([STDIN]) == Sample("stdin", ((STDIN,),))
    fifos = (tmp_path / "q", tmp_path / "p")
    for fifo in fifos:
        os.mkfifo(fifo)
    assert make_sample_from_paths(fifos).lanes == (fifos,)
    (second,) = create_files(tmp_path, "x_R2.fq")
    assert make_sample_from_paths([second, STDIN]) == Sample("x", ((STDIN, second),))
    descriptors = [*os.pipe(), *os.pipe()]
    pipes = (Path(f"/dev/fd/{descriptors[2]}"), Path(f"/dev/fd/{descriptors[0]}"))
    assert make_sample_from_paths(pipes) == Sample("stream", (pipes,))
    for descriptor in descriptors:
        os.close(descriptor)


def test_invalid_paths_are_rejected(tmp_path):
    (first,) = create_files(tmp_path, "x_1.fq")
    (tmp_path / "x_2.fq").symlink_to(first)
    for paths, message in [
        ([], "No reads"),
        ([tmp_path / "gone.fq"], "does not exist"),
        ([tmp_path], "is a directory"),
        ([first, tmp_path / "x_2.fq"], "given twice"),
        ([STDIN, STDIN], "given twice"),
    ]:
        with pytest.raises(GeoindexError, match=message):
            make_sample_from_paths(paths)
