"""Tell where a metagenomic sample came from."""

from typing import TYPE_CHECKING, Any

from geoindex.errors import BatchFailed, GeoindexError, GeoindexWarning, SamplesFailed
from geoindex.methods.registry import Options
from geoindex.runtime.version import VERSION
from geoindex.settings import Resources, Settings

if TYPE_CHECKING:
    from geoindex.index import Index, check_reads, make_sheet

__version__ = VERSION
__all__ = [
    "BatchFailed",
    "GeoindexError",
    "GeoindexWarning",
    "Index",
    "Options",
    "Resources",
    "SamplesFailed",
    "Settings",
    "check_reads",
    "make_sheet",
]


def __getattr__(name: str) -> Any:
    """Import the API on first use: it imports DuckDB, which --help does not need."""
    if name not in __all__:
        raise AttributeError(f"module 'geoindex' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("geoindex.index"), name)
