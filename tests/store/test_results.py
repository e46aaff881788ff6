"""The results database: time zones, concurrent readers and files of an earlier schema."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import duckdb
import pytest
from index_helpers import COMMAND

from geoindex import GeoindexWarning, Index
from geoindex.report.contents import read_contents


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
def test_recent_times_compare_with_now_in_any_time_zone(dataset, index, zone):
    index.query(dataset.rows[0]["reads1"], method="sketch")
    query = (
        "SELECT count(*) FROM (SELECT time FROM queries UNION ALL SELECT built FROM build) "
        "WHERE time BETWEEN now() - INTERVAL 1 HOUR AND now()"
    )
    command = [*COMMAND, "sql", index.path, query, "--format", "tsv"]
    assert subprocess.check_output(command, env=os.environ | {"TZ": zone}, text=True).split()[-1] == "2"


def test_query_is_recorded_during_a_sql_session(dataset, index):
    index.query(dataset.rows[0]["reads1"], method="sketch")
    with index.sql_session() as run_query:
        index.query(dataset.rows[1]["reads1"], method="sketch")
        assert (len(run_query("FROM queries")), len(index.sql("FROM queries"))) == (1, 2)


def test_format_1_results_keep_their_rows_and_gain_new_columns(dataset, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = tmp_path / "index/results.duckdb"
    content, index = path.read_bytes(), Index.open(dataset.index, results=path)
    query = "SELECT query_id, summary, log10_lr FROM query_history ORDER BY time"
    old_rows = index.sql(query)
    assert [row["summary"] for row in old_rows] == [None] * 4
    assert (len(index.sql("FROM accuracy")), index.sql("FROM sources")) == (4, [])
    assert path.read_bytes() == content
    (answer,) = index.query(dataset.rows[0]["reads1"], method="sketch")
    assert index.sql(query) == [
        *old_rows,
        {"query_id": answer.query_id, "summary": "Lisbon", "log10_lr": None},
    ]


def test_another_database_is_not_modified(dataset, tmp_path):
    path = tmp_path / "lims.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute("CREATE TABLE queries (text VARCHAR)")
    content = path.read_bytes()
    with pytest.warns(GeoindexWarning, match="not a geoindex results file"):
        Index.open(dataset.index, results=path).query(dataset.rows[0]["reads1"], method="sketch")
    assert path.read_bytes() == content


def test_report_on_other_results_has_evaluations_but_no_queries_of_the_index(dataset, index, tmp_path):
    index.evaluate("sketch")
    index.query(dataset.rows[0]["reads1"], method="sketch", name="internal")
    customer = Index.open(index.path, results=tmp_path / "customer.duckdb")
    customer.query(dataset.rows[1]["reads1"], method="sketch", name="external")
    contents = read_contents(customer)
    assert [row["sample"] for row in contents.queries] == ["external"]
    assert [run.best["samples"] for run in contents.runs] == [24]
    shutil.copy(index.results, customer.results)
    assert [run.best["samples"] for run in read_contents(customer).runs] == [24]
