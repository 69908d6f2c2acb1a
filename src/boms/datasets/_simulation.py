"""A model of tissue, in micrometres: typed cells in patches, their molecules and their nuclear stain."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import cKDTree

from boms._types import Bools, Floats, Ints, Numbers, Objects

MARKERS = {
    "B cell": ("MS4A1", "CD79A", "CD19", "BANK1", "PAX5"),
    "Endothelial": ("PECAM1", "VWF", "CLDN5", "KDR", "CDH5"),
    "Epithelial": ("EPCAM", "KRT8", "KRT19", "CDH1", "MUC1"),
    "Fibroblast": ("COL1A1", "DCN", "LUM", "PDGFRA", "FAP"),
    "Macrophage": ("CD68", "CD163", "C1QA", "AIF1", "MRC1"),
    "T cell": ("CD3E", "CD2", "TRAC", "IL7R", "CCL5"),
}
TYPES = tuple(MARKERS)
N_MARKERS = sum(map(len, MARKERS.values()))
_RADIUS_OF_TYPE = np.array([5.0, 5.6, 6.6, 6.0, 6.4, 4.8])
_ELONGATION_OF_TYPE = np.array([1.05, 1.4, 1.15, 1.5, 1.2, 1.05])
_SPACING = 12.5
_OCCUPIED = 0.85
_MARGIN = 10.0
_CELLS_PER_PATCH = 35


@dataclass(frozen=True)
class Cells:
    """One row per cell. `frame` maps the unit disk to the cell's ellipse, before neighbours trim it to `outline`."""

    centre: Floats
    frame: Floats
    kind: Ints
    outline: Objects
    extent: Floats


def gene_profiles(n_genes: int) -> tuple[Objects, Floats]:
    """Gene names and their (genes, types) expression levels. A shorter list is the start of a longer one."""
    # The biology is fixed, so that any tissue and any reference describe the same cell types.
    draws = np.random.default_rng(1729).normal(size=(n_genes, len(TYPES) + 1))
    levels = np.exp(0.7 * draws[:, :1] + 0.7 * draws[:, 1:])
    marked = np.repeat(np.arange(len(TYPES)), [len(genes) for genes in MARKERS.values()])
    levels[:N_MARKERS] *= 0.04
    levels[np.arange(N_MARKERS), marked] = 16 * np.exp(0.4 * draws[:N_MARKERS, 0])
    names = [gene for genes in MARKERS.values() for gene in genes]
    names += [f"GENE{number:03d}" for number in range(1, n_genes - N_MARKERS + 1)]
    return np.array(names, dtype=object), levels


def draw_counts(rng: np.random.Generator, levels: Floats, kind: Ints, depth: Ints) -> Ints:
    """Overdispersed (cells, genes) counts that sum to `depth` in each cell."""
    rates = levels.T[kind] * rng.gamma(4.0, size=(len(kind), len(levels)))
    return rng.multinomial(depth, rates / rates.sum(axis=1, keepdims=True))


def place_cells(rng: np.random.Generator, n_cells: int) -> Cells:
    """Ellipses on a shaken hexagonal lattice with gaps, each trimmed where a neighbour's centre is nearer."""
    side = int(np.ceil(np.sqrt(n_cells / _OCCUPIED)))
    row, column = np.divmod(np.sort(rng.choice(side**2, n_cells, replace=False)), side)
    lattice = np.c_[column + row % 2 / 2, row * np.sqrt(3) / 2]
    centre = _MARGIN + _SPACING * (lattice + rng.uniform(-0.2, 0.2, lattice.shape))
    extent = centre.max(axis=0) + _MARGIN

    n_patches = min(n_cells, max(len(TYPES), n_cells // _CELLS_PER_PATCH))
    patch = cKDTree(rng.choice(centre, n_patches, replace=False)).query(centre)[1]
    kind = np.where(rng.random(n_cells) < 0.7, patch % len(TYPES), rng.integers(len(TYPES), size=n_cells))

    radius = _RADIUS_OF_TYPE[kind] * rng.uniform(0.88, 1.12, n_cells)
    stretch = np.sqrt(_ELONGATION_OF_TYPE[kind] * rng.uniform(1.0, 1.2, n_cells))
    long_axis = _directions(rng.uniform(0, np.pi, n_cells))
    short_axis = long_axis[:, ::-1] * (-1, 1)
    frame = np.stack([long_axis * (radius * stretch)[:, None], short_axis * (radius / stretch)[:, None]], axis=1)

    ellipses = shapely.polygons(centre[:, None] + _directions(np.linspace(0, 2 * np.pi, 24, endpoint=False)) @ frame)
    if n_cells > 1:
        field = shapely.box(*-extent, *2 * extent)
        territories = shapely.voronoi_polygons(shapely.multipoints(centre), extend_to=field, ordered=True)
        ellipses = shapely.intersection(ellipses, shapely.get_parts(territories))
    return Cells(centre, frame, kind, ellipses, extent)


def scatter_molecules(rng: np.random.Generator, cells: Cells, per_cell: float) -> tuple[Floats, Ints]:
    """Positions inside the outlines, thinning towards the rim, and the ascending index of each one's cell."""
    area = shapely.area(cells.outline)
    expected = 1.06 * per_cell * area / area.mean() * rng.gamma(16, 1 / 16, len(area))  # some fall beyond the trim
    owner = np.repeat(np.arange(len(area)), rng.poisson(expected))
    in_disk = np.sqrt(rng.beta(1, 1.4, len(owner)))[:, None] * _directions(rng.uniform(0, 2 * np.pi, len(owner)))
    xy = (cells.centre[owner] + np.einsum("ni,nij->nj", in_disk, cells.frame[owner])).astype(np.float32)
    shapely.prepare(cells.outline)
    inside = shapely.contains_xy(cells.outline[owner], *xy.T)
    return xy[inside], owner[inside]


def stain_nuclei(rng: np.random.Generator, cells: Cells, visible: Bools, origin: Floats, pixel: float) -> Numbers:
    """A uint16 (rows, columns) picture of textured nuclei under uneven light, with blur and shot noise."""
    columns, rows = np.ceil((cells.extent - origin) / pixel).astype(int)
    signal = np.zeros((rows, columns), np.float32)
    reach = int(_MARGIN / 2 / pixel)
    window = np.stack(np.meshgrid(*2 * [np.arange(-reach, reach + 1)]), axis=-1)
    for centre, frame in zip(cells.centre[visible], cells.frame[visible], strict=True):
        position = (centre + rng.normal(0, 0.4, 2) - origin) / pixel
        column, row = position.astype(int)
        in_disk = (window + 0.5 - position % 1) * pixel @ np.linalg.inv(frame * rng.uniform(0.42, 0.54))
        patch = signal[row - reach : row + reach + 1, column - reach : column + reach + 1]
        np.maximum(patch, rng.lognormal(np.log(900), 0.3) * ((in_disk**2).sum(axis=-1) < 1), out=patch)

    chromatin = rng.uniform(0.2, 1.8, signal.shape)
    light = np.outer(np.linspace(0.85, 1.1, rows), np.linspace(1.1, 0.8, columns))
    photons = light * (80 + ndimage.gaussian_filter(signal * chromatin, 0.5 / pixel))
    return rng.normal(photons, 2 * np.sqrt(photons)).clip(0).astype(np.uint16)


def _directions(angle: Floats) -> Floats:
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)
