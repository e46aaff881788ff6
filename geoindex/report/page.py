"""Rendering and writing the report. The templates call each chart's function where they show it."""

import base64
import hashlib
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from geoindex.errors import GeoindexError
from geoindex.index import AnyPath, Index
from geoindex.report import formatting
from geoindex.report.contents import read_contents
from geoindex.runtime.formatting import format_count, format_truncated_list
from geoindex.runtime.threads import limit_blas_threads
from geoindex.runtime.version import VERSION
from geoindex.store.files import atomic_write, check_output

_REPORT_SIGNATURE = re.compile(rb"\A<!DOCTYPE html>.*: geoindex report</title>", re.DOTALL)
_OPTIONAL_PACKAGES = ("matplotlib", "mpl_toolkits", "sklearn")


def _render_report(index: Index) -> str:
    from geoindex.report import charts, figures, maps  # these import the optional packages

    contents, loader = read_contents(index), PackageLoader("geoindex.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        cleaning=formatting.describe_cleaning,
        count_of=format_count,
        kilometres=formatting.format_kilometres,
        number=formatting.format_number,
        options=formatting.format_options,
        percent=formatting.format_percent,
        probability=formatting.format_probability,
        protocol=formatting.describe_protocol,
        rate=formatting.format_rate,
        svg=figures.render_svg,
        truncated_list=format_truncated_list,
    )
    script = loader.get_source(environment, "sort.js")[0]
    environment.globals.update(
        contents=contents,
        info=contents.info,
        markers=figures.assign_markers(contents.labels),
        max_named_points=figures.MAX_NAMED_POINTS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=VERSION,
        charts=charts,
        formatting=formatting,
        maps=maps,
    )
    with figures.use_report_style(), limit_blas_threads():
        return environment.get_template("page.html").render()


def write_report(index: Index, output: AnyPath) -> None:
    """Write one self-contained HTML file on an index, its queries and its evaluations."""
    path = Path(output)
    check_output(path, [index.results], index.path, _REPORT_SIGNATURE)
    if path.suffix.lower() not in (".html", ".htm"):
        raise GeoindexError(f"{path} will not be written: the name of a report must end in .html.")
    try:
        page = _render_report(index)
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in _OPTIONAL_PACKAGES:
            raise
        raise GeoindexError(
            "A report needs matplotlib, basemap-data and scikit-learn, which are geoindex's extra [report]. "
            "In geoindex's source directory, run: pip install '.[report]'"
        ) from error
    with atomic_write(path) as partial_path:
        partial_path.write_text(page, encoding="utf-8", errors="replace")
