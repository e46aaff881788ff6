"""The charts of the references and of an evaluation."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from geoindex.report.contents import Contents, EvaluationRun
from geoindex.report.figures import (
    BLUE,
    COLOURS,
    FONT_SIZE,
    FULL_WIDTH,
    GREY,
    INK,
    LIGHT_BLUE,
    LIGHT_GREY,
    MAX_NAMED_POINTS,
    ORANGE,
    Point,
    assign_markers,
    draw_names,
    draw_queries,
    draw_references,
    get_label_anchors,
    make_axes,
    make_figure,
)
from geoindex.report.formatting import format_option_value, format_options
from geoindex.runtime.arrays import Floats
from geoindex.runtime.table import Row
from geoindex.settings import format_flag

type Positions = Mapping[str, float]
MAX_DRAWN_REFERENCES = 5_000
"""References are in digest order, so the first this many are a random sample."""
_MAX_SIDE_PIXELS = 900
_MIN_NUMBERED_CELL_PIXELS = 18
_COLOUR_MAP = LinearSegmentedColormap.from_list("similarity", ["#f7fafc", LIGHT_BLUE, BLUE, "#0d2a45"])
_CELL_CORNERS = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))
_NO_MATCH = "(no match)"
_MAX_SPACIOUS_LABELS = 30
_CURVE_SIZE = 400, 240
_MAX_PANEL_COLUMNS = 3
_PERCENT_TICKS = {quarter / 4: f"{quarter / 4:.0%}" for quarter in range(5)}
_SWEEP_OPTIONS = (
    "neighbours",
    "level",
    "hashes",
    "min_match",
    "max_labels",
    "sum",
    "confidence",
    "unknown_prior",
    "coverage",
    "exact_search",
)
"""Of those that vary, the first goes along the axis, the second gets lines and the others get panels."""


def _choose_font_size(row_height: float) -> float:
    """Return the size that fits rows of `row_height` pixels, but no less than is legible."""
    return float(np.clip(row_height, 9, FONT_SIZE))


def _draw_row_names(axes: Axes, positions: Positions, font_size: float = FONT_SIZE) -> None:
    """The names are plain text, since hundreds of ticks are slow."""
    axes.set_yticks([])
    transform = offset_copy(axes.get_yaxis_transform(), axes.figure, x=-6, units="points")  # type: ignore[arg-type]
    for name, y in positions.items():
        axes.text(0, y, name, transform=transform, ha="right", va="center", size=font_size)


def _draw_column_names(axes: Axes, positions: Positions, font_size: float) -> None:
    axes.set_xticks([])
    transform = offset_copy(axes.get_xaxis_transform(), axes.figure, y=-6, units="points")  # type: ignore[arg-type]
    for name, x in positions.items():
        axes.text(
            x,
            0,
            name,
            transform=transform,
            ha="right",
            va="center",
            size=font_size,
            rotation=90,
            rotation_mode="anchor",
        )


def _drop_overlapping_names(positions: Positions, min_spacing: float) -> Positions:
    """Keep each name that is at least `min_spacing` from the last one kept."""
    kept, last = {}, -np.inf
    for name, position in positions.items():
        if position - last >= min_spacing:
            kept[name] = last = position
    return kept


def locate_query(points: Floats, neighbours: Sequence[Row]) -> Floats | None:
    """Return the weighted mean of the `points` of a query's neighbours, or None if all were removed.

    The weights depend on rank, because each method has its own scale of similarity.
    """
    positions = [row["position"] for row in neighbours if row["position"] is not None]
    if not positions:
        return None
    return np.average(points[positions], axis=0, weights=0.5 ** np.arange(len(positions)))


def compute_ordination(profiles: Sequence[Row]) -> tuple[Floats, Floats]:
    """Return two principal components (n_references, 2) of the similarities, and their variance fractions.

    Standardising each reference's similarities keeps sequencing depth from becoming the first axis.
    """
    values = np.array([row["profile"] for row in profiles], float)
    values = np.where(np.isnan(values), np.nanmax(values, axis=1, keepdims=True), values)
    pca = PCA(2, svd_solver="covariance_eigh")
    with np.errstate(invalid="ignore"):  # equidistant references have no variance
        points = pca.fit_transform(normalize(values - values.mean(axis=1, keepdims=True)))
    return points, np.nan_to_num(pca.explained_variance_ratio_)


def draw_ordination(contents: Contents) -> Figure | None:
    """A rejected query is omitted: its nearest references would put it inside a cluster."""
    if len(contents.references) < 3:
        return None
    points, variance_fractions = compute_ordination(contents.profiles)
    markers = assign_markers(contents.labels)
    references = [
        Point(x, y, row["label"], f"{row['sample']} ({row['label']})")
        for row, (x, y) in zip(contents.references[:MAX_DRAWN_REFERENCES], points, strict=False)
    ]
    queries = [
        Point(position[0], position[1], query["finest_call"], query["sample"])
        for query in contents.queries
        if query["is_in_distribution"] and (position := locate_query(points, query["nearest"])) is not None
    ]
    figure, axes = make_axes(FULL_WIDTH, 420 if len(contents.labels) <= 8 else 560)
    axes.set(xticks=[], yticks=[], xmargin=0.06, ymargin=0.06)
    axes.set_xlabel(f"First component, {variance_fractions[0]:.0%} of the variance")
    axes.set_ylabel(f"Second component, {variance_fractions[1]:.0%}")
    draw_references(axes, references, markers)
    draw_queries(axes, queries)
    axes.autoscale_view()
    named_queries = queries if len(queries) <= MAX_NAMED_POINTS else []
    anchors = get_label_anchors(references, markers) if len(contents.labels) <= MAX_NAMED_POINTS else []
    draw_names(axes, named_queries, anchors, named_queries)
    return figure


def _make_matrix_axes(
    rows: Positions, columns: Positions, shape: tuple[int, int], cell_size: float
) -> tuple[Figure, Axes]:
    """Return empty axes with named rows and columns. `cell_size` is in pixels."""
    font_size = _choose_font_size(cell_size * shape[0] / len(rows))
    figure, axes = make_axes(cell_size * shape[1], cell_size * shape[0])
    axes.set(xlim=(-0.5, shape[1] - 0.5), ylim=(shape[0] - 0.5, -0.5))
    axes.spines[:].set_visible(True)
    _draw_row_names(axes, _drop_overlapping_names(rows, 1.2 * font_size / cell_size), font_size)
    _draw_column_names(axes, _drop_overlapping_names(columns, 1.2 * font_size / cell_size), font_size)
    return figure, axes


def _draw_grid_lines(axes: Axes, borders: list[float], colour: str) -> None:
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    axes.hlines(borders, left, right, colour, linewidths=0.6)
    axes.vlines(borders, bottom, top, colour, linewidths=0.6)


def draw_heat_map(contents: Contents) -> Figure | None:
    if not contents.heat_map:
        return None
    bins_by_label = defaultdict(list)
    for reference in contents.references:
        if reference["bin"] is not None:
            bins_by_label[reference["label"]].append(reference["bin"])
    count = 1 + max(map(max, bins_by_label.values()))
    values = np.full((count, count), np.nan)
    for pair in contents.heat_map:
        values[pair["one"], pair["other"]] = values[pair["other"], pair["one"]] = pair["jaccard"]
    centres = {label: (min(bins) + max(bins)) / 2 for label, bins in sorted(bins_by_label.items())}
    side = float(np.clip(28 * len(centres), 360, _MAX_SIDE_PIXELS))
    figure, axes = _make_matrix_axes(centres, centres, (count, count), side / count)
    low, high = np.nanpercentile(values, (1, 99.5))
    low, high = (low, high) if high > low else (0, np.nanmax(values) or 1)
    image = axes.imshow(
        values, _COLOUR_MAP.with_extremes(bad=GREY), vmin=low, vmax=high, interpolation="none", aspect="auto"
    )
    if len(centres) <= 30:
        _draw_grid_lines(axes, [min(bins) - 0.5 for bins in bins_by_label.values()], "white")
    colour_bar = axes.inset_axes((1 + 12 / side, 1 - 200 / side, 10 / side, 200 / side))
    colour_bar.set_title("Jaccard", color=GREY, pad=16)
    figure.colorbar(image, colour_bar, extend="max")
    return figure


def draw_confusion_matrix(evaluation: Row) -> Figure:
    """A cell's shade is its fraction of the row, so that small labels show as clearly as large ones."""
    totals = {row["label"]: row["samples"] for row in evaluation["labels"]}
    rows = {label: number for number, label in enumerate(totals)}
    unmatched = any(cell["predicted"] is None for cell in evaluation["confusion"])
    columns = rows | ({_NO_MATCH: len(rows)} if unmatched else {})
    cell_size = min(float(np.clip(420 / len(rows), 20, 72)), _MAX_SIDE_PIXELS / len(rows))
    figure, axes = _make_matrix_axes(rows, columns, (len(rows), len(columns)), cell_size)
    squares, colours, tooltips = [], [], []
    for cell in evaluation["confusion"]:
        truth, predicted, samples = cell["true_label"], cell["predicted"] or _NO_MATCH, cell["samples"]
        x, y, fraction = columns[predicted], rows[truth], samples / totals[truth]
        squares.append(np.add(_CELL_CORNERS, (x, y)))
        colours.append(to_rgba(BLUE if x == y else ORANGE, 0.25 + 0.75 * fraction))
        tooltips.append(f"{truth} → {predicted}: {samples} of {totals[truth]}")
        if cell_size >= _MIN_NUMBERED_CELL_PIXELS:
            colour = "white" if fraction > 0.55 else INK
            axes.text(
                x, y, samples, ha="center", va="center", color=colour, size=_choose_font_size(cell_size / 2)
            )
    axes.add_collection(PolyCollection(squares, facecolors=colours, urls=tooltips))
    _draw_grid_lines(
        axes,
        np.arange(-0.5, len(rows), 1 if cell_size >= _MIN_NUMBERED_CELL_PIXELS else 5).tolist(),
        LIGHT_GREY,
    )
    return figure


def _get_row_height(labels: Sequence[str]) -> float:
    return 26 if len(labels) <= _MAX_SPACIOUS_LABELS else 14


def _make_label_panels(
    labels: Sequence[str], titles: Sequence[str], width: float
) -> tuple[Figure, list[Axes]]:
    """Return a panel per title, side by side and about `width` pixels wide, with the labels on the left."""
    row_height = _get_row_height(labels)
    figure = make_figure(width * len(titles), row_height * len(labels))
    grid = {"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0.15}
    panels = list(figure.subplots(1, len(titles), squeeze=False, gridspec_kw=grid)[0])
    for axes, title in zip(panels, titles, strict=True):
        axes.set(ylim=(len(labels) - 0.5, -0.5), yticks=[])
        axes.set_title(title, color=GREY)
    _draw_row_names(
        panels[0], {label: row for row, label in enumerate(labels)}, _choose_font_size(row_height - 3)
    )
    return figure, panels


def _draw_bars(
    axes: Axes, lengths: Sequence[float], values: Sequence[float | None], row_height: float
) -> None:
    """Draw bars with `lengths` from 0 to 1, each followed by its value."""
    axes.set(xlim=(0, 1.35), xticks=[])
    axes.spines["bottom"].set_visible(False)
    axes.hlines(range(len(lengths)), 0, lengths, BLUE, linewidths=0.6 * row_height)
    for row, (length, value) in enumerate(zip(lengths, values, strict=True)):
        text = "–" if value is None else f"{value:.{2 if value < 10 else 0}f}"
        axes.text(length + 0.04, row, text, va="center", color=GREY, size=_choose_font_size(row_height - 3))


def draw_predictive_values(evaluation: Row) -> Figure:
    labels, ppv, ratios = (
        [row[name] for row in evaluation["labels"]] for name in ("label", "ppv", "lr_plus")
    )
    width = 130 if len(labels) <= _MAX_SPACIOUS_LABELS else 330
    figure, (left, right) = _make_label_panels(labels, ("PPV", "LR+ (log scale)"), width)
    _draw_bars(left, [value or 0 for value in ppv], ppv, _get_row_height(labels))
    logarithms = [math.log(max(ratio or 0, 1)) for ratio in ratios]
    longest = max(logarithms) or 1
    _draw_bars(right, [value / longest for value in logarithms], ratios, _get_row_height(labels))
    return figure


def draw_host_fractions(contents: Contents) -> Figure | None:
    fractions = [row for row in contents.host_fractions if row["median_share"] is not None]
    if not fractions:
        return None
    labels, genomes = (list(dict.fromkeys(row[name] for row in fractions)) for name in ("label", "genome"))
    width = min(320 if len(labels) <= _MAX_SPACIOUS_LABELS else 640, 840 / len(genomes))
    figure, panels = _make_label_panels(labels, genomes, width)
    for axes, genome in zip(panels, genomes, strict=True):
        rows = [row for row in fractions if row["genome"] == genome]
        positions = [labels.index(row["label"]) for row in rows]
        minima, medians, maxima = (
            [row[f"{name}_share"] for row in rows] for name in ("least", "median", "most")
        )
        axes.hlines(positions, minima, maxima, LIGHT_BLUE, linewidths=4)
        axes.plot(medians, positions, "o", color=BLUE, markersize=7, clip_on=False)
        axes.set_xlim(0, min(max(*maxima, 0.01) * 1.05, 1))
        axes.locator_params("x", nbins=5)
        axes.xaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
        axes.grid(axis="x")
    return figure


def _format_fraction_axis(axes: Axes, name: str) -> None:
    axes.set_yticks(
        list(_PERCENT_TICKS), list(_PERCENT_TICKS.values()) if name else [""] * len(_PERCENT_TICKS)
    )
    axes.set(ylim=(0, 1.04), ylabel=name)
    axes.grid(axis="y")


def draw_success_at_n(evaluation: Row) -> Figure:
    figure, axes = make_axes(*_CURVE_SIZE)
    ranks = [row["n"] for row in evaluation["success"]]
    for column, name, line, colour in (
        ("top_n", "among the top N labels", "s-", ORANGE),
        ("s_at_n", "S@N", "o-", BLUE),
        ("s_at_n_with_ties", "S@N, counting ties", ":", BLUE),
    ):
        axes.plot(ranks, [row[column] for row in evaluation["success"]], line, color=colour, label=name)
    axes.set(xticks=ranks, xlabel="N")
    _format_fraction_axis(axes, "Samples")
    axes.legend(loc="best")
    return figure


def draw_calibration(evaluation: Row) -> Figure | None:
    if not evaluation["calibration"]:
        return None
    probabilities, accuracies, samples = (
        [row[name] for row in evaluation["calibration"]]
        for name in ("mean_probability", "accuracy", "samples")
    )
    figure, axes = make_axes(*_CURVE_SIZE)
    axes.plot((0, 1), (0, 1), "--", color=GREY, linewidth=1)
    sizes = [20 + 280 * count / max(samples) for count in samples]
    dots = axes.scatter(probabilities, accuracies, sizes, BLUE, edgecolors="white", zorder=3, clip_on=False)
    dots.set_urls([f"samples: {count}" for count in samples])
    axes.set_xticks(list(_PERCENT_TICKS), list(_PERCENT_TICKS.values()))
    axes.set(xlim=(0, 1.02), xlabel="Probability given to the top label")
    _format_fraction_axis(axes, "Top label correct")
    return figure


def _list_option_values(evaluations: Sequence[Row], option: str) -> list[Any]:
    """Return the values of `option`, ascending. None stands for the maximum, and comes last."""
    return sorted({row["options"][option] for row in evaluations}, key=lambda value: (value is None, value))


def draw_sweep(run: EvaluationRun) -> Figure | None:
    rows = run.evaluations
    varied = [
        name
        for name in _SWEEP_OPTIONS
        if name in run.best["options"] and len(_list_option_values(rows, name)) > 1
    ]
    if not varied:
        return None
    x_option, line_options, panel_options = varied[0], varied[1:2], varied[2:]
    x_values = _list_option_values(rows, x_option)
    points: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for name in varied:
        order = _list_option_values(rows, name)
        rows = sorted(rows, key=lambda row: order.index(row["options"][name]))
    for row in rows:
        panel, line = (format_options(row["options"], names) for names in (panel_options, line_options))
        points[panel][line][x_values.index(row["options"][x_option])] = row["accuracy"]
    column_count = min(len(points), _MAX_PANEL_COLUMNS)
    row_count = -(-len(points) // column_count)
    figure = make_figure(280 * column_count + (220 if line_options else 100), 300 * row_count, "constrained")
    panels = [figure.add_subplot(row_count, column_count, number + 1) for number in range(len(points))]
    colours = dict(zip(dict.fromkeys(line for lines in points.values() for line in lines), cycle(COLOURS)))
    handles = {}
    for number, (axes, (title, lines)) in enumerate(zip(panels, points.items(), strict=True)):
        for name, accuracies in lines.items():
            x, y = zip(*accuracies.items(), strict=True)
            size = 11 - 7 * list(colours).index(name) / len(colours) if line_options else 6
            (handles[name],) = axes.plot(x, y, "o-", color=colours[name], markersize=size, clip_on=False)
        axes.set_xticks(range(len(x_values)), [format_option_value(x_option, value) for value in x_values])
        axes.set(title=title, xlabel=format_flag(x_option))
        _format_fraction_axis(axes, "" if number % column_count else "Accuracy")
    if line_options:
        figure.legend(handles.values(), handles.keys(), loc="outside right upper")
    return figure
