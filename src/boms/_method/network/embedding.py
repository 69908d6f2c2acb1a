"""What the network needs to know of a gene panel, in a form that is the same for any panel."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from boms._kernels import vector
from boms._kernels.strips import Strips
from boms._method.meanshift.expression import blas, pad_columns, sample_neighbourhoods
from boms._method.meanshift.modes import molecules_within_bandwidth
from boms._types import Floats, Ints

PIXELS_PER_BANDWIDTH = 4
_DIMENSIONS = 16
NEIGHBOURS = 20
_SAMPLED = 400_000  # molecules in all sampled neighbourhoods together
_POWER_STEPS = 3
_LAYER_OVER_BALL = 1.9  # molecules per area in a layer two bandwidths deep, over the estimate from a ball
_UNSURE = 100  # molecules of no centrality added to each gene
_RARE = 30  # a gene is weighted as if it had been seen this many times more


@dataclass(frozen=True)
class Embedding:
    """A vector for each gene, alike for genes that occur together, and the usual number of molecules in a pixel."""

    vectors: Floats  # (dimensions, genes); a random molecule's has mean 0 and mean square 1
    centrality: Floats  # per gene, its liking for the middle of a cell, as nuclear genes have
    density: float

    @classmethod
    def fit(
        cls, strips: Strips, gene: Ints, n_genes: int, n_neighbors: int = NEIGHBOURS, flat: bool = True
    ) -> Embedding:
        """Lengths are in bandwidths, and `gene` is in strip order."""
        density = max(molecules_within_bandwidth(strips) - 1, 1) / (np.pi * PIXELS_PER_BANDWIDTH**2)
        density *= 1 if flat else _LAYER_OVER_BALL
        neighbourhoods = sample_neighbourhoods(strips, gene, n_neighbors, _SAMPLED)
        with blas().limit(limits=1):
            vectors = _co_occurrence_axes(neighbourhoods, n_genes, len(gene))
        return cls(vectors, np.zeros(n_genes, np.float32), density)

    def centred_on(self, patches: Iterable[tuple[Floats, Ints, Floats]]) -> Embedding:
        """With the centrality that patches show, each as positions in pixels, genes, and an image of cells' middles."""
        n_genes = len(self.centrality)
        sums, counts = np.zeros(n_genes), np.zeros(n_genes)
        for position, gene, middles in patches:
            pixel = np.ravel_multi_index(tuple(position[::-1].astype(np.intp)), middles.shape, mode="clip")
            density = np.bincount(pixel, minlength=middles.size).astype(np.float32).reshape(middles.shape)
            # Against the molecules round about, or a gene would be central for marking cells that are easy to see.
            around = np.stack([density, density * middles])
            for step in (1, 2, 4):
                around = vector.planes.blur(around, step)
            sums += np.bincount(gene, middles.take(pixel) - around[1].take(pixel) / around[0].take(pixel), n_genes)
            counts += np.bincount(gene, minlength=n_genes)
        mean = sums / (counts + _UNSURE)
        spread = np.sqrt(counts @ mean**2 / max(counts.sum(), 1) + 1e-9)
        return replace(self, centrality=np.clip(mean / spread, -4, 4).astype(np.float32))


def _co_occurrence_axes(neighbourhoods: Ints, n_genes: int, n_molecules: int) -> Floats:
    """The leading eigenvectors of how much more often than by chance two molecules of a neighbourhood are two genes."""
    products, (n, k) = vector.products, neighbourhoods.shape
    frequency = np.bincount(neighbourhoods.ravel(), minlength=n_genes) / (n * k)
    scale = 1 / np.sqrt(frequency + _RARE / min(n_molecules, n * k))[:, None]
    width = min(products.COLUMN_MULTIPLE, n_genes)

    def centred(basis: Floats) -> Floats:
        return scale * basis - frequency @ (scale * basis)

    def excess_times(basis: Floats) -> Floats:
        values = centred(basis)
        sums = products.times(neighbourhoods, pad_columns(values, products.COLUMN_MULTIPLE))
        pairs = products.transposed_times(neighbourhoods, sums, n_genes)[:, :width] / np.float64(n * k)
        pairs -= frequency[:, None] * values  # a molecule is no pair with itself
        return scale * (pairs - frequency[:, None] * pairs.sum(axis=0)) / max(k - 1, 1)

    basis = np.cos(np.outer(np.arange(n_genes) + 0.5, np.arange(width)) * 2.399963)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(excess_times(basis))[0]
    strengths, rotation = np.linalg.eigh(basis.T @ excess_times(basis))
    strengths, rotation = np.maximum(strengths[::-1], 0), rotation[:, ::-1]
    # Weights fall to zero at the cut, so that a small change of the data cannot swap an axis that matters.
    strengths = strengths[:_DIMENSIONS] - (strengths[_DIMENSIONS] if width > _DIMENSIONS else 0)
    vectors = centred(basis @ rotation[:, :_DIMENSIONS]) * strengths**0.35
    vectors /= np.sqrt(frequency @ (vectors**2).sum(axis=1) + 1e-9)
    return np.ascontiguousarray(vectors.T, np.float32)
