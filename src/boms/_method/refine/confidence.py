"""The probability that a molecule's label is right."""

import numpy as np
from scipy.special import expit, logit

from boms._method.counts import count_matrix
from boms._method.network.embedding import Embedding
from boms._method.refine.cells import Assignment
from boms._method.refine.votes import Votes
from boms._types import Floats, Ints

# Of `evidence`, for molecules in a cell and for the others. Fitted on simulated tissue by `boms._training.confidence`.
_IN_CELL = (-0.338, -0.03, -0.551, -0.793, 0.029, 0.038, 0.456, -0.118, 0.211, -0.041, -0.009, 0.035, -0.269)
_IN_BACKGROUND = (0.544, 0.572, 0.523, -0.234, 0.0, -0.049, -0.824, 0.203, 0.0, 0.052, 0.063, 0.147, 0.0)
_LIKENESS_GAIN = 10  # so that mainly the sign counts


def evidence(votes: Votes, found: Assignment, gene: Ints, embedding: Embedding) -> list[Floats | float]:
    """Products with `spread` let a molecule's place and gene count for more where the cells themselves are clear."""
    share, inside, centre = logit(found.share.clip(0.01, 0.9999)), votes.inside.clip(-8, 8), votes.centre.clip(-8, 8)
    size = np.log1p(np.bincount(found.cell).astype(np.float32)).take(found.cell) * (found.cell > 0)
    spread, own = np.log(votes.spread), [share, inside, centre, _likeness(found.cell, gene, embedding)]
    return [1.0, spread, found.peak, found.distance, size, *own, *(term * spread for term in own)]


def _likeness(cell: Ints, gene: Ints, embedding: Embedding) -> Floats:
    """How well each molecule's gene goes with the others of its cell: 0 as any gene would, less if foreign."""
    counts = count_matrix(cell, gene, int(cell.max()), embedding.vectors.shape[1])
    sums = np.vstack([np.zeros(len(embedding.vectors)), counts @ embedding.vectors.T], dtype=np.float32).T.copy()
    total = np.zeros(len(gene), np.float32)
    for of_cell, of_gene in zip(sums, embedding.vectors, strict=True):
        own = of_gene.take(gene)
        total += own * (of_cell.take(cell) - own)
    return np.tanh(_LIKENESS_GAIN * total / np.bincount(cell).astype(np.float32).take(cell)) * (cell > 0)


def confidence_of(votes: Votes, found: Assignment, gene: Ints, embedding: Embedding) -> Floats:
    terms = evidence(votes, found, gene, embedding)
    in_cell, in_background = (
        sum(w * term for w, term in zip(ws, terms, strict=True)) for ws in (_IN_CELL, _IN_BACKGROUND)
    )
    return expit(np.where(found.cell > 0, in_cell, in_background))
