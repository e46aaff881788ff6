"""Map extents, coastlines, radii and name placement."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from geoindex.methods.combined.location import compute_distances_km
from geoindex.report.figures import Point, draw_names, make_axes, use_report_style
from geoindex.report.maps import Circle, compute_extent, draw_circle, iterate_shapes


@pytest.mark.parametrize("degrees_per_pixel", [0.3, 0.05, 0.01])
@pytest.mark.parametrize(
    ("point", "is_land"), [((36.8, -1.3), True), ((260, 40), True), ((-30, 30), False), ((-87, 47.5), False)]
)
def test_coastlines_separate_land_from_water(point, is_land, degrees_per_pixel):
    shapes = iterate_shapes("gshhs", Bbox([point, point]).padded(1), degrees_per_pixel)
    assert sum(Path(vertices).contains_point(point) for vertices, _ in shapes) % 2 == is_land


def test_extent_zooms_to_data_across_the_date_line():
    extent, _ = compute_extent([Circle(178, -17, 0.5), Circle(-178, -18, 0)], 1000, 300, 500)
    assert extent.x0 < 177.5 and extent.x1 > 182 and extent.width < 10
    assert extent.y0 < -18 and extent.y1 > -16.5


def test_extent_of_global_data_is_the_world():
    extent, _ = compute_extent(
        [Circle(longitude, 0, 0) for longitude in range(-150, 180, 60)], 1000, 300, 500
    )
    assert (extent.x0, extent.x1) == (-180, 180)


@pytest.mark.parametrize(
    "circle", [Circle(179, -17, 5), Circle(-83, 41, 0.01), Circle(20, 80, 30), Circle(0, 0, 120)]
)
def test_circle_outline_is_at_the_radius_on_both_sides_of_the_date_line(circle):
    _, axes = make_axes(360, 180)
    axes.set(xlim=(-180, 180), ylim=(-90, 90))
    draw_circle(axes, circle)
    vertices = np.vstack(
        [path.vertices for collection in axes.collections[1::2] for path in collection.get_paths()]
    )
    distances = compute_distances_km(vertices[:, ::-1], np.array([circle.latitude, circle.longitude]))
    assert distances == pytest.approx([circle.radius * 111.195] * len(distances), rel=0.01)
    assert (vertices[:, 0].min() < -170) == (circle.radius > 1)


@pytest.mark.parametrize("seed", range(3))
def test_names_do_not_overlap(seed):
    positions = np.random.default_rng(seed).normal(0.5, 0.1, (40, 2))
    points = [Point(x, y, None, f"Western basin {number}") for number, (x, y) in enumerate(positions)]
    with use_report_style():
        _, axes = make_axes(800, 400)
        draw_names(axes, points[:20], [(point, "black") for point in points[20:]], points)
        boxes = [text.get_window_extent() for text in axes.texts]
    assert len(boxes) >= 5
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
