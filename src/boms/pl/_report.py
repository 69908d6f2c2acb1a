"""The quality report: one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from jinja2 import Environment, StrictUndefined
from matplotlib import style
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from spatialdata import SpatialData

from boms._checks import check, integer
from boms._codes import encode
from boms._elements.points.regions import square_around, tissue_box
from boms._elements.runs.lookup import require_run, result_names
from boms._elements.runs.record import Run
from boms._elements.runs.summary import summarise
from boms._elements.segmentations import label_column
from boms._files import StrPath, atomic_output, refuse_existing
from boms._keys import UNS, ResultKeys
from boms._log import logger
from boms._method.geometry.boxes import Box
from boms.pl import _scores
from boms.pl._canvas import axes_for, finish, panel_size, plain
from boms.pl._layers import Paint, draw_molecules
from boms.pl._rasters import find_image
from boms.pl._scene import Scene
from boms.pl._spatial import draw_tissue
from boms.tl._compare import compare

_VENDOR_CELLS = ("cell_id", "cell_ID", "cell_boundaries", "cell_labels")
_CELLS_IN_FIELD = 70
_SAMPLED_IN_FIELD = 60
_MOST_SAMPLES = 6
_N_GENES = 15
_SMALL_CELLS = 100  # molecules; such cells cannot be cut into two parts of 30


def report(
    sdata: SpatialData,
    path: StrPath,
    *,
    key: str | None = None,
    reference: str | None = "auto",
    n_fields: int = 3,
    image: str | None = "auto",
    channel: str | int | None = None,
    unit: str | None = None,
    title: str = "Segmentation report",
    overwrite: bool = False,
) -> Path:
    """Write a quality report on a run, as one HTML file that works offline.

    It has the counts, the distributions over cells, the whole tissue, fields of view with outlines, a comparison with
    the vendor's cells, the genes that are most often left outside cells, and the parameters.

    Parameters
    ----------
    sdata
        The result of :func:`~boms.tl.segment`.
    path
        The file to write. It appears whole or not at all.
    key
        The run's ``key_added``; by default the only run, else ``"boms"``.
    reference
        A segmentation to compare with, in any form that :func:`~boms.tl.compare` takes, or None. ``"auto"`` takes the
        first that exists of ``cell_id``, ``cell_ID``, ``cell_boundaries`` and ``cell_labels``.
    n_fields
        Fields of view. They range from sparse to crowded tissue.
    image, channel, unit
        As in :func:`cells`.
    title
        The page's heading.
    overwrite
        Whether to replace an existing file.

    Returns
    -------
    pathlib.Path
        The file.
    """
    run = require_run(sdata, key, default="boms")
    refuse_existing(path, overwrite=overwrite)
    check(n_fields=(n_fields, integer(0)))
    table = sdata.tables[run.table]
    scores, note = _comparison(sdata, run, reference)
    keys = [run.key] if scores is None else [run.key, scores.attrs["reference"]]
    if reference == "auto" and scores is not None and "cell_boundaries" in sdata.shapes:
        keys[1] = "cell_boundaries"  # the vendor's own outlines are fairer than hulls of its ids
    confidence = [name for name in run.columns if name == ResultKeys(run.key).confidence]
    scene = Scene.read(sdata, keys, columns=confidence)
    if image == "auto" and channel is None and run.params.get("prior") in sdata.images and run.params.get("channel"):
        image, channel = run.params["prior"], run.params["channel"]

    with style.context("default"):
        tissues = [_tissue(*each, keys, image, channel, unit) for each in _samples(scene, run, table, n_fields)]
        content = {
            "title": title,
            "key": run.key,
            "version": table.uns[UNS]["version"],
            "counts": summarise(run, table.obs, run.n_molecules or len(scene.xy))
            | {"Genes detected": f"{np.count_nonzero(np.bincount(scene.gene)):,}"},
            "distributions": _embedded(_distributions(scene, table.obs, confidence, unit)),
            "tissues": tissues,
            "n_samples": len(run.shapes),
            "note": note,
            "comparison": None if scores is None else _comparison_section(scores),
            "genes": _loose_genes(scene, run),
            "params": {name: _shown(value) for name, value in run.params.items()},
        }
    template = files("boms.pl").joinpath("report.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template).render(content)
    with atomic_output(path, overwrite=overwrite) as draft:
        draft.write_text(page, encoding="utf-8")
    return Path(path).expanduser()


def _shown(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        return ", ".join(map(str, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _embedded(figure: Figure, kind: str = "png") -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=110, pil_kwargs={"quality": 88, "subsampling": 0} if kind == "jpeg" else {})
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _comparison(sdata: SpatialData, run: Run, reference: str | None) -> tuple[pd.DataFrame | None, str]:
    """The scores, or why there are none. A vendor's segmentation that nobody asked for may turn out to be empty."""
    if reference is None:
        return None, "No comparison was asked for."
    own = result_names(sdata)
    present = {*sdata.points[run.points[0]].columns, *sdata.shapes, *sdata.labels} - own
    names = [name for name in _VENDOR_CELLS if name in present] if reference == "auto" else [reference]
    if reference != "auto" and label_column(sdata, reference, run.points) == ResultKeys(run.key).cell:
        raise ValueError(f"`reference` must be another segmentation than the run {run.key!r}.")
    limit = 15 if sdata.tables[run.table].obs["n_molecules"].median() < _SMALL_CELLS else 30
    reading = {
        name: run.params.get(name) for name in ("feature_key", "count_key", "min_qv", "exclude", "coordinate_system")
    }
    note = "The data hold no vendor's cells. The argument “reference” names any other segmentation."
    for name in names:
        try:
            scores = compare(sdata, [name, run.key], b1=limit, b2=limit, **reading)
        except ValueError as error:
            if reference != "auto":
                raise
            logger.warning(note := f"No comparison with {name!r}: {error}")
        else:
            return (
                scores,
                f"Correlations are over cells that the other side cuts into parts of {limit} molecules or more.",
            )
    return None, note


def _comparison_section(scores: pd.DataFrame) -> dict[str, Any]:
    figure = Figure((12.5, 2.7), layout="constrained")
    _scores.compare(scores, ax=figure.subplots(1, _scores.N_COMPARE_PANELS, sharey=True))
    styles = {
        "n_cells": ("Cells", "{:,.0f}"),
        "fraction_assigned": ("Molecules in cells", "{:.1%}"),
        "median_molecules": ("Molecules in the median cell", "{:,.0f}"),
        "nmi": ("Normalised mutual information", "{:.3f}"),
        "f1": ("F1 of matched cells", "{:.3f}"),
        "correlation_as_source": ("Median correlation as source", "{:.3f}"),
        "correlation_as_target": ("Median correlation as target", "{:.3f}"),
    }
    values = scores.astype(float)
    values.loc[scores.attrs["reference"], ["nmi", "f1"]] = np.nan
    rows = {
        label: [None if np.isnan(value) else text.format(value) for value in values[column]]
        for column, (label, text) in styles.items()
    }
    return {"names": list(scores.index), "rows": rows, "chart": _embedded(figure)}


def _distributions(scene: Scene, obs: pd.DataFrame, confidence: list[str], unit: str | None) -> Figure:
    name, length = scene.unit(unit)
    panels = [
        ("Molecules per cell", obs["n_molecules"]),
        ("Genes per cell", obs["n_genes"]),
        (f"Area ({plain(name)}²)", obs["area"] * length**2),
    ]
    figure = Figure((12.5, 2.8), layout="constrained")
    axes = figure.subplots(1, len(panels) + len(confidence))
    for ax, (label, values) in zip(axes, panels, strict=False):
        top = values.quantile(0.995)
        whole = values.dtype.kind in "iu"  # bins of unequal numbers of integers would draw a comb
        bins = np.arange(0, top + (step := top // 40 + 1) + 1, step) - 0.5 if whole else np.linspace(0, top, 41)
        ax.hist(values.clip(upper=top), bins, color="#4c78a8")
        ax.axvline(values.median(), color="black", linewidth=1, linestyle="--")
        _scores.tidy(ax).set(xlabel=label, ylabel="Cells")
    for name in confidence:
        values = scene.columns[name].to_numpy()
        axes[-1].stairs(*np.histogram(values[np.isfinite(values)], 40, (0, 1)), fill=True, color="#4c78a8")
        _scores.tidy(axes[-1]).set(xlabel="Confidence", ylabel="Molecules")
    return figure


def _loose_genes(scene: Scene, run: Run) -> list[tuple[str, str, str]]:
    """The genes with the lowest assigned share, among those common enough for it to mean something."""
    total = np.bincount(scene.gene, minlength=len(scene.genes))
    share = np.bincount(scene.gene, scene.cells[run.key] > 0, len(total)) / total.clip(1)
    common = np.flatnonzero(total >= min(100, np.median(total[total > 0])))
    lowest = common[np.argsort(share[common], kind="stable")[:_N_GENES]]
    return [(scene.genes[gene], f"{total[gene]:,}", f"{share[gene]:.1%}") for gene in lowest]


def _samples(scene: Scene, run: Run, table: AnnData, n_fields: int) -> Iterator[tuple[str | None, Scene, list[Box]]]:
    """Each sample's name, molecules and fields of view."""
    per_cell = float(table.obs["n_molecules"].mean())
    if not (sample_key := run.params.get("sample_key")):
        yield None, scene, _fields(scene, n_fields, per_cell)
        return
    codes, names = encode(scene.columns[sample_key])
    for name in names[np.unique(codes[codes >= 0])][:_MOST_SAMPLES]:
        own = scene.of_sample(sample_key, name)
        yield name, replace(own, box=tissue_box(own.xy)), _fields(own, n_fields, per_cell)


def _fields(scene: Scene, n_fields: int, per_cell: float) -> list[Box]:
    """Squares round molecules whose surroundings range from sparse to crowded, apart if the tissue has room."""
    n_molecules = _CELLS_IN_FIELD * per_cell
    if n_molecules >= len(scene.xy) or not n_fields:
        return [tissue_box(scene.xy)][:n_fields]
    size = round(_SAMPLED_IN_FIELD * len(scene.xy) / n_molecules)
    sample = scene.xy[np.random.default_rng(0).integers(len(scene.xy), size=size)].astype(float)
    candidates = sample[:500]
    halves = KDTree(sample).query(candidates, [_SAMPLED_IN_FIELD], p=np.inf)[0][:, 0]
    crowding = np.argsort(np.argsort(-halves)) / len(halves)
    boxes, overlaps = [], np.zeros(len(candidates))
    for wanted in (np.arange(n_fields) + 0.5) / n_fields:
        best = np.argmin(np.abs(crowding - wanted) + overlaps)
        boxes.append(square_around(scene.xy, candidates[best], n_molecules))
        overlaps += np.clip(1 - np.abs(candidates - candidates[best]).max(axis=1) / (2 * halves[best] or 1), 0, 1)
    return boxes


def _tissue(
    name: str | None, scene: Scene, boxes: list[Box], keys: list[str], image: Any, channel: Any, unit: str | None
) -> dict[str, Any]:
    paint = Paint(scene.sdata, scene.points_keys, keys[0], "nge")
    overview = Figure(panel_size(scene.box, 8.5), layout="constrained")
    ax = axes_for(scene.box, overview.add_subplot())
    draw_molecules(ax, *paint.apply(scene))
    fields = []
    for number, box in enumerate(boxes, 1):
        x0, y0, x1, y1 = box
        ax.plot([x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], color="black", linewidth=1.2, zorder=5)
        ax.annotate(str(number), (x1, y1), ha="left", va="top", zorder=6, bbox={"facecolor": "white", "pad": 2})
        picture = _field(scene.within(box), keys, paint, image, channel, unit)
        fields.append({"picture": _embedded(picture, "jpeg"), "region": ", ".join(f"{edge:.7g}" for edge in box)})
    finish(ax, scene.box, unit=scene.unit(unit))
    return {"sample": name, "overview": _embedded(overview, "jpeg"), "fields": fields}


def _field(scene: Scene, keys: list[str], paint: Paint, image: Any, channel: Any, unit: str | None) -> Figure:
    """The run over expression, by cell or over the stain, and the reference shown in the same way."""
    raster = find_image(scene, image, channel)
    expression = paint.apply(scene)
    panels: list[tuple[str, Any, Any, str]] = [(f"{keys[0]}, over expression", None, expression, keys[0])]
    if raster is None or len(keys) == 1:
        by_cell = Paint(scene.sdata, scene.points_keys, keys[0], "cell").apply(scene)
        panels.append((f"{keys[0]}, molecules by cell", None, by_cell, keys[0]))
    if raster is None:
        panels += [(f"{key}, over expression", None, expression, key) for key in keys[1:]]
    else:
        panels += [(f"{key}, over the stain", raster, None, key) for key in keys]
    width = 12.5 / len(panels)
    aspect = np.clip((scene.box[3] - scene.box[1]) / (scene.box[2] - scene.box[0]), 0.3, 1.5)
    figure = Figure((12.5, width * aspect + 0.3), layout="constrained")
    for ax, (title, stain, painted, key) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        draw_tissue(axes_for(scene.box, ax), scene, stain, painted, key)
        finish(ax, scene.box, title=title, unit=scene.unit(unit))
    return figure
