"""The options of `--method signatures`."""

from dataclasses import dataclass

from geoindex.methods.options import POSITIVE, MethodOptions, declare_option


@dataclass(frozen=True, kw_only=True)
class SearchOptions(MethodOptions):
    """The options of every method that searches the references' centroids."""

    exact_search: bool = declare_option(False, "compare with every centroid, even if there is an HNSW graph")


@dataclass(frozen=True, kw_only=True)
class SignatureOptions(SearchOptions):
    level: int | None = declare_option(
        None, "the tree level that votes; the deepest unless given", int, "N", bounds=POSITIVE
    )
    neighbours: int = declare_option(3, "nearest centroids that get a vote", int, "K", bounds=POSITIVE)
