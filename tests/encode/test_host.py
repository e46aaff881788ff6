import numpy as np
import pytest
from reference_implementations import (
    clean_files,
    decode_bases,
    generate_dna,
    list_kmers,
    measure_excluded_fractions,
    read_genome_codes,
    reverse_complement,
    write_fasta,
    write_reads,
)
from simulate import write_sheet
from sourmash.minhash import hash_murmur

from geoindex import Index, Resources, Settings
from geoindex.encode.host import HOST_K, HOST_MAX_HASH, HostFilter, build_filter_words
from geoindex.reads import records
from geoindex.runtime.disk_arrays import make_readonly_view


def build_filter(genome):
    return HostFilter("host", "", make_readonly_view(build_filter_words(genome, Resources(1))))


def list_sampled_kmers(sequence):
    return [kmer for _, kmer in list_kmers(sequence, HOST_K) if hash_murmur(kmer) <= HOST_MAX_HASH]


@pytest.mark.parametrize("k", [17, 24, 31])
def test_fragment_is_assigned_to_the_first_genome_with_enough_hits(tmp_path, k):
    rng = np.random.default_rng(0)
    shared_sequence = generate_dna(rng, 500)
    genomes = [[generate_dna(rng, 2000), shared_sequence], [shared_sequence, generate_dna(rng, 2000)]]
    reads = []
    for _ in range(400):
        source, start = genomes[rng.integers(2)][rng.integers(2)], rng.integers(400)
        read = source[start : start + rng.integers(20, 80)] + generate_dna(rng, rng.choice([40, 200, 1000]))
        reads.append(reverse_complement(read) if rng.random() < 0.5 else read)
    genome_kmers = [{kmer for record in genome for kmer in list_sampled_kmers(record)} for genome in genomes]

    def classify_read(read):
        lookups = list_sampled_kmers(read)
        min_hits = 1 if len(lookups) <= 16 else 2 + len(lookups) // 64
        first = {kmer for kmer in lookups if hash_murmur(kmer) < 3 * 2**58}
        candidates = (i for i, kmer_set in enumerate(genome_kmers) if len(first) < 8 or first & kmer_set)
        return next(
            (i for i in candidates if sum(kmer in genome_kmers[i] for kmer in lookups) >= min_hits), None
        )

    filters = [
        build_filter(write_fasta(tmp_path / f"genome{i}.fa", genome)) for i, genome in enumerate(genomes)
    ]
    kept, counts = clean_files(write_fasta(tmp_path / "reads.fa", reads), filters=filters, k=k)
    expected_genomes = [classify_read(read) for read in reads]
    assert kept == [read for read, genome in zip(reads, expected_genomes, strict=True) if genome is None]
    assert counts.excluded_by == (expected_genomes.count(0), expected_genomes.count(1))
    assert min(counts.excluded_by) > 20 < len(kept)


def test_human_reads_are_excluded_and_bacterial_reads_are_kept(data, tmp_path):
    files = sorted((data / "host").iterdir())
    (tmp_path / "human.fa.gz").write_bytes(b"".join(path.read_bytes() for path in files))
    filters = [build_filter(tmp_path / "human.fa.gz")]
    pairs, short, long = measure_excluded_fractions(read_genome_codes(*files), filters, tmp_path, 0.001)
    assert (pairs >= 0.995, short >= 0.97, long >= 0.99) == (True, True, True)
    microbes = read_genome_codes(*sorted((data / "genomes").glob("*.gz")))
    pairs, _, long = measure_excluded_fractions(microbes, filters, tmp_path, 0)
    assert max(pairs, long) <= 0.001


def test_filter_file_gives_the_same_counts_in_another_index(dataset, index, cli, tmp_path):
    (host,) = (index.path / "filters").iterdir()
    sheet = write_sheet(tmp_path / "sheet.tsv", dataset.rows[:2])
    assert cli("build-index", tmp_path / "second", sheet, "--exclude", host).status == 0
    query = (
        "SELECT sample, fragments, merged, excluded, excluded_by, kept FROM samples WHERE sample = 'ref0-0'"
    )
    (row,) = Index.open(tmp_path / "second").sql(query)
    assert [row] == index.sql(query)
    assert row["excluded_by"] == {"host": row["excluded"]}
    assert 0 < row["excluded"] == row["fragments"] - row["kept"]
    (answer,) = index.query([dataset.rows[0]["reads1"], dataset.rows[0]["reads2"]])
    assert {name: getattr(answer, name) for name in row} == row


def test_exact_tables_hold_almost_no_host_kmers(dataset, tmp_path):
    host = [hash_murmur(kmer) for _, kmer in list_kmers(decode_bases(dataset.survey.genomes[0]), 24)]
    query = "SELECT avg(list_contains(?::UBIGINT[], hash)::INTEGER) AS share FROM class_kmers"
    fractions = []
    for exclude in ([], [dataset.survey.write_host()]):
        settings = Settings(exact_kmers=True)
        sheet = write_sheet(tmp_path / "sheet.tsv", dataset.rows[::6])
        index = Index.build(tmp_path / "index", sheet, settings=settings, exclude=exclude, force=True)
        fractions.append(index.sql(query, [host])[0]["share"])
    assert fractions[0] > 0.05
    assert fractions[1] < 0.001


def test_low_quality_bases_do_not_hide_a_host_read(tmp_path):
    genome = generate_dna(np.random.default_rng(1), 30_000)
    reads = [genome[start : start + 150] for start in range(0, len(genome), 150)]
    path = write_reads(tmp_path / "reads.fq", reads, ["F" * 25 + "#" * 125] * len(reads))
    filters = [build_filter(write_fasta(tmp_path / "host.fa", [genome]))]
    assert clean_files(path, filters=filters)[1].excluded == len(reads)


@pytest.mark.parametrize("line_length", [60, 10**9])
def test_chromosome_may_exceed_the_read_length_limit(tmp_path, monkeypatch, line_length):
    chromosome = generate_dna(np.random.default_rng(2), 3 * records.CHUNK_SIZE)
    contigs = [chromosome[start : start + 100_023] for start in range(0, len(chromosome), 100_000)]
    expected = build_filter_words(write_fasta(tmp_path / "contigs.fa", contigs), Resources(1))
    lines = [chromosome[start : start + line_length] for start in range(0, len(chromosome), line_length)]
    path = write_fasta(tmp_path / "chromosome.fa", ["\r\n".join(lines)])
    monkeypatch.setattr(records, "MAX_READ_LENGTH", 2 * records.CHUNK_SIZE)
    assert np.array_equal(build_filter_words(path, Resources(1)), expected)
