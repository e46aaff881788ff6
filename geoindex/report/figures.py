"""Matplotlib figures and their conversion to inline SVG. One point is one CSS pixel."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, GREY, LIGHT_GREY = "#1d2b36", "#5d6b76", "#dde3e8"
BLUE, LIGHT_BLUE, ORANGE = "#1f6f9f", "#a5cde0", "#d9682b"
FONT_SIZE = 12
FULL_WIDTH = 1000
CLASS_PREFIX = "marker "
"""An artist's gid that starts with this becomes its CSS classes."""

_DPI = 72
_XLINK_HREF = "{http://www.w3.org/1999/xlink}href"
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.color": INK,
    "font.size": FONT_SIZE,
    "axes.edgecolor": LIGHT_GREY,
    "axes.labelcolor": GREY,
    "axes.titlesize": FONT_SIZE,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "legend.frameon": False,
    "lines.markersize": 5,
    "lines.linewidth": 2,
    "xtick.color": LIGHT_GREY,
    "ytick.color": LIGHT_GREY,
    "xtick.labelcolor": GREY,
    "ytick.labelcolor": GREY,
}


@contextmanager
def use_report_style() -> Iterator[None]:
    """Ignore the user's matplotlibrc, and missing glyphs, since the browser draws the text."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def make_figure(width: float, height: float, layout: Literal["constrained"] | None = None) -> Figure:
    """`width` and `height` are in pixels."""
    return Figure((width / _DPI, height / _DPI), dpi=_DPI, layout=layout)


def make_axes(width: float, height: float) -> tuple[Figure, Axes]:
    """Return axes of exactly this size in pixels. Matplotlib adds the margins when the figure is saved."""
    figure = make_figure(width, height)
    return figure, figure.add_axes((0, 0, 1, 1))


def render_svg(figure: Figure, figure_id: str) -> Markup:
    """Return an <svg> element for HTML, in which each artist's URLs have become its tooltips.

    `figure_id` keeps the element ids of different figures distinct.
    """
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": figure_id}):
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(
            buffer,
            format="svg",
            transparent=True,
            metadata=metadata,
            bbox_inches="tight",
            pad_inches=2 / _DPI,
        )
    root = ElementTree.fromstring(buffer.getvalue())
    for element in list(root.iter()):
        element.tag = element.tag.rpartition("}")[2]  # HTML implies the namespace
        element.tail = None
        href = element.attrib.pop(_XLINK_HREF, None)
        if element.tag == "a":
            element.attrib.clear()
            element.insert(0, title := ElementTree.Element("title"))
            title.text = href
        elif href:
            element.set("href", href)
        elif element.tag == "g" and (gid := element.attrib.pop("id", "")).startswith(CLASS_PREFIX):
            element.set("class", gid)
    root.attrib = {
        "role": "img",
        "aria-labelledby": f"{figure_id}-title",
        "width": root.attrib["width"].removesuffix("pt"),
        "viewBox": root.attrib["viewBox"],
    }
    return Markup(ElementTree.tostring(root, encoding="unicode"))
