"""The array interface, with the arguments and results of the original BOMS package."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from boms._checks import POSITIVE, Rule, check, is_number
from boms._engine.blocks import Rows
from boms._engine.parameters import Options
from boms._engine.run import Segmentation, run
from boms._method.counts import count_matrix
from boms._method.geometry.boxes import Box
from boms._method.geometry.frame import Frame
from boms._method.geometry.outlines import lies_densely
from boms._method.meanshift.expression import N_COMPONENTS, neighbourhood_components
from boms._method.meanshift.modes import link_modes
from boms._method.nuclei.evidence import Evidence, Flows
from boms._method.nuclei.flows import flows_from_array
from boms._types import Floats, Ints

_ARGUMENTS = {"spatial_bandwidth": "h_s", "range_bandwidth": "h_r", "n_neighbors": "K", "n_iter": "epochs"}


def run_boms(
    x: ArrayLike,
    y: ArrayLike,
    genes: ArrayLike,
    epochs: int,
    h_s: float,
    h_r: float,
    z: ArrayLike | None = None,
    K: int = 30,
    use_flows: bool | None = None,
    flows: ArrayLike | None = None,
    alpha: float = 1,
    verbose: bool = False,
    x_max: float | None = None,
    y_max: float | None = None,
    x_min: float | None = None,
    y_min: float | None = None,
) -> tuple[Floats, Ints, Ints, Floats, Floats]:
    """Run the published algorithm on arrays. Every molecule gets a cell: there is no background threshold.

    Parameters
    ----------
    x, y, genes
        Each molecule's position and gene, as a name or a number.
    epochs
        Iterations of mean shift.
    h_s
        Spatial bandwidth, about a cell's radius.
    h_r
        Range bandwidth, a cosine distance.
    z
        Depth, in the units of `x` and `y`. With it, the run is in 3-D.
    K
        Molecules in a neighbourhood.
    use_flows
        False ignores `flows`.
    flows
        Cellpose's flows, of shape (2, rows, columns) with dy first, at one pixel per unit of `x` and `y`.
    alpha
        The weight of mean shift against the flows, from 0 to 1.
    verbose
        Log the parameters.
    x_max, y_max, x_min, y_min
        Segment only the molecules within these limits. Results then have rows for those alone.

    Returns
    -------
    modes
        Each molecule's mode: x and y, z if given, then its reduced expression vector. Components too weak to be used
        are zero.
    seg
        Each molecule's cell, 1..n.
    count_mat
        Cells by genes, with the genes in sorted order.
    cell_loc
        The x and y of each cell's mode.
    coords
        The x and y of each molecule.

    References
    ----------
    Kamboj, Park, Stegle and Hamprecht (2025). From spots to cells: Cell segmentation in spatial transcriptomics with
    BOMS. PLOS ONE. https://doi.org/10.1371/journal.pone.0311458

    Examples
    --------
    >>> points = boms.datasets.tissue()["transcripts"].compute()
    >>> modes, seg, counts, centres, xy = boms.run_boms(points["x"], points["y"], points["gene"], 30, 5, 0.5)
    """
    if use_flows and flows is None:
        raise ValueError("`use_flows` is set, but no `flows` are given.")
    prior = None if flows is None or not (use_flows or use_flows is None) else _GivenFlows(flows_from_array(flows))
    options = _options(
        spatial_bandwidth=h_s,
        range_bandwidth=h_r,
        n_neighbors=K,
        n_iter=epochs,
        alpha=alpha,
        z_scale=None if z is None else 1.0,
        verbose=bool(verbose),
    )
    position, (gene, n_genes) = _positions(x=x, y=y, **({} if z is None else {"z": z})), _gene_codes(genes, x)
    limits = [(0, x_min, np.greater_equal), (0, x_max, np.less_equal), (1, y_min, np.greater_equal)]
    for axis, limit, holds in [*limits, (1, y_max, np.less_equal)]:
        if limit is not None:
            inside = holds(position[axis], limit)
            position, gene = [values[inside] for values in position], gene[inside]

    rows = Rows(
        x=position[0],
        y=position[1],
        gene=gene,
        genes=np.arange(n_genes),
        control=np.zeros(n_genes, bool),
        valid=np.ones(len(gene), bool),
        z=None if z is None else position[2],
    )
    found = run([lambda: rows], options, prior, keep_modes=True)
    modes, mode_of, mode_xy = _gather_modes(found, len(position))
    seg = np.asarray(found.cell, np.int32)
    counts = found.cells.tallies.counts.load()
    if not seg.all():  # neighbouring tiles very rarely leave a molecule to each other
        left = np.flatnonzero(seg == 0)
        xy = mode_xy[mode_of[left]]
        seg[left] = link_modes(Frame.around(xy, h_s).enter(*xy.T)) + counts.shape[0]
        counts = count_matrix(seg, gene, int(seg.max()), n_genes)
    members = count_matrix(seg, mode_of, counts.shape[0], len(mode_xy))
    cell_loc = members @ mode_xy / (members @ np.ones((len(mode_xy), 1)))
    return modes, seg, counts.toarray(), cell_loc, np.column_stack(position[:2])


def smooth_ge(x: ArrayLike, y: ArrayLike, genes: ArrayLike, K: int = 30) -> Floats:
    """Give each molecule's neighbourhood gene expression, centred and reduced by PCA to at most 50 columns.

    Parameters
    ----------
    x, y, genes
        Each molecule's position and gene, as a name or a number.
    K
        Molecules in a neighbourhood.

    References
    ----------
    Kamboj, Park, Stegle and Hamprecht (2025). From spots to cells: Cell segmentation in spatial transcriptomics with
    BOMS. PLOS ONE. https://doi.org/10.1371/journal.pone.0311458

    Examples
    --------
    >>> points = boms.datasets.tissue()["transcripts"].compute()
    >>> expression = boms.smooth_ge(points["x"], points["y"], points["gene"], K=30)
    """
    _options(n_neighbors=K)
    xy = np.column_stack(_positions(x=x, y=y))
    return neighbourhood_components(xy, *_gene_codes(genes, x), K, N_COMPONENTS)


def seg_for_polygons(x: ArrayLike, y: ArrayLike, seg: ArrayLike, h: float, thresh_val: float = 2) -> Ints:
    """Give `seg` with 0 for the molecules that lie too thinly to be inside their cell's outline.

    Parameters
    ----------
    x, y, seg
        Each molecule's position and cell, 0 for none.
    h
        The bandwidth of the density.
    thresh_val
        A molecule stays if its density reaches its cell's mean over this.

    References
    ----------
    Kamboj, Park, Stegle and Hamprecht (2025). From spots to cells: Cell segmentation in spatial transcriptomics with
    BOMS. PLOS ONE. https://doi.org/10.1371/journal.pone.0311458

    Examples
    --------
    >>> points = boms.datasets.tissue()["transcripts"].compute()
    >>> dense = boms.seg_for_polygons(points["x"], points["y"], points["true_cell"], h=5)
    """
    check(h=(h, POSITIVE), thresh_val=(thresh_val, Rule(lambda value: is_number(value) and value > 0, "above 0")))
    xy = np.column_stack(_positions(x=x, y=y))
    codes, _ = _gene_codes(seg, x, "seg")
    return np.where(lies_densely(xy, codes, h, thresh_val), np.maximum(seg, 0), 0).astype(np.int32)


class _GivenFlows:
    """One flow field, as the prior of every tile."""

    name = "flows"
    coordinate_system: str | None = "x and y"
    column: str | None = None
    is_stain = is_blank = False
    nucleus_radius = flaw = sketch = None

    def __init__(self, flows: Flows) -> None:
        self.field = flows

    def overlaps(self, box: Box) -> bool:
        rows, columns, _ = self.field.vectors.shape
        return box[0] < columns and box[1] < rows and box[2] >= -1 and box[3] >= -1

    def fit(self, *_: object) -> _GivenFlows:
        return self

    def window(self, _: Box) -> _GivenFlows:
        return self

    def evidence(self, *_: object) -> Evidence:
        return Evidence()

    def nuclei(self, *_: object) -> None:
        return None

    def flows(self, *_: object) -> Flows:
        return self.field


def _options(**values: Any) -> Options:
    """Checked options; errors name the arguments as they are called here."""
    if missing := [_ARGUMENTS[name] for name in _ARGUMENTS if values.get(name, 0) is None]:
        raise ValueError(f"{missing} must be given. `boms.tl.segment` can estimate them.")
    try:
        return Options(refine=False, min_molecules=1, prior_is_named=True, **values)
    except ValueError as error:
        message = str(error)
        for name, argument in _ARGUMENTS.items():
            message = message.replace(name, argument)
        raise ValueError(message) from None


def _positions(**axes: ArrayLike) -> list[Floats]:
    arrays = [np.asarray(values) for values in axes.values()]
    for name, values in zip(axes, arrays, strict=True):
        if values.ndim != 1 or len(values) != len(arrays[0]):
            raise ValueError(f"`{name}` has shape {values.shape}, but must be one-dimensional and as long as `x`.")
        if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise ValueError(f"`{name}` must hold finite numbers only. Drop the other rows first.")
    if not len(arrays[0]):
        raise ValueError("There are no molecules: `x` is empty.")
    return [values if values.dtype == np.float32 else values.astype(np.float64, copy=False) for values in arrays]


def _gene_codes(values: Any, x: Any, name: str = "genes") -> tuple[Ints, int]:
    """Codes in the order of `np.unique`."""
    if np.shape(values) != np.shape(x):
        raise ValueError(f"`{name}` has shape {np.shape(values)}, but must be one-dimensional and as long as `x`.")
    codes, distinct = pd.factorize(values if hasattr(values, "dtype") else np.asarray(values))
    if codes.min() < 0:
        raise ValueError(f"`{name}` has missing values. Drop those rows first.")
    return np.unique(np.asarray(distinct), return_inverse=True)[1].astype(np.int32).take(codes), len(distinct)


def _gather_modes(found: Segmentation, n_axes: int) -> tuple[Floats, Ints, Floats]:
    """A row per molecule; each molecule's mode; and the modes' x and y in full precision."""
    mode_of, tables, first = np.empty(len(found.cell), np.intp), [], 0
    for part in found.modes:
        mode_of[part.rows] = part.of_molecule + first
        assert found.model.loadings is not None  # the published algorithm has them
        tables.append(np.hstack([part.position, part.features[:, : found.model.loadings.n_components]]))
        first += len(part.position)
    table = np.vstack(tables)
    if len(found.census.panel) <= N_COMPONENTS:  # without PCA, columns are genes: put them in sorted order
        by_gene = np.zeros((len(table), len(found.census.panel)))
        by_gene[:, found.census.columns] = table[:, n_axes:]
        table = np.hstack([table[:, :n_axes], by_gene])
    table = np.pad(table, ((0, 0), (0, n_axes + min(len(found.census.panel), N_COMPONENTS) - table.shape[1])))
    narrow, modes = table.astype(np.float32), np.empty((len(mode_of), table.shape[1]), np.float32)
    with ThreadPoolExecutor() as pool:  # the largest result: filling it takes as long as a stage of the method
        for start in range(0, len(mode_of), 50_000):
            rows = slice(start, start + 50_000)
            pool.submit(narrow.take, mode_of[rows], 0, modes[rows], "clip")
    return modes, mode_of, table[:, :2]
