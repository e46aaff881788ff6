"""A sample of another protocol is scored by a refit, which an `Index` makes once for each protocol."""

import numpy as np
import pytest
from amplicon_simulation import AmpliconSimulator, truncate_reads, write_fragments
from simulate import write_sheet
from sourmash import MinHash, SourmashSignature
from sourmash.save_load import SaveSignaturesToLocation

from geoindex import Index, Resources, Settings
from geoindex.methods.combined import method

LABELS = ("Lima", "Oslo", "Pune")


@pytest.fixture(scope="module")
def scheduler_address():
    """The workers are threads of this process, so that `fit_calls` records their fits too."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(params=["threads", "dask"])
def resources(request):
    return Resources(
        2, scheduler=request.getfixturevalue("scheduler_address") if request.param == "dask" else None
    )


@pytest.fixture
def fit_calls(monkeypatch):
    calls, fit_model = [], method.fit_model

    def record_fit(*arguments, **keywords):
        calls.append(keywords)
        return fit_model(*arguments, **keywords)

    monkeypatch.setattr(method, "fit_model", record_fit)
    return calls


def write_amplicons(directory, name, label, read_length=140):
    fragments = truncate_reads(AmpliconSimulator().draw_fragments(name, label, count=300), read_length)
    reads1, reads2 = write_fragments(directory, name, fragments)
    return {"sample": name, "label": label, "reads1": reads1, "reads2": reads2}


def write_sketch(directory, name, label, scaled=1, has_abundance=True):
    hashes = np.random.default_rng(0).integers(2**64, size=6000, dtype=np.uint64)
    abundances = np.random.default_rng(list(label.encode())).lognormal(0, 1.5, len(hashes))
    counts = np.random.default_rng(list(name.encode())).poisson(abundances)
    minhash = MinHash(0, 24, scaled=scaled, track_abundance=True)
    minhash.set_abundances(dict(zip(hashes.tolist(), counts.tolist(), strict=True)))
    with SaveSignaturesToLocation(str(path := directory / f"{name}.sig")) as output:
        output.add(SourmashSignature(minhash if has_abundance else minhash.flatten(), name=name))
    return {"sample": name, "label": label, "reads1": path}


@pytest.fixture(scope="module")
def index_paths(tmp_path_factory):
    """An index for each function that writes samples."""
    paths = {}
    for write_sample in (write_amplicons, write_sketch):
        directory = tmp_path_factory.mktemp("references")
        rows = [write_sample(directory, f"{label}{number}", label) for label in LABELS for number in range(4)]
        paths[write_sample] = Index.build(directory / "index", rows, settings=Settings(min_count=1)).path
    return paths


@pytest.mark.parametrize(
    ("write_sample", "protocol", "description"),
    [
        (write_sketch, {"scaled": 20}, "coarser sketch"),
        (write_sketch, {"has_abundance": False}, "without abundances"),
        (write_amplicons, {"read_length": 80}, "part of the amplicon"),
    ],
    ids=["coarse sketch", "no abundances", "short amplicon reads"],
)
def test_refit_is_recorded_and_fitted_once(
    index_paths, resources, fit_calls, tmp_path, write_sample, protocol, description
):
    index = Index.open(index_paths[write_sample], results=tmp_path / "results.duckdb", resources=resources)
    rows = [write_sample(tmp_path, f"query_{label}", label, **protocol) for label in LABELS]
    rows.append(write_sample(tmp_path, "same_protocol", "Lima"))
    answers = [
        answer
        for batch in (rows[:2], rows[2:])
        for answer in index.query(sheet=write_sheet(tmp_path / "queries.tsv", batch))
    ]
    assert [answer.ranking[0].label for answer in answers] == [*LABELS, "Lima"]
    assert all(description in answer.refit for answer in answers[:3])
    assert answers[3].refit is None
    assert len(fit_calls) == 1
    recorded = {row["sample"]: row["refit"] for row in index.sql("SELECT sample, refit FROM queries")}
    assert recorded == {answer.sample: answer.refit for answer in answers}
