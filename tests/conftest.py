import json
import shutil
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from index_helpers import SmallDataset
from simulate import CITIES, Survey, write_sheet

from geoindex import Index
from geoindex.cli.main import run
from geoindex.errors import GeoindexWarning

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """Real reads, genomes and format specimens, which are kept beside the checkout and not in it."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real test data (../shared/data) are not here")
    return directory


@dataclass
class SimulatedDataset:
    """A simulated survey of four cities, with its index. Tests must not change any of it."""

    survey: Survey
    rows: list[dict]
    sheet: Path
    test_sheet: Path
    index: Path


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    survey = Survey(tmp_path_factory.mktemp("dataset"))
    rows = survey.write_references(per_city=6, pairs=800)
    sheet = write_sheet(survey.directory / "references.tsv", rows)
    swabs = [survey.write_sample(f"swab{number}", city, 800) for number, city in enumerate(CITIES)]
    index = Index.build(survey.directory / "dataset.geoindex", sheet, exclude=survey.write_host())
    return SimulatedDataset(
        survey, rows, sheet, write_sheet(survey.directory / "test.tsv", swabs), index.path
    )


@pytest.fixture
def index(dataset, tmp_path):
    """A copy of the dataset's index, for one test to change."""
    return Index.open(shutil.copytree(dataset.index, tmp_path / "copy.geoindex"))


@dataclass
class TableDataset:
    """A simulated abundance table, with its index. Tests must not change any of it."""

    table: Path
    sheet: Path
    index: Path


@pytest.fixture(scope="session")
def table_dataset(tmp_path_factory):
    """Kyoto has the abundances of Osaka, and `run` follows the label. CITY-query is not a reference."""
    directory, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    countries = {"Lisbon": "Portugal", "Nairobi": "Kenya", "Osaka": "Japan", "Kyoto": "Japan"}
    countries |= {"Lima": "Peru", "Oslo": "Norway", "Accra": "Ghana", "Hanoi": "Vietnam"}
    coordinates = CITIES | {"Kyoto": (35.01, 135.77), "Lima": (-12.05, -77.04), "Oslo": (59.91, 10.75)}
    means = {city: rng.normal(4, 1.5, 100) for city in countries}
    means["Kyoto"] = means["Osaka"]
    table, rows = directory / "counts.tsv", []
    counts = {f"{city}-query": rng.poisson(rng.lognormal(means[city], 0.45)) for city in countries}
    for city, number in product(countries, range(8)):
        counts[name := f"{city}{number}"] = rng.poisson(rng.lognormal(means[city], 0.5))
        site = dict(zip(("latitude", "longitude"), coordinates.get(city, ("", "")), strict=True))
        rows.append(
            {"sample": name, "label": city, "reads1": table, "country": countries[city], "run": city} | site
        )
    features = [
        {"taxon": f"k__Bacteria;g__Genus{row}"} | {name: values[row] for name, values in counts.items()}
        for row in range(100)
    ]
    write_sheet(table, features)
    sheet = write_sheet(directory / "references.tsv", rows)
    with pytest.warns(GeoindexWarning, match="run follows the label"):
        index = Index.build(directory / "tables.geoindex", sheet, hierarchy=["country"])
    return TableDataset(table, sheet, index.path)


@pytest.fixture
def small_dataset(tmp_path):
    return SmallDataset(tmp_path / "small_dataset")


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run_command(*arguments):
        try:
            status = run([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return CommandResult(status, *capsys.readouterr())

    return run_command
