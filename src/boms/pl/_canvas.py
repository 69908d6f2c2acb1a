"""Drawing on axes from plain arrays: the frame, the scale bar, dots and outlines."""

from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from scipy import ndimage

from boms._checks import check, integer
from boms._elements.points.regions import longest_side
from boms._method.geometry.boxes import Box
from boms._method.scale.spacing import neighbourhood_radius
from boms._types import Floats, Ints, Objects

MOST_MARKERS = 60_000  # more are summed into pixels
MOST_VECTORS = 5_000  # more are a bitmap also in PDF and SVG
_BLOCK = 1_000_000


class Unit(NamedTuple):
    """What lengths are shown in."""

    name: str
    per_own_unit: float  # the length of one unit of the points' coordinates


def plain(text: Any) -> str:
    """Text that Matplotlib shows as it is, and does not take for a formula."""
    return str(text).replace("$", r"\$")


def new_figure(size: tuple[float, float], layout: Any = "compressed") -> Figure:
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout=layout)


def panel_size(box: Box, side: float) -> tuple[float, float]:
    """Inches for a picture of `box` with about the area of a square of `side`."""
    stretch = np.sqrt(np.clip((box[2] - box[0]) / (box[3] - box[1]), 1 / 3, 3))
    return side * stretch, side / stretch


def axes_for(box: Box, ax: Axes | None, ticks: bool = False) -> Axes:
    """`ax` or new axes, showing `box` with y downwards, as images are."""
    ax = new_figure(panel_size(box, 7)).add_subplot() if ax is None else ax
    ax.set(xlim=box[::2], ylim=(box[3], box[1]), aspect="equal")
    if not ticks:
        ax.set(xticks=[], yticks=[])
    ax.grid(False)
    return ax


def given_axes(ax: Any, n: int) -> Objects:
    axes = np.ravel(np.asarray(ax, dtype=object))
    if len(axes) != n:
        raise ValueError(f"`ax` must hold {n} axes, one for each panel; got {len(axes)}.")
    return axes


def panel_grid(box: Box, n: int, ncols: int, ax: Any = None, side: float = 4.5, heading: float = 0.3) -> Objects:
    """The `n` axes in `ax`, else those of a new figure, which zoom together. `heading` is a title's inches."""
    if ax is not None:
        return given_axes(ax, n)
    check(ncols=(ncols, integer(1)))
    ncols = min(ncols, n)
    nrows, (width, height) = -(-n // ncols), panel_size(box, side)
    figure = new_figure((ncols * width, nrows * (height + heading)))
    axes = figure.subplots(nrows, ncols, sharex=True, sharey=True, squeeze=False).ravel()
    for spare in axes[n:]:
        spare.remove()
    return axes[:n]


def points_per_unit(ax: Axes) -> float:
    """Typographic points along one unit of the data."""
    room, view = ax.get_position(original=True).transformed(ax.figure.transSubfigure), ax.viewLim
    return min(room.width / abs(view.width), room.height / abs(view.height)) * 72 / ax.figure.dpi


def finish(ax: Axes, box: Box, *, title: str | None = None, scale_bar: bool = True, unit: Unit) -> Axes:
    """Add the title, and a bar of a round length."""
    if title is not None:
        ax.set_title(plain(title), fontsize="medium")
    if scale_bar:
        most = unit.per_own_unit * min(longest_side(box) / 4, (box[2] - box[0]) / 2)
        decade = 10.0 ** np.floor(np.log10(most))
        length = max(step * decade for step in (1, 2, 5) if step * decade <= most * (1 + 1e-9))
        label = f"{np.format_float_positional(length, 12, trim='-')} {plain(unit.name)}"
        thickness = 2 / points_per_unit(ax)
        bar = AnchoredSizeBar(
            ax.transData,
            length / unit.per_own_unit,
            label,
            "lower right",
            0.3,
            0.4,
            3,
            size_vertical=thickness,
            fontproperties={"size": 8},
        )
        bar.patch.set(alpha=0.85, linewidth=0, facecolor="white")
        bar.set(zorder=10, in_layout=False)
        ax.add_artist(bar)
    return ax


def dot_diameter(ax: Axes, xy: Floats, fullness: float = 1.0) -> float:
    """In points: dots that nearly touch where the tissue is of its usual density."""
    spacing = neighbourhood_radius(xy, 1) * points_per_unit(ax) if len(xy) else 1.0
    return fullness * min(1.9 * spacing, 5.0)


def draw_dots(ax: Axes, xy: Floats, colors: Ints, diameter: float, zorder: float = 2) -> None:
    """Molecules in their uint8 RGB `colors`; `diameter` is in points."""
    if len(xy) > MOST_MARKERS:
        ax.add_image(Speckle(ax, xy, colors, diameter, zorder))
    else:
        area, many = max(diameter, 0.5) ** 2, len(xy) > MOST_VECTORS
        ax.scatter(xy[:, 0], xy[:, 1], s=area, c=colors / 255, linewidths=0, rasterized=many, zorder=zorder)


class Speckle(AxesImage):
    """Very many dots, summed into pixels whenever they are drawn, so that zooming and a higher dpi show more."""

    def __init__(self, ax: Axes, xy: Floats, colors: Ints, diameter: float, zorder: float) -> None:
        super().__init__(ax, origin="lower", interpolation="nearest", zorder=zorder)
        self._xy, self._colors = xy, colors
        self._diameter = diameter / points_per_unit(ax)
        self._view: tuple = ()
        self.set_data(np.zeros((1, 1, 4), np.uint8))

    def get_extent(self) -> tuple[float, float, float, float]:
        view = self.axes.viewLim
        return view.xmin, view.xmax, view.ymin, view.ymax

    def get_window_extent(self, renderer: Any = None) -> Any:
        return self.axes.bbox

    def make_image(self, renderer: Any, magnification: float = 1.0, unsampled: bool = False) -> Any:
        columns, rows = np.maximum(np.round(np.multiply(self.axes.bbox.size, magnification)), 1).astype(int).tolist()
        view = (*self.get_extent(), columns, rows)
        if view != self._view:
            self._view = view
            self.set_data(self._pixels(*view))
        return super().make_image(renderer, magnification, unsampled)

    def _pixels(self, x0: float, x1: float, y0: float, y1: float, columns: int, rows: int) -> Ints:
        sums: Floats = np.zeros((4, rows * columns), np.float32)
        for start in range(0, len(self._xy), _BLOCK):
            x, y = self._xy[start : start + _BLOCK].T.astype(np.float64)
            x, y = (x - x0) * (columns / (x1 - x0)), (y - y0) * (rows / (y1 - y0))
            pixel = y.astype(np.intp) * columns + x.astype(np.intp)
            pixel[(x < 0) | (x >= columns) | (y < 0) | (y >= rows)] = rows * columns
            for plane, weights in zip(sums, [*self._colors[start : start + _BLOCK].T, None], strict=True):
                plane += np.bincount(pixel, weights, rows * columns + 1)[:-1]
        sums, width = sums.reshape(4, rows, columns), min(self._diameter * columns / (x1 - x0), 12)
        if width > 1:
            sums = ndimage.gaussian_filter(sums, (0, width / 3.5, width / 3.5), truncate=2.5)
        cover = -np.expm1(-sums[3] * 1.5 * width**2)
        return np.dstack([*(sums[:3] / np.maximum(sums[3], 1e-12)), 255 * cover]).round().astype(np.uint8)


def draw_outlines(ax: Axes, polygons: Objects, color: Any, width: float | None = None) -> None:
    """The rings of any polygons. Unless `width` is given, lines get thinner as cells get smaller."""
    if not len(polygons):
        return
    if width is None:
        across = np.sqrt(np.median(shapely.area(polygons))) * points_per_unit(ax)
        width = float(np.clip(across / 16, 0.15, 0.9))
    vertices, ring = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(polygons)), return_index=True)
    lines = np.split(vertices, np.flatnonzero(np.diff(ring)) + 1)
    outlines = LineCollection(lines, colors=color, linewidths=width, zorder=4, rasterized=len(lines) > MOST_VECTORS)
    ax.add_collection(outlines, autolim=False)
