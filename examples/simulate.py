"""A small simulated survey: cities share their species, but not those species' abundances."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from isal import igzip

CITIES = {
    "Lisbon": (38.72, -9.14),
    "Nairobi": (-1.29, 36.82),
    "Osaka": (34.69, 135.50),
    "São Paulo": (-23.55, -46.63),
}
NEIGHBOUR_CORRELATION = 0.75
"""Of the log abundances of two cities in one region."""
LETTERS = np.frombuffer(b"ACGT", np.uint8)
ADAPTER = np.resize(["ACGT".index(base) for base in "AGATCGGAAGAGCACACGTCTGAACTCCAGTCAC"], 1000)


def add_errors(bases: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Substitute a fraction `rate` of the bases, which are the numbers 0 to 3."""
    changed = bases.copy().ravel()
    positions = rng.integers(changed.size, size=rng.binomial(changed.size, rate))
    changed[positions] ^= rng.integers(1, 4, len(positions), dtype=np.uint8)
    return changed.reshape(bases.shape)


def read_pairs(
    genome: np.ndarray, starts: np.ndarray, inserts: np.ndarray, length: int = 150
) -> tuple[np.ndarray, np.ndarray]:
    """R1 and R2 of each insert, without errors. Past a short insert's end, they read the adapter."""
    steps = np.arange(length)
    forward = genome.take(starts[:, None] + steps, mode="clip")
    backward = 3 - genome.take((starts + inserts - 1)[:, None] - steps, mode="clip")
    for row in np.flatnonzero(inserts < length):
        forward[row, inserts[row] :] = backward[row, inserts[row] :] = ADAPTER[: length - inserts[row]]
    return forward, backward


def write_fastq(path: Path, reads: np.ndarray, mate: int = 1) -> None:
    quality = b"F" * reads.shape[1]
    rows = enumerate(LETTERS[reads])
    text = b"".join(b"@r%d/%d\n%s\n+\n%s\n" % (i, mate, row.tobytes(), quality) for i, row in rows)
    path.write_bytes(igzip.compress(text, 1, mtime=0) if path.suffix == ".gz" else text)


def write_sheet(path: Path, rows: list[dict]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)
    return path


@dataclass
class Survey:
    """Genome 0 is the host's. `spread` is how much samples of one city differ."""

    directory: Path
    seed: int = 1
    species: int = 80
    genome_length: int = 3000
    spread: float = 0.7

    def __post_init__(self) -> None:
        rng = np.random.default_rng(self.seed)
        is_gc = rng.random((self.species, self.genome_length)) < rng.uniform(0.3, 0.7, (self.species, 1))
        choice = rng.integers(2, size=is_gc.shape)
        self.genomes = np.where(is_gc, 1 + choice, 3 * choice).astype(np.uint8)
        (self.directory / "reads").mkdir(parents=True, exist_ok=True)

    def write_host(self) -> Path:
        path = self.directory / "host.fa"
        path.write_bytes(b">host\n%s\n" % LETTERS[self.genomes[0]].tobytes())
        return path

    def _draw_log_abundances(self, city: str) -> np.ndarray:
        return np.random.default_rng([self.seed, *city.encode()]).normal(0, 1.5, self.species)

    def write_sample(self, name: str, city: str, pairs: int = 2000, near: str | None = None) -> dict:
        """Write a sample's reads, and return its row of a sheet. `city` resembles the city `near`."""
        typical = self._draw_log_abundances(city)
        if near:
            typical = (
                NEIGHBOUR_CORRELATION * self._draw_log_abundances(near)
                + np.sqrt(1 - NEIGHBOUR_CORRELATION**2) * typical
            )
        rng = np.random.default_rng([self.seed, *name.encode(), 0])
        abundances = np.exp(typical + rng.normal(0, self.spread, self.species))
        abundances[0] = abundances.sum() * rng.uniform(0.05, 0.5)
        inserts = rng.normal(300, 80, pairs).clip(60, 600).astype(int)
        species = rng.choice(self.species, pairs, p=abundances / abundances.sum())
        starts = species * self.genome_length + rng.integers(self.genome_length - inserts)
        row = {"sample": name, "label": city}
        for mate, reads in enumerate(read_pairs(self.genomes.ravel(), starts, inserts), start=1):
            row[f"reads{mate}"] = path = self.directory / "reads" / f"{name}_R{mate}.fastq.gz"
            write_fastq(path, add_errors(reads, 0.003, rng), mate)
        return row | dict(zip(("latitude", "longitude"), CITIES.get(city, ("", "")), strict=True))

    def write_mixture(self, name: str, pairs_by_city: dict[str, int]) -> dict:
        """Write a sample that pools the reads of several cities, and return its row of a sheet."""
        parts = [self.write_sample(f"{name}-{city}", city, pairs) for city, pairs in pairs_by_city.items()]
        row: dict = {"sample": name}
        for mate in (1, 2):
            row[f"reads{mate}"] = path = self.directory / "reads" / f"{name}_R{mate}.fastq.gz"
            path.write_bytes(b"".join(part[f"reads{mate}"].read_bytes() for part in parts))
            for part in parts:
                part[f"reads{mate}"].unlink()
        return row

    def write_references(
        self, per_city: int, pairs: int = 2000, cities: tuple[str, ...] = tuple(CITIES)
    ) -> list[dict]:
        names = (
            (f"ref{city_number}-{number}", city)
            for city_number, city in enumerate(cities)
            for number in range(per_city)
        )
        return [self.write_sample(name, city, pairs) for name, city in names]
