"""Harmonization through the commands, on stored samples and after add-samples."""

import random

import pytest
from amplicon_simulation import (
    AmpliconSimulator,
    add_primers,
    draw_sequence,
    select_mates,
    truncate_reads,
    write_fragments,
)
from simulate import write_sheet

from geoindex.encode.protocol import ProtocolProfile

LABEL_NAMES = ("Lima", "Oslo", "Pune")


@pytest.mark.parametrize("flags", [(), ("--no-clean",)])
def test_added_run_of_short_reads_does_not_attract_short_queries(cli, tmp_path, flags):
    index = tmp_path / "index.geoindex"

    def write_row(name, label, read_length, mates=(0, 1), seed=1):
        fragments = truncate_reads(
            AmpliconSimulator(seed).draw_fragments(name, label, count=300), read_length
        )
        paths = write_fragments(tmp_path, name, select_mates(fragments, *mates))
        return {"sample": name, "label": label} | {f"reads{i}": path for i, path in enumerate(paths, start=1)}

    rows = [write_row(f"{label}{i}", label, 140) for label in LABEL_NAMES[1:] for i in range(6)]
    assert cli("build-index", index, write_sheet(tmp_path / "first.tsv", rows), *flags).status == 0
    stored_rows = []
    for row in (write_row(f"Lima{i}", "Lima", 80) for i in range(6)):
        path = tmp_path / f"{row['sample']}.h5"
        assert cli("encode-sample", index, row["reads1"], row["reads2"], "-o", path).status == 0
        stored_rows.append({"sample": row["sample"], "label": "Lima", "reads1": path})
    added = cli("add-samples", index, write_sheet(tmp_path / "second.tsv", stored_rows))
    assert "Lima (80 bases) differ in read length" in added.out + added.err

    queries = [
        write_row("long", "Lima", 140),
        write_row("short", "Oslo", 80),
        write_row("single", "Pune", 80, mates=(0,)),
        write_row("other_gene", "Oslo", 140, seed=2),
    ]
    sheet = write_sheet(tmp_path / "queries.tsv", queries)
    answers = cli("query-sample", index, "--sheet", sheet, "--confidence", 0.5, "--format", "json").rows
    assert [answer["call"] for answer in answers] == [*LABEL_NAMES, None]
    assert answers[-1]["reason_code"] == "protocol_mismatch" and "amplified region" in answers[-1]["reason"]
    assert answers[2]["protocol"]["layout"] == "single"


def test_no_file_of_an_index_or_export_holds_the_first_bases_of_the_reads(cli, tmp_path, monkeypatch):
    prefix, index, export = draw_sequence(30, random.Random(0)), tmp_path / "index", tmp_path / "export"
    rows = []
    for number in range(3):
        fragments = add_primers(AmpliconSimulator().draw_fragments(number, number, count=200), (prefix, ""))
        path = write_fragments(tmp_path, number, fragments)[0]
        rows.append({"sample": number, "label": LABEL_NAMES[number], "reads1": path})

    def find_leaks(directory):
        return [
            path
            for path in directory.rglob("*")
            if path.is_file() and prefix[:16].encode() in path.read_bytes()
        ]

    assert cli("build-index", index, write_sheet(tmp_path / "first.tsv", rows[:2])).status == 0
    assert find_leaks(index) == []
    primers = cli("sql", index, "SELECT protocol.primer AS primer FROM samples", "--format", "json").rows
    assert primers == [{"primer": "N" * 30}] * 2

    # A sample file of format 2 has the consensus.
    start = {"consensus": prefix, "primer_length": 30, "primer_name": None, "min_spacer": 0, "max_spacer": 0}
    to_stored = ProtocolProfile.to_stored
    with monkeypatch.context() as patch:
        patch.setattr(
            ProtocolProfile, "to_stored", lambda self: to_stored(self) | {"read_starts": [start] * 2}
        )
        assert cli("add-samples", index, write_sheet(tmp_path / "second.tsv", rows[2:])).status == 0
    assert len(find_leaks(index)) == 1
    assert cli("export", index, "-o", export).status == 0
    assert find_leaks(export) == []
