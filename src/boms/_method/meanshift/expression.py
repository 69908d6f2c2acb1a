"""Neighbourhood gene expression (Eq. 1), centred and reduced by PCA.

No molecules-by-genes array is ever made: a molecule's reduced vector is the sum of its neighbours' rows of a
genes-by-components table.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from boms._kernels import vector
from boms._kernels.strips import Strips
from boms._method.geometry.frame import Frame
from boms._method.scale.spacing import neighbourhood_radius
from boms._types import Floats, Ints

N_COMPONENTS = 50
SAMPLED_MOLECULES = 250_000  # in all sampled neighbourhoods together
SMALL_INPUT = 40_000  # up to here, shortcuts would save no time worth having
_WIDTH_MULTIPLE = 10  # the kernels sum this many columns at a time
_POWER_STEPS = 3
_FEWEST_COMPONENTS = 30


@dataclass(frozen=True)
class Loadings:
    """What each gene adds to a reduced NGE vector, with the centring folded in. Spare columns are zero."""

    table: Floats
    n_components: int


@cache
def blas() -> ThreadpoolController:
    """Matrices here are small: more BLAS threads cost time, and their number would change the rounding."""
    return ThreadpoolController().select(user_api="blas")


def pad_columns(table: Floats, multiple: int) -> Floats:
    padded = np.zeros((len(table), -(-table.shape[1] // multiple) * multiple), np.float32)
    padded[:, : table.shape[1]] = table
    return padded


def suitable_neighbors(n_nearby: float, n_genes: int) -> int:
    """K, given the molecules within a bandwidth. It is less than a cell holds, but enough to show a cell's genes."""
    return int(np.clip(5 * round(np.sqrt(max(n_nearby, 0) * np.clip(n_genes / 400, 1, 2.5))), 10, 300))


def sample_neighbourhoods(strips: Strips, gene: Ints, k: int, total: int = SAMPLED_MOLECULES) -> Ints:
    """The genes of neighbourhoods, a row each in a shuffled order, and about `total` in all. `gene` is in strip order.

    Centres are drawn by a hash of their rough place, so that rounding the positions otherwise hardly changes the draw.
    """
    column, row = np.floor(strips.position[:2] * 32).clip(-(2**30), 2**30).astype(np.int32).view(np.uint32)
    draw = column * np.uint32(0x9E3779B1) + row * np.uint32(0x85EBCA77) + gene.astype(np.uint32) * np.uint32(0xC2B2AE3D)
    draw = (draw ^ (draw >> 15)) * np.uint32(0x2C1B3C6D)
    wanted = len(gene) if len(gene) <= SMALL_INPUT else max(total // k, 2000)
    rows = np.flatnonzero(draw <= max(int(min(wanted / len(gene), 1) * (2**32 - 1)), draw.min()))
    queries = Strips(strips.position.take(rows, axis=1), 0.5, gene.take(rows))
    neighbourhoods = gene.take(vector.neighbours.nearest(queries, strips, k))
    return neighbourhoods[np.argsort(draw[rows][queries.order], kind="stable")]


def fit_loadings(neighbourhoods: Ints, n_genes: int, n_components: int = N_COMPONENTS, kept: float = 1) -> Loadings:
    """PCA of sampled neighbourhoods. A panel no larger than `n_components` is only centred.

    The last components are left out, a few at a time, while the others hold the share `kept` of their variance.
    """
    n, k = neighbourhoods.shape
    mean = np.bincount(neighbourhoods.ravel(), minlength=n_genes) / n
    if n_genes <= n_components:
        axes: Floats = np.eye(n_genes)
    else:
        with blas().limit(limits=1):
            axes, variances = _principal_axes(neighbourhoods, mean)
        needed = 1 + int(np.count_nonzero(np.cumsum(variances[:n_components]) < kept * variances[:n_components].sum()))
        if kept < 1:
            n_components = min(n_components, max(-(-needed // _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE, _FEWEST_COMPONENTS))
        axes = axes[:, :n_components]
    return Loadings(pad_columns(axes - mean @ axes / k, _WIDTH_MULTIPLE), axes.shape[1])


def _principal_axes(neighbourhoods: Ints, mean: Floats) -> tuple[Floats, Floats]:
    """Subspace iteration from the commonest genes, whose cost hardly grows with the panel."""
    products, n_genes = vector.products, len(mean)
    width = min(2 * products.COLUMN_MULTIPLE, n_genes)

    def covariance_times(basis: Floats) -> Floats:
        scores = products.times(
            neighbourhoods, pad_columns(basis - mean @ basis / neighbourhoods.shape[1], products.COLUMN_MULTIPLE)
        )
        return products.transposed_times(neighbourhoods, scores, n_genes)[:, :width] / np.float64(len(neighbourhoods))

    basis: Floats = np.zeros((n_genes, width))
    basis[np.argsort(-mean, kind="stable")[:width], np.arange(width)] = 1
    for _ in range(_POWER_STEPS if width < n_genes else 0):
        basis = np.linalg.qr(covariance_times(basis))[0]
    variances, rotation = np.linalg.eigh(basis.T @ covariance_times(basis))
    axes = basis @ rotation[:, ::-1]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(width)]), variances[::-1]


@dataclass(frozen=True)
class Particles:
    """Groups of molecules that move as one."""

    position: Floats  # (3, n)
    features: Floats  # (n, width)
    mass: Floats
    parent: Ints  # the particle that each molecule, or each particle of the step before, is in


def reduced_expression(strips: Strips, gene: Ints, k: int, loadings: Loadings, radius: float = 0) -> Particles:
    """Reduced NGE vectors, shared by molecules within `radius` of each other. `gene` is in strip order."""
    groups, nothing = strips.copy(), np.empty((len(gene), 0), np.float32)
    mass, _, parent = vector.shift.merge(groups, nothing, np.ones(len(gene), np.float32), radius, 0, nothing)
    features = vector.neighbours.neighbour_sums(groups, strips, k, gene, loadings.table)
    return Particles(np.ascontiguousarray(groups.position), features, mass, parent)


def expression_round(strips: Strips, gene: Ints, k: int, loadings: Loadings, places: Floats) -> Floats:
    """Reduced NGE vectors at (3, n) places that need not be molecules. `gene` is in strip order."""
    queries, features = Strips(places, 0.5), np.empty((places.shape[1], loadings.table.shape[1]), np.float32)
    features[queries.order] = vector.neighbours.neighbour_sums(queries, strips, k, gene, loadings.table)
    return features


def neighbourhood_components(xy: Floats, gene: Ints, n_genes: int, n_neighbors: int, n_components: int) -> Floats:
    """Reduced NGE vectors of molecules in any order, in one piece."""
    gene = gene.astype(np.int32)
    position = Frame.around(xy, neighbourhood_radius(xy, 20)).enter(*xy.T)
    strips = Strips(position, 1, gene)
    gene = gene[strips.order]
    loadings = fit_loadings(sample_neighbourhoods(strips, gene, n_neighbors), n_genes, n_components)
    particles = reduced_expression(strips, gene, n_neighbors, loadings)
    particle = np.empty_like(particles.parent)
    particle[strips.order] = particles.parent
    return np.ascontiguousarray(particles.features[:, : loadings.n_components]).take(particle, axis=0)
