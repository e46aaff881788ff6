"""Harmonization through the commands, on stored samples and after add-samples."""

import pytest
from amplicon_simulation import AmpliconSimulator, select_mates, truncate_reads, write_fragments
from simulate import write_sheet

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
