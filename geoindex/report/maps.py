"""Maps of the references and of the queries' estimated locations, zoomed to the data."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, IdentityTransform

from geoindex.report.coastlines import LAKE_LEVEL, LONGITUDE_SHIFTS, iterate_shapes
from geoindex.report.contents import Contents
from geoindex.report.figures import FULL_WIDTH, ORANGE, make_axes
from geoindex.report.markers import (
    MAX_NAMED_POINTS,
    Point,
    assign_markers,
    draw_names,
    draw_queries,
    draw_references,
    get_label_anchors,
)
from geoindex.runtime.formatting import format_truncated_list
from geoindex.runtime.table import Row

_LAND, _WATER, _BORDER = "#e3e8e3", "#f2f8fc", "#c3ccc8"
_KM_PER_DEGREE = 111.195
_MIN_SPAN_DEGREES = 0.25
_MAX_ZOOMED_SPAN_DEGREES = 240
"""Data wider than this get the usual world map, centred on Greenwich."""
_MAX_STATE_DEGREES_PER_PIXEL = 0.12
_MARGIN_FACTOR = 1.25
_CIRCLE_OPACITY = 0.14
_MAX_SITES = 5_000
MAX_OVERVIEW_RADIUS_KM = 4_000
"""A larger circle would cover the others, so only its query's own map has it."""


@dataclass(frozen=True)
class Circle:
    """A spherical cap. Its centre and its `radius`, as an arc, are in degrees."""

    longitude: float
    latitude: float
    radius: float

    @property
    def bounds(self) -> Bbox:
        """The longitudes may pass ±180. A cap that holds a pole spans them all."""
        half_width = 180.0
        if abs(self.latitude) + self.radius < 90:
            sine = math.sin(math.radians(self.radius)) / math.cos(math.radians(self.latitude))
            half_width = math.degrees(math.asin(sine))
        south, north = max(self.latitude - self.radius, -90), min(self.latitude + self.radius, 90)
        return Bbox([[self.longitude - half_width, south], [self.longitude + half_width, north]])


def _make_circle(row: Row) -> Circle:
    return Circle(row["longitude"], row["latitude"], row["radius_km"] / _KM_PER_DEGREE)


def compute_extent(
    circles: Sequence[Circle], width: float, min_height: float, max_height: float
) -> tuple[Bbox, float]:
    """Return the bounds in degrees of a map that holds `circles`, and its height. Sizes are in pixels.

    The map omits the widest gap in longitude, so its eastern bound passes 180 if it crosses the date line.
    """
    boxes = [circle.bounds for circle in circles]
    longitudes = np.concatenate([np.linspace(box.x0, box.x1, 25 if box.width else 1) for box in boxes])
    longitudes = np.sort((longitudes + 180) % 360 - 180)
    gaps = np.diff(longitudes, prepend=longitudes[-1] - 360)
    west, span = longitudes[gaps.argmax()], 360 - gaps.max()
    if span > _MAX_ZOOMED_SPAN_DEGREES:
        west, span = -180, 360
    south, north = min(box.y0 for box in boxes), max(box.y1 for box in boxes)
    middle = (south + north) / 2
    longitude_scale = max(math.cos(math.radians(middle)), 0.1)
    latitude_span = max(north - south, _MIN_SPAN_DEGREES) * _MARGIN_FACTOR
    degrees_per_pixel = max(span * _MARGIN_FACTOR * longitude_scale / width, latitude_span / max_height)
    longitude_span = min(degrees_per_pixel * width / longitude_scale, 360)
    if longitude_span == 360:
        degrees_per_pixel = max(360 / width, min(latitude_span, 180) / max_height)
    latitude_span = min(max(latitude_span, min_height * degrees_per_pixel), 180)
    south = min(max(middle - latitude_span / 2, -90), 90 - latitude_span)
    extent = Bbox.from_bounds(west + (span - longitude_span) / 2, south, longitude_span, latitude_span)
    return extent, latitude_span / degrees_per_pixel


def _format_tick(hemispheres: str, value: float, tick_index: int) -> str:
    value = round((value + 180) % 360 - 180, 6)
    return f"{abs(value):g}°{'' if value in (0, -180) else hemispheres[int(value < 0)]}"


def _draw_base_map(extent: Bbox, width: float, height: float) -> tuple[Figure, Axes]:
    figure, axes = make_axes(width, height)
    axes.set(xlim=extent.intervalx, ylim=extent.intervaly)
    axes.spines[:].set_visible(True)
    axes.tick_params(labelsize=10)
    for axis, pixels, hemispheres in ((axes.xaxis, width, "EW"), (axes.yaxis, height, "NS")):
        axis.set_major_locator(MaxNLocator(max(int(pixels / 80), 3), steps=[1, 2, 3, 5, 10]))
        axis.set_major_formatter(partial(_format_tick, hemispheres))
    axes.axhspan(extent.y0, extent.y1, color=_WATER, zorder=0)
    degrees_per_pixel, clip_box = extent.height / height, extent.expanded(1.02, 1.02)
    polygons, colours = [], []
    for vertices, level in iterate_shapes("gshhs", extent, degrees_per_pixel):
        if len(clipped := Path(vertices).clip_to_bbox(clip_box)):
            polygons.append(clipped)
            colours.append(_WATER if level == LAKE_LEVEL else _LAND)
    land = PathCollection(polygons, facecolors=colours, linewidths=0, offset_transform=IdentityTransform())
    axes.add_collection(land, autolim=False)
    if extent.width < 360:
        for name in ("countries", "states")[: 1 + (degrees_per_pixel < _MAX_STATE_DEGREES_PER_PIXEL)]:
            lines = [vertices for vertices, _ in iterate_shapes(name, extent, degrees_per_pixel)]
            axes.add_collection(LineCollection(lines, colors=_BORDER, linewidths=0.6), autolim=False)
    return figure, axes


def draw_circle(axes: Axes, circle: Circle, opacity: float = _CIRCLE_OPACITY) -> None:
    """Draw a contour of the distance from the centre, which is correct at the poles too."""
    box = circle.bounds.expanded(1.05, 1.05)
    longitudes, latitudes = (
        np.linspace(box.x0, box.x1, 61),
        np.linspace(max(box.y0, -90), min(box.y1, 90), 61),
    )
    if circle.bounds.width == 360:
        longitudes = np.linspace(circle.longitude - 180, circle.longitude + 180, 181)
    rows, centre = np.radians(latitudes)[:, None], math.radians(circle.latitude)
    cosines = np.sin(rows) * math.sin(centre)
    cosines = cosines + np.cos(rows) * math.cos(centre) * np.cos(np.radians(longitudes - circle.longitude))
    distances = np.degrees(np.arccos(cosines.clip(-1, 1)))
    west, east = axes.get_xlim()
    for shift in LONGITUDE_SHIFTS:
        if box.x0 + shift < east and box.x1 + shift > west:
            grid = longitudes + shift, latitudes, distances
            axes.contourf(*grid, levels=[-1, circle.radius], colors=ORANGE, alpha=opacity, zorder=2.2)
            axes.contour(*grid, levels=[circle.radius], colors=ORANGE, linewidths=1, zorder=2.2)


def _select_located(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row["latitude"] is not None and row["longitude"] is not None]


def _make_points(rows: Iterable[Row], label_key: str, extent: Bbox) -> list[Point]:
    """Return one point for the rows that share a label and coordinates, if it lies within `extent`."""
    samples_by_site = defaultdict(list)
    for row in rows:
        x = extent.x0 + (row["longitude"] - extent.x0) % 360
        if extent.contains(x, row["latitude"]):
            samples_by_site[x, row["latitude"], row[label_key]].append(row["sample"])
    return [
        Point(x, y, label, f"{label or 'no call'}: {format_truncated_list(list(dict.fromkeys(samples)), 2)}")
        for (x, y, label), samples in samples_by_site.items()
    ][:_MAX_SITES]


def _draw_map(
    contents: Contents,
    queries: Sequence[Row],
    circles: Collection[Circle],
    extent: Bbox,
    size: tuple[float, float],
) -> Figure:
    """`size` is the width and the height in pixels."""
    figure, axes = _draw_base_map(extent, *size)
    markers = assign_markers(contents.labels)
    references = _make_points(_select_located(contents.references), "label", extent)
    stars = _make_points((row for row in queries if not row["is_rejected"]), "finest_call", extent)
    for circle in circles:
        draw_circle(axes, circle, _CIRCLE_OPACITY / len(circles))
    draw_references(axes, references, markers)
    draw_queries(axes, stars)
    named_stars = stars if len(stars) <= MAX_NAMED_POINTS else []
    named_labels = {star.label for star in named_stars}
    anchors = get_label_anchors([each for each in references if each.label not in named_labels], markers)
    draw_names(axes, named_stars, anchors, references + stars)
    return figure


def draw_overview_map(contents: Contents) -> Figure | None:
    """Draw every reference, and every query that was not rejected."""
    queries = [row for row in _select_located(contents.queries) if not row["is_rejected"]]
    rows = [*_select_located(contents.references), *queries]
    if not rows:
        return None
    circles = dict.fromkeys(
        _make_circle(row) for row in queries if 0 < (row["radius_km"] or 0) <= MAX_OVERVIEW_RADIUS_KM
    )
    circles = circles if len(circles) <= MAX_NAMED_POINTS else {}
    sites = {Circle(row["longitude"], row["latitude"], 0) for row in rows}
    extent, height = compute_extent([*sites, *circles], FULL_WIDTH, 300, 500)
    return _draw_map(contents, queries, circles, extent, (FULL_WIDTH, height))


def draw_query_map(contents: Contents, query: Row) -> Figure | None:
    """Draw one query's radius and the references near it. A rejected query has no star."""
    if query["radius_km"] is None:
        return None
    circle, width = _make_circle(query), 420
    extent, height = compute_extent([circle], width, 210, 210)
    return _draw_map(contents, [query], [circle] if circle.radius else [], extent, (width, height))
