"""What the charts and the maps share: axes, markers, names and inline SVG. One point is one CSS pixel."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any, Literal
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

INK, GREY, LIGHT_GREY = "#1d2b36", "#5d6b76", "#dde3e8"
BLUE, LIGHT_BLUE, ORANGE = "#1f6f9f", "#a5cde0", "#d9682b"
FONT_SIZE = 12
FULL_WIDTH = 1000
_CLASS_PREFIX = "marker "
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
COLOURS = (
    *("#1f6f9f", "#e08a1e", "#2a9d78", "#c8443c", "#8462b5", "#8a5a3c", "#d970ad"),
    *("#97a022", "#3cb4d4", "#66727c", "#25357a", "#e3bf2d", "#1c5f3a", "#f0907c"),
    *("#7d1f5a", "#8fcb7a", "#97aee6", "#c2a079", "#c5a3dc", "#0e7f87"),
)
MAX_NAMED_POINTS = 20
"""With more queries or labels than this, names would hide the points, and are left to the tooltips."""
_GLYPH_BY_SHAPE = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
_POINT_RADIUS = 4
_NAME_OFFSET = 10
_NAME_HEIGHT = FONT_SIZE + 4
_NAME_POSITIONS = ((1, 0), (-1, 0), *product((0, 1, -1), (1, -1)))
"""Horizontal and vertical directions from a point to its name, in order of preference."""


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
        if path := element.get("d"):  # a tenth of a pixel is enough, and halves the size of a map
            element.set("d", re.sub(r"(?<=\.\d)\d+|\s*\n", "", path))
        href = element.attrib.pop(_XLINK_HREF, None)
        if element.tag == "a":
            element.attrib.clear()
            element.insert(0, title := ElementTree.Element("title"))
            title.text = href
        elif href:
            element.set("href", href)
        elif element.tag == "g" and (gid := element.attrib.pop("id", "")).startswith(_CLASS_PREFIX):
            element.set("class", gid)
    root.attrib = {
        "role": "img",
        "aria-labelledby": f"{figure_id}-title",
        "width": root.attrib["width"].removesuffix("pt"),
        "viewBox": root.attrib["viewBox"],
    }
    return Markup(ElementTree.tostring(root, encoding="unicode"))


@dataclass(frozen=True)
class Marker:
    colour: str
    shape: str

    @property
    def glyph(self) -> str:
        return _GLYPH_BY_SHAPE[self.shape]


@dataclass(frozen=True)
class Point:
    """A position in data coordinates. For a query, `label` is what was called, at any level, or None."""

    x: float
    y: float
    label: str | None
    name: str


type MarkerByLabel = Mapping[str | None, Marker]


def assign_markers(labels: Sequence[str]) -> MarkerByLabel:
    """Up to 100 labels get distinct markers. The shape changes with the colour, for colour-blind readers."""
    shapes = list(_GLYPH_BY_SHAPE)
    markers = [
        Marker(colour, shapes[(number + shift) % len(shapes)])
        for shift, (number, colour) in product(range(len(shapes)), enumerate(COLOURS))
    ]
    return dict(zip(labels, cycle(markers)))


def _group_by_label(points: Iterable[Point]) -> dict[str | None, list[Point]]:
    groups = defaultdict(list)
    for point in points:
        groups[point.label].append(point)
    return groups


def draw_points(axes: Axes, points: Sequence[Point], css_class: str, **style: Any) -> None:
    x, y = [point.x for point in points], [point.y for point in points]
    axes.scatter(x, y, gid=_CLASS_PREFIX + css_class, **style).set_urls([point.name for point in points])


def draw_references(axes: Axes, points: Sequence[Point], markers: MarkerByLabel) -> None:
    size = 72 if len(points) <= 150 else 50 if len(points) <= 1000 else 24
    style = {"s": size, "edgecolors": "white", "linewidths": 0.6, "zorder": 2.5}
    points_by_label = _group_by_label(points)
    for number, (label, marker) in enumerate(markers.items()):
        if label in points_by_label:
            draw_points(
                axes, points_by_label[label], f"m{number}", marker=marker.shape, color=marker.colour, **style
            )


def draw_queries(axes: Axes, points: Sequence[Point]) -> None:
    """Draw stars, which are hollow where nothing was called."""
    if points:
        fills = ["white" if point.label is None else INK for point in points]
        size = 200 if len(points) <= MAX_NAMED_POINTS else 60
        draw_points(axes, points, "star", s=size, marker="*", c=fills, edgecolors=INK, zorder=3)


def get_label_anchors(points: Sequence[Point], markers: MarkerByLabel) -> list[tuple[Point, str]]:
    """Return each label's most central point, named after the label, with the label's colour."""
    anchors = []
    for label, members in _group_by_label(points).items():
        positions = np.array([(point.x, point.y) for point in members])
        x, y = positions[np.linalg.norm(positions - np.median(positions, axis=0), axis=1).argmin()]
        anchors.append((Point(x, y, label, str(label)), markers[label].colour))
    return anchors


def draw_names(
    axes: Axes, queries: Sequence[Point], anchors: Iterable[tuple[Point, str]], obstacles: Sequence[Point]
) -> None:
    """Name each query, then each label's anchor in its colour, on the first free side of its point.

    No name covers another, and one with no free side is omitted. Only a query's may cover `obstacles`.
    """
    to_pixels, font = axes.transData.transform, FontProperties(size=FONT_SIZE, weight="bold")
    centres = to_pixels(np.reshape([(point.x, point.y) for point in obstacles], (-1, 2)))
    half_sizes = np.full_like(centres, _POINT_RADIUS)
    for number, (point, colour) in enumerate([*((query, INK) for query in queries), *anchors]):
        width = text_to_path.get_text_width_height_descent(point.name, font, ismath=False)[0]
        half_size = np.array([width / 2 + 2, _NAME_HEIGHT / 2])
        ignored_counts = (0, len(obstacles)) if number < len(queries) else (0,)
        for ignored_count, (side, row) in product(ignored_counts, _NAME_POSITIONS):
            offset = side * _NAME_OFFSET, row * _NAME_HEIGHT
            centre = to_pixels((point.x, point.y)) + offset + (side * width / 2, 0)
            is_inside = axes.bbox.contains(*centre - half_size) and axes.bbox.contains(*centre + half_size)
            overlaps = (abs(centres - centre) < half_sizes + half_size).all(axis=1)
            if is_inside and not overlaps[ignored_count:].any():
                style: dict[str, Any] = {"va": "center", "color": colour, "weight": "bold", "zorder": 4}
                style["ha"] = {1: "left", 0: "center", -1: "right"}[side]
                axes.annotate(point.name, (point.x, point.y), offset, textcoords="offset points", **style)
                centres, half_sizes = np.vstack([centres, centre]), np.vstack([half_sizes, half_size])
                break
