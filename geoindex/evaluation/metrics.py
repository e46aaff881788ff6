"""The metrics of an evaluation, computed by the views of schema/result_views.sql."""

from __future__ import annotations  # `inspect.signature` must not evaluate the typing-only imports

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from geoindex.runtime.table import Row, Table
from geoindex.store import sql_files
from geoindex.store.database import Tables, connect_database, fetch_table, insert_rows

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Evaluation:
    """`summary` has a row per method and set of options. The other tables refer to it by evaluation_id.

    Each summary row also lists its own rows of `unknown_labels`, `levels` and `locations`.
    """

    summary: Table
    labels: Table
    confusion: Table
    predictions: Table
    unknown_labels: Table
    levels: Table
    locations: Table

    def to_pandas(self) -> pandas.DataFrame:
        return self.summary.to_pandas()


def select_evaluation_rows(table: Table, evaluation_id: str) -> list[Row]:
    """Return the rows of one evaluation, without the column evaluation_id."""
    return [
        {name: value for name, value in row.items() if name != "evaluation_id"}
        for row in table
        if row["evaluation_id"] == evaluation_id
    ]


def compute_metrics(tables: Tables) -> Evaluation:
    """Compute in memory, so that the metrics exist even if `tables` could not be recorded."""
    with connect_database(threads=1) as connection:
        connection.execute(sql_files.read_script("results") + sql_files.read_script("result_views"))
        insert_rows(connection, tables)
        details = {
            "unknown_labels": fetch_table(connection, "FROM unknown_labels ORDER BY ALL"),
            "levels": fetch_table(connection, "FROM level_metrics ORDER BY evaluation_id, level, known DESC"),
            "locations": fetch_table(connection, "FROM location_metrics ORDER BY evaluation_id, known DESC"),
        }
        accuracy_by_id = {row["evaluation_id"]: row for row in fetch_table(connection, "FROM accuracy")}
        summary = Table(
            accuracy_by_id[row["evaluation_id"]]
            | {"options": json.loads(row["options"])}
            | {name: select_evaluation_rows(table, row["evaluation_id"]) for name, table in details.items()}
            for row in tables["evaluations"]
        )
        return Evaluation(
            summary,
            labels=fetch_table(connection, "FROM label_metrics ORDER BY ALL"),
            confusion=fetch_table(connection, "FROM confusion ORDER BY ALL"),
            predictions=fetch_table(connection, "FROM evaluation_predictions"),
            **details,
        )
