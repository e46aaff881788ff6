import json
import shutil
import subprocess
from collections import Counter

import dnaio
import numpy as np
import pytest
import sourmash
from hypothesis import given
from hypothesis import strategies as st
from reference_implementations import encode_files, generate_dna, list_kmers, write_fasta
from simulate import write_sheet
from sourmash.minhash import hash_murmur

from geoindex import Index, Options, Settings
from geoindex.encode.counting import MAX_COUNT, count_in_place, merge_hash_counts
from geoindex.encode.hashing import hash_sequence
from geoindex.encode.sample import MAX_HASH


def require_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@given(
    sequence=st.text("ACGT" * 20 + "N", max_size=1200) | st.text("AT", max_size=80),
    k=st.sampled_from([7, 8, 15, 16, 17, 21, 24, 31, 32]),
    max_hash=st.sampled_from([MAX_HASH, 2**62]),
)
def test_hashes_are_murmur_of_the_canonical_kmer(sequence, k, max_hash):
    hashes, positions, _ = hash_sequence(np.frombuffer(sequence.encode(), np.uint8), k, max_hash)
    expected = [(position, hash_murmur(kmer)) for position, kmer in list_kmers(sequence, k)]
    actual = list(zip(positions.tolist(), hashes.tolist(), strict=True))
    assert actual == [(position, value) for position, value in expected if value <= max_hash]


@given(st.lists(st.lists(st.integers(0, 30) | st.just(2**64 - 2)), max_size=6))
def test_counting_and_merging_equal_a_counter(parts):
    hashes, counts = merge_hash_counts([count_in_place(np.array(part, np.uint64)) for part in parts])
    expected = Counter(value for part in parts for value in part)
    assert list(zip(hashes.tolist(), counts.tolist(), strict=True)) == sorted(expected.items())


def test_repeats_may_exceed_the_expected_number_of_selected_hashes():
    sequence = "AC" * 20_000
    max_hash = min(hash_murmur(kmer) for _, kmer in list_kmers(sequence[:25], 24))
    assert max_hash < 0.3 * MAX_HASH
    hashes = hash_sequence(np.frombuffer(sequence.encode(), np.uint8), 24, max_hash).hashes
    assert hashes.tolist() == [
        hash_murmur(kmer) for _, kmer in list_kmers(sequence, 24) if hash_murmur(kmer) <= max_hash
    ]


def test_max_hash_is_inclusive_and_exact():
    bases = np.frombuffer(generate_dna(np.random.default_rng(0), 500).encode(), np.uint8)
    hashes = np.sort(hash_sequence(bases, 24, MAX_HASH).hashes).tolist()
    for rank, value in enumerate(hashes):
        assert [len(hash_sequence(bases, 24, limit).hashes) for limit in (value - 1, value)] == [
            rank,
            rank + 1,
        ]


def test_counts_saturate():
    part = np.array([5], np.uint64), np.array([MAX_COUNT - 1], np.uint32)
    assert merge_hash_counts([part, part])[1].tolist() == [MAX_COUNT]


@pytest.fixture(scope="module")
def deep_reads(tmp_path_factory):
    """Several batches of reads, with k-mers at every coverage."""
    rng = np.random.default_rng(0)
    genome = generate_dna(rng, 300_000)
    reads = [genome[start : start + 150] for start in (rng.random(20_000) ** 2 * 299_000).astype(int)]
    return write_fasta(tmp_path_factory.mktemp("deep_reads") / "deep_reads.fa", reads)


def sketch_with_sourmash(path, k=24, scaled=1, **options):
    minhash = sourmash.MinHash(0, k, scaled=scaled, **{"track_abundance": True, **options})
    with dnaio.open(path) as reads:
        for read in reads:
            minhash.add_sequence(read.sequence, force=True)
    return minhash


def to_dict(hashes, counts):
    return dict(zip(hashes[:].tolist(), counts[:].tolist(), strict=True))


@pytest.mark.parametrize("threads", [1, 2])
def test_sketch_has_the_smallest_hashes_with_their_total_counts(deep_reads, threads):
    sketch = encode_files(deep_reads, sketch_size=1000, threads=threads).sketch
    expected = sorted(sketch_with_sourmash(deep_reads, scaled=100).hashes.items())[:1000]
    assert to_dict(sketch.hashes, sketch.counts) == dict(expected)
    assert sketch.threshold == expected[-1][0]


def test_exact_counts_do_not_depend_on_spilling(deep_reads):
    complete = encode_files(deep_reads, sketch_size=10**7).sketch
    expected = to_dict(complete.hashes[complete.counts >= 4], complete.counts[complete.counts >= 4])
    for memory in (None, 500_000):  # the second spills over a hundred runs
        exact = encode_files(deep_reads, exact_kmers=True, memory=memory).kmers
        assert to_dict(exact.hashes, exact.counts) == expected


@pytest.mark.parametrize("k", [21, 24, 31])
def test_signature_file_equals_that_of_sourmash(data, cli, tmp_path, k):
    reads = data / "real/gut_shotgun_strain/reads/G88884.fastq.gz"
    assert cli("build-index", tmp_path / "index", "--init", "-k", k, "--no-clean").status == 0
    assert (
        cli("encode-sample", tmp_path / "index", reads, "-o", tmp_path / "x.sig", "--scaled", 20).status == 0
    )
    (actual,) = sourmash.load_file_as_signatures(str(tmp_path / "x.sig"))
    expected = sourmash.SourmashSignature(sketch_with_sourmash(reads, k, 20))
    assert dict(actual.minhash.hashes) == dict(expected.minhash.hashes)
    assert actual.minhash.scaled == 20
    assert json.loads((tmp_path / "x.sig").read_text())[0]["signatures"][0]["md5sum"] == expected.md5sum()


@require_program("mash")
@pytest.mark.filterwarnings("ignore:The references of")
@pytest.mark.parametrize("size", [10_000])
def test_distances_equal_those_of_mash(data, tmp_path, size):
    query, *files = sorted((data / "real/gut_shotgun_strain/reads").iterdir())[:3]
    files.append(next((data / "real/global_gut/reads").iterdir()))
    for number, path in enumerate([query, *files]):
        command = ["mash", "sketch", "-r", "-m", "1", "-k", "24", "-s", str(size), "-o", str(number), path]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    printed = subprocess.check_output(
        ["mash", "dist", "0.msh", "1.msh", "2.msh", "3.msh"], cwd=tmp_path, text=True
    )
    rows = [{"sample": number, "label": number, "reads1": path} for number, path in enumerate(files)]
    index = Index.build(
        tmp_path / "index", write_sheet(tmp_path / "sheet.tsv", rows), settings=Settings(no_clean=True)
    )
    (answer,) = index.query(query, method="sketch", options=Options(hashes=size))
    actual = [
        f"{1 - position.score:.6g}"
        for position in sorted(answer.ranking, key=lambda position: position.label)
    ]
    assert actual == [line.split("\t")[2] for line in printed.splitlines()]


@require_program("kmc")
def test_exact_table_size_equals_that_of_kmc(data, tmp_path):
    reads = data / "real/gut_shotgun_strain/reads/G88884.fastq.gz"
    subprocess.run(["kmc", "-k24", "-ci4", "-m2", "-jstats", reads, "db", "."], cwd=tmp_path, check=True)
    expected = json.loads((tmp_path / "stats").read_text())["Stats"]["#Unique_counted_k-mers"]
    sheet = write_sheet(tmp_path / "sheet.tsv", [{"sample": "a", "label": "A", "reads1": reads}])
    index = Index.build(
        tmp_path / "index", sheet, settings=Settings(exact_kmers=True, sketch_size=100, no_clean=True)
    )
    assert index.sql("SELECT count(*) AS n FROM class_kmers") == [{"n": expected}]
