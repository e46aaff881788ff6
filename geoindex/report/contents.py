"""Everything that the report shows, read from one state of the index."""

import json
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

from geoindex.index import Index
from geoindex.methods.registry import Options
from geoindex.runtime.formatting import escape_control_characters
from geoindex.runtime.table import Row, Table
from geoindex.store import sql_files


@dataclass(frozen=True)
class EvaluationRun:
    """One method in one run of evaluate: an evaluation for each set of options, the most accurate first."""

    evaluations: list[Row]

    @property
    def best(self) -> Row:
        return self.evaluations[0]


@dataclass(frozen=True)
class Contents:
    """The tables are the results of the scripts in schema/page/."""

    name: str
    info: Row
    references: Table
    profiles: Table
    heat_map: Table
    host_fractions: Table
    protocols: Table
    cleaning: dict[str, int]
    error_rates: dict[str | None, Row]
    """The build's held-out calls at the default confidence, by label. None has the totals."""
    queries: Table
    runs: list[EvaluationRun]

    @cached_property
    def labels(self) -> list[str]:
        return sorted({reference["label"] for reference in self.references})


def _escape_strings(value: Any) -> Any:
    """Spell out the control characters in every string of a nested value. XML cannot hold most of them."""
    if isinstance(value, str):
        return escape_control_characters(value).translate(
            {9: "\\t", 10: "\\n", 0xFFFE: "\ufffd", 0xFFFF: "\ufffd"}
        )
    if isinstance(value, dict):
        return {_escape_strings(key): _escape_strings(item) for key, item in value.items()}
    return [_escape_strings(item) for item in value] if isinstance(value, list) else value


def read_contents(index: Index) -> Contents:
    with index.sql_session(index_evaluations=True) as run_query:

        def read_table(script: str, *parameters: Any) -> Table:
            return Table(_escape_strings(run_query(sql_files.read_script(script), parameters)))

        run_query(sql_files.read_script("page/selection"))
        (info,), queries, evaluations = map(read_table, ("info", "page/queries", "page/evaluations"))
        info["settings"] = json.loads(info["settings"])
        for row in (*queries, *evaluations):
            row["options"] = json.loads(row["options"])
        return Contents(
            _escape_strings(index.path.resolve().name),
            info,
            references=read_table("page/references"),
            profiles=run_query(sql_files.read_script("page/profiles")),
            heat_map=run_query(sql_files.read_script("page/heat_map")),
            host_fractions=read_table("reports/host-share"),
            protocols=read_table("page/protocols"),
            cleaning={row["step"]: row["fragments"] for row in read_table("page/cleaning")},
            error_rates={row["label"]: row for row in read_table("page/error_rates", Options().confidence)},
            queries=queries,
            runs=[
                EvaluationRun(list(rows)) for _, rows in groupby(evaluations, itemgetter("run_id", "method"))
            ],
        )
