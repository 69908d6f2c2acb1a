"""What colour each molecule gets. Colours are rows of uint8 RGB."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, hsv_to_rgb, to_rgba_array
from matplotlib.lines import Line2D

from boms._elements.tables import FILTERED
from boms._method.meanshift.expression import neighbourhood_components
from boms._types import Bools, Column, Floats, Ints
from boms.pl._canvas import plain

GREY = np.array([190, 190, 190], np.uint8)
DOUBT = LinearSegmentedColormap.from_list("doubt", ["#67001f", "#d7301f", "#f5a623", "#4c78a8"])  # all show on white
_CLIP = (-1.0, 1.5)
_LONGEST_LEGEND = 40
_N_CELL_COLORS = 1024


@dataclass(frozen=True)
class Coloring:
    """Colours, which molecules are mere backdrop, and what explains the colours."""

    colors: Ints
    faint: Bools | None = None
    title: str = ""
    legend: dict[str, Ints] = field(default_factory=dict)
    scale: ScalarMappable | None = None

    def explain(self, ax: Axes) -> None:
        if self.scale is not None:
            ax.figure.colorbar(self.scale, cax=ax.inset_axes((1.02, 0.25, 0.03, 0.5)), label=plain(self.title))
        elif 0 < len(self.legend) <= _LONGEST_LEGEND:
            dots = [
                Line2D([], [], color=tuple(color / 255), marker="o", linestyle="") for color in self.legend.values()
            ]
            legend = ax.legend(
                dots,
                [" "] * len(dots),  # Matplotlib may drop labels that start with an underscore
                title=plain(self.title),
                loc="center left",
                bbox_to_anchor=(1, 0.5),
                frameon=False,
                fontsize="small",
                ncols=1 + len(dots) // 21,
            )
            for text, name in zip(legend.get_texts(), self.legend, strict=True):
                text.set_text(plain(name))


def as_bytes(colors: Any) -> Ints:
    return (to_rgba_array(colors)[:, :3] * 255).round().astype(np.uint8)


def contrast(components: Floats) -> Ints:
    """Up to three components as colours: standardised, clipped to [-1, 1.5] and scaled."""
    colors = np.full((len(components), 3), 102, np.uint8)
    for channel, values in enumerate(components.T[:3]):
        scores = (values - values.mean()) / (values.std() or 1)
        colors[:, channel] = np.rint((np.clip(scores, *_CLIP) - _CLIP[0]) * (255 / (_CLIP[1] - _CLIP[0])))
    return colors


def by_expression(xy: Floats, gene: Ints, n_genes: int, n_neighbors: int) -> Coloring:
    if len(xy) < 2:
        return Coloring(np.tile(GREY, (len(xy), 1)))
    return Coloring(contrast(neighbourhood_components(xy, gene, n_genes, min(n_neighbors, len(xy)), 3)))


def distinct_colors(n: int) -> Ints:
    """Steps of irrational size keep any few in a row far apart."""
    hue, saturation, value = (np.arange(n)[:, None] * (0.61803399, 0.41421356, 0.75487767) % 1).T
    return as_bytes(hsv_to_rgb(np.column_stack([hue, 0.5 + 0.45 * saturation, 0.95 - 0.4 * value])))


def by_cell(codes: Ints, ids: Column) -> Coloring:
    """A cell's colour depends on its id alone, and so is the same in every region."""
    choice = pd.util.hash_array(np.asarray(ids)) % _N_CELL_COLORS
    return Coloring(np.vstack([GREY, distinct_colors(_N_CELL_COLORS)[choice]]).take(codes, axis=0), codes == 0)


def palette_for(names: Sequence[Any], given: Sequence[Any] | None = None) -> Ints:
    """A colour for each name: scanpy's stored ones if they fit. Grey is kept for what has no name."""
    if given is not None and len(given) == len(names):
        return as_bytes(list(given))
    strong, pale = (np.delete(as_bytes(colormaps["tab20"](np.arange(20)))[start::2], 7, axis=0) for start in (0, 1))
    return np.vstack([strong, pale])[: len(names)] if len(names) <= 18 else distinct_colors(len(names))


def by_values(values: pd.Series, title: str, cmap: Any, palette: Any = None, limits: Any = None) -> Coloring:
    """Numbers on a colour map, anything else by category. Null is grey."""
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        numbers = values.to_numpy(np.float32, na_value=np.nan)
        known = np.isfinite(numbers)
        limits = limits or (np.quantile(numbers[known], [0.005, 0.995]) if known.any() else (0, 1))
        scale = ScalarMappable(Normalize(*limits), cmap)
        steps = np.rint(255 * (np.clip(numbers, *limits) - limits[0]) / ((limits[1] - limits[0]) or 1))
        table = np.vstack([as_bytes(scale.cmap(np.linspace(0, 1, 256))), GREY])
        return Coloring(table.take(np.where(known, steps, 256).astype(np.intp), axis=0), ~known, title, scale=scale)
    groups = pd.Categorical(values)
    table = np.vstack([palette_for(list(groups.categories), palette), GREY])
    faint = np.append(groups.categories.astype(str) == FILTERED, True)
    table[faint] = GREY
    used = np.bincount(groups.codes.astype(np.intp) + 1, minlength=len(table))[1:] > 0
    legend = {str(name): table[code] for code, name in enumerate(groups.categories) if used[code]}
    return Coloring(table[groups.codes], faint[groups.codes], title, legend)
