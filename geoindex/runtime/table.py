"""Rows with named columns."""

from __future__ import annotations  # `inspect.signature` must not evaluate the typing-only imports

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas

type Row = dict[str, Any]


class Table(list[Row]):
    """A list of dicts that knows its columns, even when it is empty."""

    def __init__(self, rows: Iterable[Mapping[str, Any]] = (), columns: Sequence[str] | None = None) -> None:
        super().__init__(map(dict, rows))
        self.columns = list(dict.fromkeys(key for row in self for key in row) if columns is None else columns)

    def to_pandas(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame(self, columns=self.columns)
