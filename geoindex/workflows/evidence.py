"""The FASTA file of `query-sample --evidence`."""

import gzip
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from geoindex.errors import warn
from geoindex.methods.scores import FeatureContribution
from geoindex.runtime.formatting import escape_control_characters
from geoindex.store.files import atomic_write

EVIDENCE_SIGNATURE = re.compile(rb"\A>\S+_\d+ lead=[\d.e+-]+ label=")
"""How an evidence file starts. No other existing file is replaced."""


class EvidenceRecord(NamedTuple):
    """`lead` is how strongly `sequence` supports the top label, in the units of the method."""

    number: int
    lead: float
    sequence: bytes


def select_supporting_sequences(explanation: Sequence[FeatureContribution]) -> list[EvidenceRecord]:
    """Return each distinct sequence of the features with a positive weight, in the explanation's order."""
    weights: dict[bytes, float] = {}
    for feature in explanation:
        if feature.weight > 0:
            for sequence in feature.sequences:
                weights.setdefault(sequence, feature.weight)
    return [
        EvidenceRecord(number, weight, sequence)
        for number, (sequence, weight) in enumerate(weights.items(), start=1)
    ]


def format_evidence(sample_name: str, label: str, records: Iterable[EvidenceRecord]) -> str:
    """Return FASTA text. Each header is one line without control characters, for any names."""
    identifier = escape_control_characters("_".join(sample_name.split()))
    description = escape_control_characters(" ".join(label.split()))
    return "".join(
        f">{identifier}_{number} lead={lead:g} label={description}\n{sequence.decode()}\n"
        for number, lead, sequence in records
    )


def write_evidence(path: Path, fasta: str) -> None:
    """Write `fasta` atomically, compressed if `path` ends in .gz."""
    if not fasta:
        warn(f"{path} is empty: no read supports the top label.")
    content = fasta.encode(errors="replace")
    with atomic_write(path) as partial_path:
        partial_path.write_bytes(gzip.compress(content) if content and path.suffix == ".gz" else content)
