import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from index_helpers import SmallDataset
from simulate import CITIES, Survey, write_sheet

from geoindex import Index
from geoindex.cli.main import run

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
